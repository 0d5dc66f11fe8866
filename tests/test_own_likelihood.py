"""Whatever density a user states is the one that is fitted."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import heckjax as hj
from heckjax.models import Heckman, Heckprobit

pytestmark = pytest.mark.usefixtures("x64")


def logit(theta, X, Z, D, y):
    return jax.nn.log_sigmoid(jnp.where(D, 1, -1) * (Z @ theta)).sum()


def poisson(theta, X, Z, D, y):
    return (y * theta[0] - jnp.exp(theta[0])).sum()


def test_maximize_equals_the_built_in_fit_under_jit_and_vmap():
    data = hj.simulate(500, 3, seed=2)
    fits = hj.fit_many(*data)
    found = jax.jit(jax.vmap(lambda *a: hj.maximize(hj.loglik, jnp.zeros(9), *a)))(*data)
    assert_array_equal(found.status, hj.Status.CONVERGED)
    assert_allclose(found.params["theta"][:, :7], fits.params[:, :7], atol=1e-7)
    assert_allclose(np.tanh(found.params["theta"][:, 8]), fits.params[:, 8], atol=1e-7)
    assert_allclose(found.se["theta"][:, :7], fits.se[:, :7], rtol=1e-5)
    assert_allclose(found.diagnostics["loglik"], fits.loglik, rtol=1e-12)


def test_maximize_does_not_depend_on_units_or_the_optimiser():
    X, Z, D, y = (array[0] for array in hj.simulate(300))
    plain, units = hj.maximize(logit, np.zeros(4), X, Z, D, y), np.array([1, 1e6, 1e-5, 1])
    scaled = hj.maximize(logit, np.zeros(4), X, Z * units, D, y)
    assert_allclose(scaled.params["theta"] * units, plain.params["theta"], rtol=1e-8)
    assert_allclose(scaled.se["theta"] * units, plain.se["theta"], rtol=1e-6)
    other = hj.maximize(logit, np.zeros(4), X, Z, D, y, optimizer=optax.lbfgs(), level=0.5)
    assert_allclose(other.params["theta"], plain.params["theta"], rtol=1e-7)
    half = other.upper["theta"] - other.params["theta"]
    assert_allclose(half, stats.norm.ppf(0.75) * plain.se["theta"], rtol=1e-6)


def test_maximize_gives_no_numbers_where_there_is_no_maximum():
    X, Z, D, y = (array[0] for array in hj.simulate(300))
    rare = np.where(D & (Z[:, 3] > 1.5), 1.0, 0)
    for last in (rare, Z[:, 1] + Z[:, 2], 1.0 * D):  # separated in part, collinear, separated
        found = hj.maximize(logit, np.zeros(4), X, np.c_[Z[:, :3], last], D, y)
        assert found.status in (hj.Status.NOT_IDENTIFIED, hj.Status.NOT_CONVERGED)
        assert np.isnan(found.params["theta"]).all()


def test_mistakes_are_named():
    data = [array[0] for array in hj.simulate(50)]
    with pytest.raises(hj.DataError, match="not finite at `start`"):
        hj.maximize(poisson, [0.0], *data)
    with pytest.raises(hj.DataError, match="sum over rows"):
        hj.maximize(lambda theta, X, Z, D, y: X @ theta, np.zeros(3), *data)
    with pytest.raises(hj.DataError, match="flat vector"):
        hj.maximize(poisson, 0.0, *data)


def test_nuts_recovers_a_skewed_posterior_under_vmap():
    counts = np.array([[0.0, 1, 0, 0], [30, 41, 28, 35]])

    def sample(key, y):
        # Gamma(2, 3) for the rate, as a density of its log.
        prior = {"log_prior": lambda theta: 2 * theta - 3 * jnp.exp(theta), "draws": 2000}
        return hj.nuts(key, poisson, jnp.zeros(1), None, None, None, y, **prior)

    found = jax.vmap(sample)(jax.random.split(jax.random.key(0), 2), counts)
    assert found.draws["theta"].shape == (2, 1, 8000)
    for i, total in enumerate(counts.sum(1)):
        exact = stats.loggamma(2 + total, loc=-np.log(3 + 4))
        assert abs(found.params["theta"][i, 0] - exact.mean()) < 0.06 * exact.std()
        assert_allclose(found.se["theta"][i], exact.std(), rtol=0.06)
        assert abs(exact.cdf(found.lower["theta"][i, 0]) - 0.025) < 0.01


@dataclass(frozen=True)
class Shifted(Heckman):
    def logpdf(self, index, d, y):
        return super().logpdf(index, d, y - 2)


@dataclass(frozen=True)
class Doubled(Heckman):
    def threshold(self, selection, residual, a):
        return super().threshold(selection, residual, 2 * a)


def test_a_subclass_is_fitted_with_its_own_density():
    data = hj.simulate(300, 2, seed=1)
    usual = hj.fit_many(*data).params
    assert_allclose(hj.fit_many(*data, model=Shifted()).params, usual - 2 * np.eye(9)[0], atol=1e-6)
    rho = hj.fit_many(*data, model=Doubled()).params[:, -1]
    assert_allclose(2 * np.arctanh(rho), np.arctanh(usual[:, -1]), atol=1e-6)
    with pytest.raises(ValueError, match="no two-step estimator"):
        hj.fit_many(*data, model=Shifted(), method="twostep")


def test_a_subclass_does_not_inherit_a_shortcut_past_its_density():
    class Tempered(Heckprobit):
        def logpdf(self, index, d, y):
            return super().logpdf(index, d, y) / 2

    assert Heckprobit().shortcut() == hj.models.Probit()
    assert Tempered().shortcut() is None
