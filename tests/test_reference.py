"""Other programs' answers, and data sets on which those programs fail."""

import numpy as np
import optax
import pandas as pd
import pytest
from conftest import DATA, case_data, load_cases
from numpy.testing import assert_allclose

import heckjax as hj

CASES, HARD = load_cases("reference"), load_cases("hard")


def fit_case(case, **extra):
    options = {key: case["options"][key] for key in ("vcov", "cluster") if key in case["options"]}
    if "weights" in case["options"]:
        options["freq_weights" if options["vcov"] == "oim" else "weights"] = case["options"][
            "weights"
        ]
    if case["name"].endswith("_local"):
        options["search"] = "local"
    if case["outcome"] is None:
        return hj.propensity(case["selection"], case_data(case), link=case["model"], **options)
    return hj.fit(
        case["selection"],
        case["outcome"],
        case_data(case),
        method=case["method"],
        **options,
        **extra,
    )


def assert_agrees(fit, case, rtol):
    if case["loglik"] is not None:
        assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)
    for equation, terms in case["params"].items():
        for term, value in terms.items():
            se = case["se"].get(equation, {}).get(term)
            assert fit.params[equation, term] == pytest.approx(value, abs=rtol * (se or abs(value)))
            assert se is None or fit.se[equation, term] == pytest.approx(se, rel=rtol)


@pytest.mark.parametrize("name", CASES)
def test_reference_case(name):
    case = CASES[name]
    fit = fit_case(case)
    assert_agrees(fit, case, 2e-5)
    assert fit.status == "converged"
    for kind, values in case.get("predictions", {}).items():
        assert_allclose(fit.predict(kind)[:5], values, rtol=1e-6, atol=1e-7)
    for test, expected in case.get("tests", {}).items():
        assert fit.tests[test].statistic == pytest.approx(expected["statistic"], rel=1e-4)
        assert fit.tests[test].pvalue == pytest.approx(expected["pvalue"], rel=1e-2)
    assert ("lr_rho" in fit.tests) <= (
        fit.vcov != "cluster" and "w" not in case["options"].values()
    )


@pytest.mark.filterwarnings("ignore::heckjax.BoundaryWarning")
@pytest.mark.parametrize("name", HARD)
def test_hard_case(name):
    case = HARD[name]
    fit = hj.fit(case["selection"], case["outcome"], pd.read_csv(DATA / "hard" / f"{name}.csv"))
    expected = pd.DataFrame(case["local_maxima"], columns=["loglik", "rho"], dtype=float)
    assert_allclose(fit.maxima[["loglik", "rho"]].astype(float), expected, atol=1e-5)
    assert fit.boundary == (case["boundary"] and pytest.approx(case["boundary"], abs=1e-3))
    if case["loglik"] is None:
        assert fit.status == "boundary"
        assert fit.se.isna().all()
        assert "No interior maximum" in fit.summary()
    else:
        assert fit.status == ("boundary_higher" if case["boundary"] else "converged")
        assert_agrees(fit, case, 1e-4)


def test_a_boundary_warns():
    data = pd.read_csv(DATA / "hard" / "boundary_beats_interior.csv")
    with pytest.warns(hj.BoundaryWarning, match=r"higher on the boundary: -122\.28"):
        hj.fit("d ~ x1", "y ~ x1", data)


def test_summary_explains_the_textbook_difference():
    lines = fit_case(CASES["mroz_greene_ml_global"]).summary().splitlines()
    assert any("-1479.65" in line and "reported" in line for line in lines)
    assert any("-1581.2577" in line and 'search="local"' in line for line in lines)


def test_any_optax_optimiser_reaches_the_same_maximum():
    case = CASES["mroz_greene_ml_global"]
    fit = fit_case(case, optimizer=optax.lbfgs())
    assert_agrees(fit, case, 1e-4)
    assert len(fit.maxima) == 2


def test_an_optimiser_that_stalls_gives_no_estimates():
    data = hj.simulate(60, 2, rho=0.0)
    fits = hj.fit_many(*data, search="local", optimizer=optax.sgd(1e-9))
    assert set(fits.status) == {"not_converged"}
    assert np.isnan(fits.params).all()


def test_twostep_truncates_rho_as_stata_does():
    data = pd.read_csv(DATA / "hard" / "two_step_rho_outside.csv")
    with pytest.warns(hj.BoundaryWarning, match="truncated"):
        fit = hj.fit("d ~ x1", "y ~ x1", data, method="twostep")
    error = fit.params["error"]
    assert fit.status == "rho_truncated"
    assert abs(fit.raw_rho["rho"]) > 1
    assert error["rho"] == np.sign(error["lambda"])
    assert error["sigma"] == pytest.approx(abs(error["lambda"]))
    assert fit.se["outcome"].notna().all()
    assert f"{fit.raw_rho['rho']:.4f}" in fit.summary()
    assert np.isfinite(fit.predict("conditional_selected")).all()


def test_ols_is_least_squares_on_the_selected(frame):
    seen = frame[frame.d == 1]
    X = np.c_[np.ones(len(seen)), seen.x1, seen.x2]
    beta, (rss,), *_ = np.linalg.lstsq(X, seen.y)
    bread, e = np.linalg.inv(X.T @ X), (seen.y - X @ beta).to_numpy()
    covs = {"oim": rss / (len(X) - 3) * bread, "robust": bread @ (X.T * e**2) @ X @ bread}
    for vcov, cov in covs.items():
        fit = hj.fit("d ~ z1", "y ~ x1 + x2", frame, method="ols", vcov=vcov)
        assert_allclose(fit.params["outcome"], beta)
        assert_allclose(fit.cov.loc["outcome", "outcome"], cov)
