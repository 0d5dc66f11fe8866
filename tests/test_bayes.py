from pathlib import Path

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import DATA, load_cases, run
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from scipy import special, stats

import heckjax as hj
from heckjax.bayes.diagnostics import diagnose, sort_draws
from heckjax.bayes.priors import log_prior, resolve
from heckjax.models.likelihood import Data
from heckjax.runtime import devices

HARD = load_cases("hard")
SELECTION = ["age", "educ", "hushrs", "husage", "huswage", "kids5"]
OUTCOME = ["age", "educ", "huswage", "exper", "exper_2"]
FORMULAS = "lfp ~ " + " + ".join(SELECTION), "log(wage) ~ " + " + ".join(OUTCOME)


def mroz(standardised):
    data = hj.datasets.mroz().assign(exper_2=lambda f: f.exper**2)
    covariates = data[list({*SELECTION, *OUTCOME})]
    return (
        data.assign(**(covariates - covariates.mean()) / covariates.std()) if standardised else data
    )


@pytest.fixture(scope="module")
def posterior():
    return hj.sample(*FORMULAS, mroz(standardised=False), draws=2000)


def test_the_published_stan_result():
    priors = {"selection": dist.Normal(0, 1), "outcome": dist.Normal(0, 1)}
    priors |= {"sigma": dist.Normal(0, 1), "rho": dist.Normal(0, 0.25)}
    found = hj.sample(*FORMULAS, mroz(standardised=True), priors=priors, draws=5000)
    tidy = found.tidy()[:-1]
    means = [
        0.19,
        -0.18,
        0.37,
        -0.19,
        -0.12,
        -0.24,
        -0.48,
        1.12,
        -0.01,
        0.22,
        0.08,
        0.33,
        -0.18,
        0.67,
        -0.04,
    ]
    sds = [0.05, 0.10, 0.05, 0.05, 0.11, 0.05, 0.06, 0.08, 0.04, 0.04, 0.04, 0.10, 0.10, 0.02, 0.17]
    # The published figures are rounded to 0.01, and have Monte Carlo error of their own.
    assert_allclose([tidy.estimate, tidy.std_error], [means, sds], atol=0.008)
    assert "rho        Normal(0, 0.25) on (-1, 1)" in found.summary()


def test_default_priors_give_the_same_inference_in_any_units(posterior):
    raw, standard = posterior.draws, hj.sample(*FORMULAS, mroz(standardised=True), draws=2000).draws
    terms = [label for label in raw if label[1] != "Intercept"]
    scaled = raw[terms] * [mroz(False)[t].std() if e != "error" else 1 for e, t in terms]
    assert (np.abs(scaled.mean() - standard[terms].mean()) < 0.06 * scaled.std()).all()
    assert_allclose(scaled.std(), standard[terms].std(), rtol=0.06)
    assert "Uniform(-1, 1)" in posterior.summary()
    assert "brief warm-up" in posterior.summary()


def test_a_seed_gives_the_same_draws_on_one_core(posterior, monkeypatch):
    monkeypatch.setattr(devices, "cores", lambda: 1)
    assert_array_equal(hj.sample(*FORMULAS, mroz(False), draws=2000).values, posterior.values)
    assert (hj.sample(*FORMULAS, mroz(False), draws=2000, seed=1).values != posterior.values).all()


def test_diagnostics_are_arvizs(x64):
    noise = np.random.default_rng(0).standard_t(3, size=(4, 600, 3))
    draws = (noise + 0.3 * np.arange(4)[:, None, None] * [0, 1, 0]).round(1).cumsum(1)
    draws = draws[:, 5:] - draws[:, :-5]
    found = jax.jit(diagnose)(draws[:, :594], sort_draws(draws[:, :594]))
    for j in range(3):
        column = draws[:, :594, j]
        assert found.r_hat[j] == pytest.approx(float(arviz.rhat(column)), rel=1e-3)
        expected = [
            arviz.ess(column, method="bulk"),
            arviz.ess(column, method="tail", prob=(0.05, 0.95)),
            arviz.mcse(column),
        ]
        assert_allclose([each[j] for each in found[1:]], np.array(expected, float), rtol=0.05)


