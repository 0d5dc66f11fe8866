"""Weights, clusters and strata; the bootstrap; effects, tests and diagnostics."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import DATA
from numpy.testing import assert_allclose
from scipy import stats

import heckjax as hj

FORMULAS = "d ~ x1 + x2 + z", "y ~ x1 + x2"
WAGES = (
    "lfp ~ nwifeinc + educ + exper + exper^2 + age + C(kids5 > 0)",
    "log(wage) ~ educ*city + exper + exper^2",
)


@pytest.fixture
def data():
    return pd.read_csv(DATA / "reference" / "sim_selection.csv")[:1000]


def cov(data, **options):
    return hj.fit(*FORMULAS, data, **options).cov.to_numpy()


@pytest.mark.parametrize("method", ["ml", "twostep"])
def test_identities_between_designs(data, method):
    data = data.assign(
        row=range(1000), both=data.region + data.cluster.astype(str), all=1, inside=data.x2 > -1
    )
    robust = cov(data, method=method, weights="w")
    assert_allclose(
        cov(data.assign(w=data.w * 1e5), method=method, weights="w"), robust, rtol=1e-6, atol=1e-12
    )
    for design in ({"cluster": "row"}, {"strata": "all"}):
        assert_allclose(
            cov(data, method=method, weights="w", **design),
            robust * 1000 / 999,
            rtol=1e-6,
            atol=1e-12,
        )
    data["band"] = data.row % 40
    data["cell"] = data.band * 100 + data.cluster
    one_way = [cov(data, method=method, cluster=name) for name in ("cluster", "band", "cell")]
    two_way = cov(data, method=method, cluster=["cluster", "band"])
    assert_allclose(np.diag(two_way), np.diag(one_way[0] + one_way[1] - one_way[2]), rtol=0.02)
    repeated = data.loc[data.index.repeat(data.freq)]
    for design in ({"strata": "region"}, {"cluster": "cluster", "weights": "w"}):
        expected = cov(repeated, method=method, **design)
        scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        assert_allclose(
            cov(data, method=method, freq_weights="freq", **design) / scale,
            expected / scale,
            atol=1e-5,
        )


def test_strata_and_a_subpopulation_follow_the_textbook_formula(data):
    data["inside"] = (data.x2 > -1) & (data.cluster != 3)
    fit = hj.fit(*FORMULAS, data, weights="w", strata="region", cluster="cluster", subpop="inside")
    units = fit.scores().fillna(0).mul(data.w, axis=0).groupby([data.region, data.cluster]).sum()
    middle = sum(len(part) * part.cov() for _, part in units.groupby(level=0)).to_numpy()
    scaled = hj.fit(
        *FORMULAS, data[data.inside].assign(f=lambda f: (f.w * 1e4).round()), freq_weights="f"
    )
    bread = scaled.theta_cov * 1e4
    assert_allclose(fit.theta_cov, bread @ middle @ bread, rtol=1e-5, atol=1e-10)
    assert "lr_rho" not in fit.tests
    assert np.isnan(fit.aic)
    with pytest.raises(hj.DataError, match=r"stratum cluster = \d+ has one sampling unit"):
        hj.fit(*FORMULAS, data, strata="cluster", cluster="cluster")


@pytest.mark.filterwarnings("ignore::heckjax.BoundaryWarning")
def test_the_weighted_clustered_twostep_and_its_marginal_effects_cover():
    from survey_coverage import coverage

    found = coverage(replications=600)
    assert found.between(0.92, 0.975).all(), found
    assert found.mean() == pytest.approx(0.95, abs=0.015)


def test_marginal_effects_are_differences_of_predictions_with_delta_errors(mroz):
    mroz["young"] = np.where(mroz.kids5 > 0, "yes", "no")
    fit = hj.fit(WAGES[0].replace("C(kids5 > 0)", "young"), WAGES[1], mroz)
    for kind in ("conditional_selected", "exp_expected_observed", "selection_probability"):
        table = fit.marginal_effects(kind).set_index("variable")
        for name in set(table.index) - {"young"}:
            up, down = (
                fit.predict(kind, mroz.assign(**{name: mroz[name] + h})).mean()
                for h in (1e-4, -1e-4)
            )
            assert table.estimate[name] == pytest.approx((up - down) / 2e-4, rel=1e-6)
        yes, no = (fit.predict(kind, mroz.assign(young=value)).mean() for value in ("yes", "no"))
        assert (table.contrast["young"], table.estimate["young"]) == (
            "yes - no",
            pytest.approx(yes - no),
        )

    def effect(theta):
        moved = type(fit)(
            **{k: v for k, v in vars(fit).items() if k != "theta_cov"} | {"theta": theta}
        )
        return moved.marginal_effects(
            "conditional_selected", ["exper", "young"]
        ).estimate.to_numpy()

    steps = [(name, 1e-6 * e) for name, block in fit.theta.items() for e in np.eye(len(block))]
    jacobian = np.array(
        [
            (effect(fit.theta | {n: fit.theta[n] + e}) - effect(fit.theta | {n: fit.theta[n] - e}))
            / 2e-6
            for n, e in steps
        ]
    )
    found = fit.marginal_effects("conditional_selected", ["exper", "young"])
    assert_allclose(
        found.std_error, np.sqrt(np.diag(jacobian.T @ fit.theta_cov @ jacobian)), rtol=1e-4
    )
    at = fit.marginal_effects("unconditional", "exper", at={"exper": [0, 10]})
    assert_allclose(
        at.estimate, fit.params["outcome"][["exper", "I(exper ** 2)"]] @ np.array([[1, 1], [0, 20]])
    )
    # The outcome's index is quadratic, so its effects at the means are its average effects.
    at_means, average = (fit.marginal_effects("unconditional", at=at) for at in ("means", None))
    assert_allclose(at_means[["estimate", "std_error"]], average[["estimate", "std_error"]])


def test_a_step_in_a_variable_has_no_slope(mroz):
    with pytest.warns(hj.HeckjaxWarning, match="kids5 enters through a comparison"):
        assert (
            hj.fit(*WAGES, mroz).marginal_effects("selection_index", "kids5").estimate.isna().all()
        )


def test_predictions_with_intervals_and_in_levels(data):
    X = np.c_[np.ones(3), data.x1[:3], data.x2[:3]]
    for method in ("twostep", "ml"):
        fit = hj.fit(*FORMULAS, data, method=method)
        table = fit.predict("unconditional", data[:3], level=0.95)
        assert_allclose(
            table.std_error**2, np.diag(X @ fit.cov.loc["outcome", "outcome"].to_numpy() @ X.T)
        )
    error, row = fit.params["error"], data[:1]
    mean, index = (fit.predict(kind, row).item() for kind in ("unconditional", "selection_index"))
    r = np.linspace(-10, 10, 4001)
    mass = stats.norm.pdf(r) * stats.norm.cdf((index + error.rho * r) / np.sqrt(1 - error.rho**2))
    assert fit.predict("exp_conditional_selected", row).item() == pytest.approx(
        np.average(np.exp(mean + error.sigma * r), weights=mass)
    )
    assert fit.predict("selection_probability", level=0.999).conf_high.max() <= 1


def test_wald_tests_criteria_scores_and_residuals(data):
    data.index = data.index[::-1] * 2
    data.loc[10, "z"] = np.nan
    fit = pickle.loads(pickle.dumps(hj.fit(*FORMULAS, data)))
    assert fit.wald_test("rho = 0").statistic == pytest.approx(fit.tests["wald_rho"].statistic)
    assert fit.wald_test("rho * sigma").statistic == pytest.approx(
        fit.wald_test("lambda == 0").statistic
    )
    assert fit.wald_test("atanh(rho)").statistic == pytest.approx(
        fit.tests["wald_atanh_rho"].statistic
    )
    joint = fit.wald_test(["outcome.x1 = outcome['x2'] = 0", "outcome.x1 + outcome.x2"])
    assert (joint.df, joint.statistic) == (
        2,
        pytest.approx(fit.wald_test(lambda p: p["outcome"][1:]).statistic),
    )
    with pytest.raises(hj.DataError, match=r"selection\.x1 or outcome\.x1"):
        fit.wald_test("x1 = 0")
    assert (fit.aic, fit.bic) == pytest.approx(
        (18 - 2 * fit.loglik, 9 * np.log(999) - 2 * fit.loglik)
    )
    assert fit.scores().isna().all(axis=1).pipe(lambda s: list(s.index[s])) == [10]
    assert_allclose(fit.scores().sum(), 0, atol=1e-7)
    assert_allclose(
        fit.residuals(), (data.y - fit.predict("conditional_selected")).where(data.d == 1)
    )


def test_bootstraps_agree_with_their_sandwiches(data):
    plain = hj.fit(*FORMULAS, data, method="twostep", vcov="robust")
    for kind in ("pairs", "parametric"):
        draws = plain.bootstrap(2000, kind)
        assert draws.failed == 0
        assert_allclose(draws.se, plain.se, rtol=0.2)
    for design in ({}, {"strata": "band"}):
        options = {"method": "twostep", "weights": "w", "cluster": "cluster", **design}
        fit, resampled = (
            hj.fit(*FORMULAS, data.assign(band=data.cluster % 15), vcov=v, **options)
            for v in (None, "bootstrap")
        )
        assert_allclose(resampled.se, fit.se, rtol=0.15)
        assert "1,000 cluster draws, 0 failed" in resampled.summary()
    with pytest.raises(hj.DataError, match="must be one of cluster"):
        fit.bootstrap(kind="pairs")


def test_bca_is_scipys_and_failed_draws_are_counted():
    y = np.random.default_rng(0).lognormal(size=40)
    fit = hj.fit("d ~ 1", "y ~ 1", pd.DataFrame({"d": 1, "y": y}), method="ols")
    draws = fit.bootstrap(20_000)
    for interval in ("percentile", "bca"):
        expected = stats.bootstrap(
            [y], np.mean, n_resamples=20_000, method=interval, rng=0
        ).confidence_interval
        assert_allclose(
            draws.tidy(interval=interval).loc[0, ["conf_low", "conf_high"]].astype(float),
            expected,
            atol=0.015,
        )
    rare = hj.fit(
        "d ~ 1", "y ~ x", pd.DataFrame({"d": 1, "y": y, "x": np.arange(40) < 1}), method="ols"
    ).bootstrap()
    assert rare.failed == rare.statuses["rank_deficient"] == pytest.approx(363, abs=50)


def test_the_normality_test_is_uniform_under_the_null_and_has_power():
    def pvalues(count, **law):
        data, formulas = hj.simulate(400, count, **law), ("d ~ x1 + x2 + z1", "y ~ x1 + x2")
        fits = (hj.fit(*formulas, data.frame(i), search="local") for i in range(count))
        return np.array([fit.diagnostics().normality.pvalue for fit in fits])

    assert stats.kstest(pvalues(120), "uniform").pvalue > 0.01
    assert pvalues(4, errors="skewed").max() < 0.05


def test_diagnostics_and_the_likelihood_interval(data):
    fit = hj.fit(*FORMULAS, data)
    found, seen = fit.diagnostics(), data[data.d == 1]
    assert found.exclusion.statistic == pytest.approx(fit.wald_test("z").statistic)
    mills, X = fit.predict("inverse_mills", seen), np.c_[np.ones(len(seen)), seen.x1, seen.x2]
    assert found.mills_r2 == pytest.approx(
        1 - np.linalg.lstsq(X, mills)[1][0] / (len(seen) * mills.var(ddof=0))
    )
    (ends,) = fit.profile_interval()
    assert_allclose(fit.profile(ends).loglik, fit.loglik - 1.920729, atol=1e-4)
    for figure in (fit.plot_profile(), fit.plot_sensitivity(), fit.plot_coefficients()):
        assert all(axis.has_data() for axis in figure.axes)


def test_tables_keep_users_text_as_text(data, tmp_path):
    name = "=a_b <i>|$&%"
    fits = {
        name: hj.fit(FORMULAS[0], f"y ~ `{name}`", data.rename(columns={"freq": name})),
        "OLS": hj.fit(*FORMULAS, data, method="ols"),
    }
    table = hj.compare(fits)
    assert f"{fits['OLS'].params['outcome', 'x1']:.3f}***" in table.to_text()
    assert "<i>" not in table.to_html() + table.to_markdown() + fits[name]._repr_html_()
    assert r"=a\_b \textless{}i\textgreater{}\textbar{}\$\&\%" in table.to_latex()
    table.save(tmp_path / "table.csv")
    saved = pd.read_csv(tmp_path / "table.csv").set_index(["equation", "term"])
    assert saved[f"'{name}"]["outcome", f"'{name}"] == pytest.approx(
        fits[name].params["outcome", name]
    )
    assert len(table.plot().axes) == 4
