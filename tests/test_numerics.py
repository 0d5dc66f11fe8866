import json

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from conftest import DATA
from numpy.testing import assert_allclose
from scipy import special

import heckjax as hj
from heckjax.numerics import linalg, normal, smooth

TAILS = pd.DataFrame(json.loads((DATA / "hard" / "tails.json").read_text()))


@pytest.mark.parametrize(
    ("dtype", "rtol", "atol"), [("float64", 2e-13, 1e-305), ("float32", 1e-5, 1e-35)]
)
def test_loglik_is_right_in_the_tails_to_second_order(x64, dtype, rtol, atol):
    def log_cdf(x):
        one = jnp.ones((1, 1), dtype)
        theta = jnp.zeros(4, dtype).at[1].set(-x)
        return hj.loglik(theta, one, one, jnp.zeros(1), one[0])

    x = jnp.asarray(TAILS.x, dtype)
    orders = [log_cdf, jax.grad(log_cdf), jax.grad(jax.grad(log_cdf))]
    for function, column in zip(orders, ["log_cdf", "mills", "mills_derivative"], strict=True):
        found = jax.jit(jax.vmap(function))(x)
        assert found.dtype == dtype
        assert_allclose(found, TAILS[column], rtol=rtol, atol=atol)


def test_log_cdf_agrees_with_scipy_between_the_tabulated_points(x64):
    x = np.r_[
        np.random.default_rng(0).normal(0, 6, 10_000), -np.logspace(1, 150, 100), np.inf, -np.inf
    ]
    assert_allclose(normal.log_cdf(x), special.log_ndtr(x), rtol=2e-13)


def test_factor_is_cholesky_and_repairs_an_indefinite_matrix(x64):
    root = np.random.default_rng(0).normal(size=(6, 6)) * np.logspace(-6, 6, 6)
    a = root.T @ root
    found = linalg.factor(jnp.asarray(a))
    assert_allclose(found.lower, np.linalg.cholesky(a), rtol=1e-9)
    assert_allclose(found.inverse(), np.linalg.inv(a), rtol=1e-7)
    repaired = linalg.factor(jnp.array([[1.0, 2.0], [2.0, 1.0]]))
    assert repaired.pivots.tolist() == [1, -3]
    assert (np.linalg.eigvalsh(repaired.inverse()) > 0).all()


def test_a_wide_matrix_is_factored_by_panels_as_by_rows(x64, monkeypatch):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(400, 131)) * np.logspace(-4, 4, 131)
    root[:, 70] = 0
    a = root.T @ root
    a[-1, -1] *= -1
    by_panels = linalg.factor(a)
    monkeypatch.setattr(linalg, "_PANEL", 200)
    by_rows = linalg.factor.__wrapped__(jnp.asarray(a))
    units = np.diag(by_rows.lower)
    assert (by_rows.pivots[70], np.sign(by_rows.pivots[-1])) == (0, -1)
    assert_allclose(by_panels.pivots, by_rows.pivots, rtol=1e-10)
    assert_allclose(by_panels.lower.T / units, by_rows.lower.T / units, atol=1e-11)
    assert_allclose(by_panels.whitener * units, by_rows.whitener * units, atol=1e-11)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (smooth.log_sigmoid, lambda x: -mpmath.log1p(mpmath.exp(-x))),
        (smooth.log_softplus, lambda x: mpmath.log(mpmath.log1p(mpmath.exp(x)))),
        (smooth.log_expm1_exp, lambda x: mpmath.log(mpmath.expm1(mpmath.exp(x)))),
    ],
)
def test_closed_form_derivatives(x64, function, exact):
    x = np.array([-700, -36.5, -35.5, -5, -1e-3, 0, 1e-3, 2, 6])
    for order in range(3):
        with mpmath.workdps(50):
            expected = [float(mpmath.diff(exact, mpmath.mpf(v), order)) for v in x]
        assert_allclose(jax.jit(jax.vmap(function))(x), expected, rtol=1e-12, atol=1e-12)
        function = jax.grad(function)


def test_whiten_keeps_a_cubic_in_the_year_and_drops_a_rounded_sum(x64):
    rng = np.random.default_rng(0)
    year, (a, b) = rng.uniform(1990, 2020, 500), rng.normal(size=(2, 500))
    columns = np.c_[year**0, year, year**2, year**3, a, b, (a + b).astype("float32")]
    whitened, _, independent = linalg.whiten(jnp.asarray(columns), lambda c: c)
    assert independent.tolist() == [True] * 6 + [False]
    assert_allclose(whitened.T @ whitened, np.diag(independent), atol=1e-9)