def test_short_chains_warn_with_what_to_do():
    with pytest.warns(hj.ConvergenceWarning, match="Raise draws"):
        assert "Raise draws" in hj.sample(*FORMULAS, mroz(False), draws=20).summary()


def rho_cdf(case, data, edges):
    """P(rho <= each edge) under the default priors, with no code of heckjax's and no MCMC.

    At each of a grid of atanh(rho), importance sampling integrates out the other parameters.
    """
    d, rng = data.d.to_numpy() == 1, np.random.default_rng(0)
    X, Z = (
        np.c_[np.ones(len(d)), data[case[e].split("~ ")[1].split(" + ")]]
        for e in ("outcome", "selection")
    )
    X, y, kx = X[d], data.y[d].to_numpy(), X.shape[1]

    def log_posterior(p, a, xp=np, log_cdf=special.log_ndtr):
        mean, index, log_sigma = p[..., :kx] @ X.T, p[..., kx:-1] @ Z.T, p[..., -1]
        r = (y - mean) * xp.exp(-log_sigma)[..., None]
        rows = (log_cdf(xp.cosh(a) * index[..., d] + xp.sinh(a) * r) - r**2 / 2).sum(-1)
        rows += log_cdf(-index[..., ~d]).sum(-1) - (len(y) - 1) * log_sigma
        spread = ((mean - y.mean()) ** 2).mean(-1) + xp.exp(2 * log_sigma)
        return (
            rows - (spread / y.var() + (index**2).mean(-1)) / (2 * 2.5**2) - 2 * xp.log(xp.cosh(a))
        )

    @jax.jit
    def newton(p, a):
        def f(p):
            return log_posterior(p, a, jnp, jax.scipy.special.log_ndtr)

        covariance = jnp.linalg.inv(-jax.hessian(f)(p))
        return p + 0.5 * covariance @ jax.grad(f)(p), covariance

    grid, mass = np.arange(0.05, 5.5, 0.1), {}
    for sign in (1, -1):
        p = np.r_[np.linalg.lstsq(X, y)[0], np.zeros(Z.shape[1]), np.log(y.std())]
        for a in sign * grid:
            for _ in range(15):
                p, covariance = newton(p, a)
            proposal = stats.multivariate_t(
                p, np.array(covariance + covariance.T) / 2, df=6, seed=rng
            )
            points = proposal.rvs(1000)
            mass[a] = special.logsumexp(log_posterior(points, a) - proposal.logpdf(points))
    weights = special.softmax(list(mass.values()))
    return [weights[np.array(list(mass)) < edge].sum() for edge in edges]


@pytest.mark.parametrize(
    "name", [name for name in HARD if name.startswith(("two_maxima", "boundary"))]
)
def test_modes_and_boundaries_get_their_true_weight(x64, name):
    case, data = HARD[name], pd.read_csv(DATA / "hard" / f"{name}.csv")
    edges = np.array([-3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3])
    found = hj.sample(case["selection"], case["outcome"], data, draws=4000)
    a = np.arctanh(found.draws["error", "rho"].to_numpy())
    assert_allclose((a[:, None] < edges).mean(0), rho_cdf(case, data, edges), atol=0.02)


