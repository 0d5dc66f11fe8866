"""The contract that every family keeps, and each one's reference answers."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from conftest import case_data, load_cases, run
from numpy.testing import assert_allclose
from scipy import stats
from test_reference import assert_agrees, fit_case

import heckjax as hj
from heckjax import models
from heckjax.frames.sample import prepare
from heckjax.frames.survey import SurveyColumns
from heckjax.models.likelihood import Data
from heckjax.numerics import bivariate, student
from heckjax.runtime import Plan
from heckjax.solvers.generic import generic_problem

CASES = load_cases("families")
DISCRETE = ["heckprobit", "ordered:4", "interval:-inf:-0.5:0.5:2:inf", "poisson"]
COPULAS = ["gaussian", "frank", "clayton:270", "gumbel:90", "joe:180", "fgm", "amh"]
NAMES = [
    "heckman",
    "switching",
    "treatment",
    "student_t",
    *DISCRETE,
    *(f"copula:{c}" for c in COPULAS),
]


@pytest.mark.parametrize("name", NAMES)
def test_contract(x64, name, monkeypatch):
    family, size = models.family_for(name), 40_000
    starts = {p.name: p.start + 0.5 * p.dependence + 0.1 for p in family.parameters}
    usual = np.array([starts.get(equation, 0.3) for equation in family.equations])

    def logpdf(values, d, y):
        return family.logpdf(dict(zip(family.equations, values, strict=True)), d, y)

    @jax.jit
    def derivatives(values, d, y):
        def score(values, d, y):
            value, gradient = jax.value_and_grad(logpdf)(values, d, y)
            return gradient, (value, gradient)

        second, (value, first) = jax.vmap(jax.jacfwd(score, has_aux=True))(values, d, y)
        return value, first, second

    def at(values, d, y):
        rows = np.resize(values, (size, len(usual))), np.resize(d, size), np.resize(y, size) * 1.0
        return [np.asarray(each)[: len(y)] for each in derivatives(*rows)]

    # The density integrates to one, and to the probability of selection on its own side.
    support, width = np.arange(200.0), np.ones(200)
    if name not in DISCRETE:
        grid = np.linspace(-7, 7, 2001)
        support, width = np.sinh(grid), np.cosh(grid) * (grid[1] - grid[0])
    support, width = support[family.admits(support)], width[family.admits(support)]
    sides = [np.exp(at(usual, [d], support)[0]) for d in (False, True)]
    mass = [p @ width if d in family.regimes("y") else p[0] for d, p in enumerate(sides)]
    index = {
        equation: jnp.full(size, value)
        for equation, value in zip(family.equations, usual, strict=True)
    }
    one = {equation: values[:1] for equation, values in index.items()}
    assert sum(mass) == pytest.approx(1, abs=1e-7)
    assert mass[1] == pytest.approx(jax.jit(family.selection_probability)(one).item(), abs=1e-7)
    if family.unselected:
        assert mass[0] == pytest.approx(np.exp(family.unselected.logpdf(one, np.False_, 0).item()))
    if "conditional_selected" in family.predictions() and not name.startswith("interval"):
        mean = jax.jit(family.predictions()["conditional_selected"])(one).item()
        assert mean == pytest.approx(sides[1] @ (width * support) / mass[1], abs=1e-6)

    # Under its own sampler the score has mean zero, and the information equality holds.
    d, y = map(np.asarray, jax.jit(family.sample)(jax.random.key(0), index))
    _, first, second = at(usual, d, y)
    for terms in (first, second + first[:, None] * first[..., None]):
        assert (np.abs(terms.mean(0)) <= 4.5 * terms.std(0) / size**0.5 + 1e-12).all()

    # Derivatives are finite far out in every index.
    rng = np.random.default_rng(0)
    spans = {p.name: p.reach or 2 for p in family.parameters} | {"selection": 40}
    far = usual + rng.uniform(-1, 1, (2000, len(usual))) * [
        spans.get(e, 8) for e in family.equations
    ]
    assert all(np.isfinite(each).all() for each in at(far, d[:2000], y[:2000]))

    # In the engine: unseen values are ignored, weights are repeated rows, and it is traced once.
    traces, original = [], type(family).logpdf
    monkeypatch.setattr(type(family), "logpdf", lambda *a: traces.append(1) or original(*a))

    @jax.jit
    def sums(data):
        problem = generic_problem(family, data.for_all(family), Plan())
        return problem.derivatives(problem.start + 0.1)[:2], problem.derivatives(
            problem.start
        ).value

    x, counts = np.c_[np.ones(66), rng.normal(size=66)], np.resize([2.0, 0, 1], 66)
    seen, rows = family.rows_used("y", d[:66]), np.repeat(np.arange(66), counts.astype(int))
    dirty = Data.of(np.where(seen[:, None], x, np.inf), x, d[:66], np.where(seen, y[:66], np.nan))
    repeated = Data.of(x[rows], x[rows], d[rows], y[rows])
    found = sums(dirty._replace(weights=counts))
    expected = sums(repeated._replace(weights=np.ones(66)))
    assert_allclose(
        np.hstack(jax.tree.leaves(found)),
        np.hstack(jax.tree.leaves(expected)),
        rtol=1e-8,
        atol=1e-9,
    )
    assert len(traces) == 1


def test_bivariate_normal_is_right_in_the_tails_to_second_order(x64):
    def exact(h, k, a):
        def log_integrand(x):
            return mpmath.log(mpmath.npdf(x) * mpmath.ncdf(mpmath.cosh(a) * k - mpmath.sinh(a) * x))

        cuts = sorted(
            {h - 2.0**j for j in range(-14, 6)}
            | {h}
            | {min(k / math.tanh(a) + s / math.cosh(a), h) for s in (-4, 0, 4)}
        )
        top = max(map(log_integrand, cuts))
        return top + mpmath.log(
            mpmath.quad(lambda x: mpmath.exp(log_integrand(x) - top), cuts, method="gauss-legendre")
        )

    @jax.jit
    def orders(p):
        def value(p):
            return bivariate.log_cdf(*p)

        return value(p), jax.grad(value)(p), jax.hessian(value)(p)

    points = [
        (-2, -2, -1.47),
        (0.3, 0.5, 0.4),
        (-30, -28, 2),
        (-8, 6, -3),
        (4, 5, -0.2),
        (-1, -1.01, 6),
        (3, -2.9, -5),
        (-20, 3, 0.1),
    ]
    for point in map(np.array, points):
        value, first, second = orders(1.0 * point)
        assert float(value) == pytest.approx(float(exact(*map(float, point))), rel=1e-9, abs=1e-9)
        up, down = ([orders(point + sign * 1e-6 * e) for e in np.eye(3)] for sign in (1, -1))
        for order, found in enumerate((first, second)):
            differences = [(u[order] - d[order]) / 2e-6 for u, d in zip(up, down, strict=True)]
            assert_allclose(found, differences, rtol=1e-5, atol=1e-6 * (1 + np.abs(found).max()))


def test_student_t_agrees_with_scipy(x64):
    t, df = np.meshgrid([-1e4, -30, -3, -0.2, 0, 1, 8], [1, 2.5, 7, 80, 1e4])
    close = np.isfinite(expected := stats.t.logcdf(t, df))
    assert_allclose(jax.jit(student.log_cdf)(t, df)[close], expected[close], rtol=1e-8, atol=1e-12)


def model_of(case):
    options = case["options"]
    if case["model"] == "copula":
        return models.Copula(options["copula"], options["rotation"])
    if case["model"] == "interval":
        return models.Interval([-math.inf, *options["boundaries"][1:-1], math.inf])
    return case["model"]


# Each copula is a compilation, so one is fitted and the rest are held to the reference's maximum.
FITTED = [name for name in CASES if name.startswith("sim_") and "copula" not in name] + [
    "sim_copula_gumbel270"
]


@pytest.mark.parametrize("name", FITTED)
def test_reference_case(name):
    fit = fit_case(CASES[name], model=model_of(CASES[name]))
    assert_agrees(fit, CASES[name], 1e-4)
    for kind, values in CASES[name].get("predictions", {}).items():
        assert_allclose(fit.predict(kind)[:5], values, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", sorted(name for name in CASES if "copula" in name))
def test_copula_likelihood_at_the_reference_maximum(x64, name):
    case = CASES[name]
    data, params = case_data(case).assign(Intercept=1), case["params"]
    index = {
        e: (data[list(params[e])] @ pd.Series(params[e])).to_numpy()
        for e in ("selection", "outcome")
    }
    y = data[case["outcome"].split()[0]].to_numpy()
    rows = jax.jit(
        lambda: hj.logpdf(data.d.to_numpy(), y, model=model_of(case), **index, **params["error"])
    )()
    assert float(rows.sum()) == pytest.approx(case["loglik"], abs=1e-6)


@pytest.mark.parametrize("name", COPULAS)
def test_kendalls_tau_is_that_of_the_copula(x64, name):
    family, scores = models.family_for(f"copula:{name}"), np.linspace(-6, 6, 601)
    index = {"selection": -scores[:, None], "theta": np.float64(0.4)}
    h = 1 - np.asarray(jax.jit(lambda: jax.nn.sigmoid(family._log_odds(index, scores[None])))())
    mass = np.diff(h, axis=0) * stats.norm.pdf(scores) * 0.02
    copula = np.cumsum(h * stats.norm.pdf(scores), 1) * 0.02 - h * stats.norm.pdf(scores) * 0.01
    assert float(jax.jit(family.derived)(index)["tau"]) == pytest.approx(
        2 * (mass * (copula[1:] + copula[:-1])).sum() - 1, abs=1e-3
    )


def test_copulas_are_ranked_and_the_wrong_sign_is_a_boundary():
    case, turned = CASES["sim_copula_gumbel270"], models.Copula("gumbel", 270)
    table = hj.rank_copulas(case["selection"], case["outcome"], case_data(case), [turned])
    assert table.aic[0] == pytest.approx(16 - 2 * case["loglik"])
    with pytest.warns(hj.BoundaryWarning, match="theta = 1"):
        assert (
            "rotation"
            in hj.fit(case["selection"], "y ~ x1 + x2", case_data(case), model=turned).summary()
        )


def test_degrees_of_freedom_that_run_to_infinity_are_a_status():
    frame = hj.simulate(1500, seed=1).frame()
    frame["y"] = frame.x1 + np.random.default_rng(0).uniform(-1, 1, 1500)
    with pytest.warns(hj.BoundaryWarning, match="df = 1e"):
        fit = hj.fit("d ~ x1 + z1", "y ~ x1", frame, model="student_t", search="local")
    assert fit.status == "boundary"
    assert "errors look normal" in fit.summary()


@pytest.mark.parametrize("model", ["switching", "treatment"])
def test_treatment_effects_are_near_the_truth(model):
    switching = {"beta0": [0, 0.5], "beta1": [1, 0.5], "rho0": -0.3, "rho1": 0.5}
    design = switching if model == "switching" else {"beta": [0, 0.5]}
    data = hj.simulate(2000, 12, model=model, gamma=[0, 0.6, 0.8], **design)
    truth = 1 + 0.8 * (model == "switching") * np.array([0, 1, -1]) / np.pi**0.5
    outcome, scores = "y ~ x1" + " + d" * (model == "treatment"), []
    for i in range(12):
        fit = hj.fit("d ~ x1 + z1", outcome, data.frame(i), model=model)
        table = fit.treatment_effects()
        scores.append((table.estimate - truth) / table.std_error)
    assert np.abs(np.mean(scores, 0)).max() < 3 / 12**0.5
    assert 0.5 < np.std(scores) < 1.5
    curve = fit.marginal_treatment_effect([stats.norm.cdf(-1), 0.5]).estimate
    assert_allclose(curve - table.estimate["ate"], [fit.predict("sorting").iloc[0], 0], atol=1e-12)


def test_sigma_and_rho_can_vary():
    rng = np.random.default_rng(0)
    x, z, u, v = rng.normal(size=(4, 4000))
    rho = np.tanh(0.5 - 0.4 * x)
    frame = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "d": x / 2 + z + u > 0,
            "y": x + np.exp(0.3 * x) * (rho * u + np.sqrt(1 - rho**2) * v),
        }
    )
    fit = hj.fit("d ~ x + z", "y ~ x", frame, varying={"sigma": "~ x", "rho": "~ x"})
    assert (np.abs(fit.params - [0, 0.5, 1, 0, 1, 0, 0.3, 0.5, -0.4]) < 3 * fit.se).all()
    assert_allclose(fit.predict("rho"), rho, atol=0.25)
    assert fit.tests["wald_rho"].df == 2
    assert fit.marginal_effects("conditional_selected").std_error.gt(0).all()


def test_varying_degrees_of_freedom_enter_the_unselected_rows_too():
    frame = hj.simulate(400, model="student_t", df=3).frame()
    family = hj.models.family_for("student_t", ["df"])
    formulas = {"selection": "d ~ z1", "outcome": "y ~ x1", "df": "~ x2"}
    sample = prepare(family, formulas, frame, SurveyColumns())
    assert_allclose(sample.design("df")[:, 1], frame.x2)


def test_a_poisson_study_recovers_its_parameters(tmp_path):
    design = {"model": "poisson", "n": 400, "sigma": 0.7}
    summary = run(
        {
            "design": design,
            "estimators": [{"method": "ml", "search": "local"}],
            "replications": 100,
        },
        tmp_path,
    ).summary()
    assert list(summary.term[-2:]) == ["sigma", "rho"]
    assert (summary.median_bias.abs() < 4 * summary.median_bias_mcse).all()
    assert summary.coverage.mean() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        ("heckprobit", [0, 1, 2], "from 0 to 1 .* not 2"),
        ("poisson", [0, 3, -1], "a count.* not -1"),
        ("poisson", [0, 3, 0.5], "not 0.5"),
        ("ordered:4", [1, 2, 4], "never 3"),
        ("treatment", [1, 2, 4], "a regressor in the outcome"),
        ("copula:claytn", [1, 2], "Did you mean 'clayton'"),
    ],
)
def test_an_outcome_that_does_not_suit_is_named(frame, model, y, message):
    with pytest.raises(hj.DataError, match=message):
        hj.fit("d ~ x1 + z1", "y ~ x1", frame.assign(y=np.resize(y, len(frame))), model=model)


def test_an_empty_regime_is_named(frame):
    with pytest.raises(hj.DataError, match=r"All rows are selected.* missing y"):
        hj.fit("d ~ x1 + z1", "y ~ x1", frame, model="switching")