def test_bounded_and_per_term_priors_have_the_right_jacobians():
    """With a conjugate-free two-parameter model, quadrature gives the posterior."""
    data = pd.DataFrame({"d": 1, "y": [-1.2, 0.4, -0.3, 0.9, -1.5, 0.1]})
    priors = {
        "outcome": dist.Normal(9, 1),
        ("outcome", "Intercept"): dist.Exponential(2),
        "sigma": dist.Uniform(0.5, 1.5),
    }
    found = hj.sample("d ~ 1", "y ~ 1", data, model="linear", priors=priors, draws=5000)
    mean, sigma = np.meshgrid(np.arange(0.001, 4, 0.002), np.arange(0.501, 1.5, 0.002))
    weights = np.exp(
        stats.norm.logpdf(data.y.to_numpy()[:, None, None], mean, sigma).sum(0) - 2 * mean
    )
    expected = [np.average(grid, weights=weights) for grid in (mean, sigma)]
    assert (np.abs(found.draws.mean() - expected) < 4 * found.diagnostics.mcse).all()
    assert (found.draws.min() > [0, 0.5]).all()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"roh": dist.Normal()}, "Did you mean 'rho'"),
        ({("outcome", "edu"): dist.Normal()}, "Did you mean .*educ"),
        ({"rho": 0.5}, "NumPyro distribution"),
        ({"sigma": dist.Uniform(-2, -1)}, "no mass"),
        ({"sigma": dist.Poisson(1)}, "continuous"),
        ({"outcome": dist.Normal(np.zeros(2), 1)}, "shape"),
        ({"rho": "Normal(0, __import__('os'))"}, "Cannot read"),
        ({"rho": "Normal(0, -1)"}, "scale"),
    ],
)
def test_a_bad_prior_is_named(priors, message):
    with pytest.raises(hj.DataError, match=message):
        hj.sample(*FORMULAS, mroz(False), priors=priors)


def test_loo_works_on_the_pointwise_likelihood(posterior):
    container, fit = posterior.to_arviz(), hj.fit(*FORMULAS, mroz(False))
    totals = container.log_likelihood["y"].to_numpy().sum(2)
    assert totals.mean() == pytest.approx(fit.loglik - 15 / 2, abs=0.7)
    loo = arviz.loo(container)
    assert (loo["elpd_loo"] if isinstance(loo, pd.Series) else loo.elpd) == pytest.approx(
        fit.loglik - 15, abs=4
    )
    assert list(container.posterior["outcome_term"].to_numpy()) == ["Intercept", *OUTCOME]


def test_predictions_and_checks(posterior):
    new, beta = mroz(False)[:3], posterior.draws["outcome"].to_numpy()
    expected = beta @ np.c_[np.ones(3), new[OUTCOME]].T
    found = posterior.predict("unconditional", new)
    assert_allclose(
        [found.estimate, found.conf_high], [expected.mean(0), np.quantile(expected, 0.975, 0)]
    )
    d, y = posterior.replicate(new, draws=8000)
    assert_allclose(d.mean(0), posterior.predict("selection_probability", new).estimate, atol=0.02)
    assert_allclose(
        np.nanmean(y, 0), posterior.predict("conditional_selected", new).estimate, atol=0.03
    )
    check = posterior.predictive_check().p_value
    assert check[["share selected", "mean", "sd"]].between(0.05, 0.95).all()
    assert check["kurtosis"] < 0.01  # log wages have heavy tails


@pytest.mark.parametrize(
    ("name", "count"),
    [("intervals", 3), ("pairs", 15), ("traces", 8), ("prior_posterior", 1), ("predictive", 1)],
)
def test_plots_draw(posterior, name, count, tmp_path):
    figure = getattr(posterior, f"plot_{name}")()
    figure.savefig(tmp_path / "plot.png", dpi=30)
    assert [axis.has_data() for axis in figure.axes] == [True] * count


def test_simulation_based_calibration(tmp_path):
    study = run(
        Path(__file__).parent.parent / "configs" / "calibration.toml", tmp_path, replications=200
    )
    ranks = study.diagnostics.filter(like="rank:").dropna().to_numpy(int)
    assert ranks.shape == (200, 8)
    pvalues = [stats.chisquare(np.bincount(column // 20, minlength=5)).pvalue for column in ranks.T]
    assert min(pvalues) > 0.01 / 8
    assert study.diagnostics.ess_bulk.median() > 300


@pytest.mark.parametrize("model", ["student_t", "poisson", "copula:frank", "ordered:3"])
def test_other_families_have_finite_default_priors(x64, model):
    family = hj.models.family_for(model)
    data = Data.of(*(array[0] for array in hj.simulate(60, model=model)))
    priors, numbers, _ = resolve(family, {"selection": "abcd", "outcome": "abc"}, None)
    prior = jax.jit(
        jax.value_and_grad(lambda theta: log_prior(family, priors, numbers, data)(theta))
    )
    value, gradient = prior(np.r_[np.zeros(7), [p.start for p in family.parameters]])
    assert np.isfinite([value, *gradient]).all()
