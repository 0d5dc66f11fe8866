import numpy as np
import pandas as pd
import pytest
from conftest import DATA, case_data, load_cases, run
from numpy.testing import assert_allclose

import heckjax as hj

CASES = load_cases("matching")
FORMULA = "treat ~ x1 + x2 + z"


@pytest.fixture
def data():
    return pd.read_csv(DATA / "reference" / "sim_choice_based.csv")


def match_case(case, data):
    options = case["options"]
    given = {
        key: options[key]
        for key in ("bias_adjust", "sample_variance", "replace", "estimand")
        if key in options
    }
    if options["replace"]:
        given |= {"variance_neighbors": options["variance_neighbours"], "score_known": True}
    return hj.match(
        FORMULA, "y", data, neighbors=options["M"], caliper=options["caliper_sd"], **given
    )


@pytest.mark.parametrize("name", CASES)
def test_reference_case(name):
    case = CASES[name]
    found, estimand = match_case(case, case_data(case)), case["options"]["estimand"].lower()
    assert found.estimate == pytest.approx(case["params"]["effect"][estimand], rel=1e-9)
    assert len(found.dropped) == case["matching"]["n_dropped"]
    for unit, matches in case["matching"].get("first_matches", {}).items():
        assert set(found.pairs.match[found.pairs.unit == int(unit)]) == set(matches)
    if case["options"]["replace"]:
        # R's Matching counts a unit outside the caliper as an effect of zero, and divides by all
        # the treated. That is not this estimate's variance, but it follows from ours.
        lost, kept = len(found.dropped), case["matching"]["n_matched"]
        in_r = np.sqrt((found.se * kept) ** 2 + lost * found.estimate**2) / (kept + lost)
        assert in_r == pytest.approx(case["se"]["effect"][estimand], rel=1e-7)
    for stage, terms in case.get("balance", {}).items():
        table = found.balance()[stage]
        assert_allclose(table, pd.DataFrame(terms).T.loc[table.index, table.columns], rtol=1e-6)


def brute_force_weights(own, pool, method, neighbors=1, caliper=None, bandwidth=None):
    gap = (pool - own[:, None]) / np.r_[own, pool].std(ddof=1)
    if bandwidth:
        u = gap / bandwidth
        weights = np.maximum(1 - u**2, 0)
    else:
        reach = np.sort(np.abs(gap))[:, [neighbors - 1]] + 1e-9 if method == "nearest" else np.inf
        weights = 1.0 * (np.abs(gap) <= np.minimum(reach, caliper or np.inf))
    total = weights.sum(1, keepdims=True)
    weights = weights / np.where(total > 0, total, np.nan)
    if method == "local_linear":
        mean = (weights * u).sum(1, keepdims=True)
        spread = (weights * (u - mean) ** 2).sum(1, keepdims=True) + 5 / 16 * np.abs(
            mean
        ) / np.maximum(total, 1e-9)
        weights *= 1 - (u - mean) * mean / np.maximum(spread, 1e-12)
    return weights


@pytest.mark.parametrize(
    "options",
    [
        {"method": "nearest"},
        {"method": "nearest", "neighbors": 5},
        {"method": "nearest", "neighbors": 3, "caliper": 0.11},
        {"method": "radius", "caliper": 0.07},
        {"method": "kernel", "bandwidth": 0.2},
        {"method": "local_linear", "bandwidth": 0.3},
    ],
    ids=str,
)
def test_each_method_is_its_definition_with_and_without_ties(options):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        d = rng.random(90) < 0.4
        frame = pd.DataFrame(
            {
                "d": d,
                "s": rng.normal(d / 2, 1).round(1 if seed % 2 else 9),
                "y": rng.normal(size=90),
            }
        )
        draws = {"bootstrap": 20} if "bandwidth" in options else {}
        found = hj.match("d ~ 1", "y", frame, score="s", **options, **draws)
        weights = brute_force_weights(frame.s[d].to_numpy(), frame.s[~d].to_numpy(), **options)
        assert found.estimate == pytest.approx(np.nanmean(frame.y[d] - weights @ frame.y[~d]))
        assert_allclose(found.weights[~d], np.nansum(weights, 0), atol=1e-9)
        assert_allclose(found.reuse[~d], (np.abs(weights) > 0).sum(0))
        assert (found.dropped.index == frame.index[d][np.isnan(weights[:, 0])]).all()
        if "caliper" in options:
            assert found.pairs.distance.max() <= options["caliper"] * frame.s.std()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimand": "ate", "neighbors": 3, "bias_adjust": True},
        {"replace": False, "caliper": 0.1},
        {"replace": False, "neighbors": 2},
        {"method": "local_linear", "bootstrap": 20},
    ],
    ids=str,
)
def test_with_ties_row_order_and_units_do_not_matter(data, options):
    data[["x1", "x2", "z"]] = data[["x1", "x2", "z"]].round()
    moved = data.sample(frac=1, random_state=0).assign(
        x1=lambda f: 1e4 * f.x1 + 7, y=lambda f: 100 * f.y + 1e6
    )
    first, second = (hj.match(FORMULA, "y", frame, **options) for frame in (data, moved))
    assert_allclose([second.estimate, second.se], [100 * first.estimate, 100 * first.se], rtol=1e-7)
    assert_allclose(second.weights.sort_index(), first.weights, atol=1e-9)
    if "bias_adjust" not in options:
        means = [
            np.average(part.y, weights=first.weights[part.index])
            for _, part in data.groupby("treat")
        ]
        assert first.estimate == pytest.approx(means[1] - means[0])


def test_log_odds_matching_ignores_the_intercept_and_probability_matching_does_not(data):
    plain = hj.match(FORMULA, "y", data)
    assert hj.match(
        FORMULA, "y", data.assign(s=plain.score - 3), score="s"
    ).estimate == pytest.approx(plain.estimate, rel=1e-12)
    assert hj.match(FORMULA, "y", data, sampling="choice_based").se == plain.se
    on_probability = {
        hj.match(FORMULA, "y", data, scale="probability", population_share=p).estimate
        for p in (0.001, 0.999)
    }
    assert len(on_probability) == 2


def test_the_population_ate_weights_the_groups_by_the_share(data):
    att, atc = (
        hj.match(FORMULA, "y", data, estimand=e, sampling="choice_based") for e in ("att", "atc")
    )
    ate = hj.match(FORMULA, "y", data, estimand="ate", population_share=0.1)
    assert ate.estimate == pytest.approx(0.1 * att.estimate + 0.9 * atc.estimate)
    assert_allclose(att.sensitivity([0.1]).iloc[0, :2], [ate.estimate, ate.se])


def test_differences_trimming_and_the_summary(data):
    found = hj.match(FORMULA, "y", data, baseline="x2", trim="common", caliper=0.01)
    direct = hj.match(FORMULA, "I(y - x2)", data, trim="common", caliper=0.01)
    assert found.estimate == pytest.approx(direct.estimate)
    beyond = data.index[found.score > found.score[data.treat == 0].max()]
    assert list(found.dropped.index[found.dropped == "trimmed"]) == list(beyond)
    for words in (
        "ATT",
        "Replacement",
        "averaged",
        "0.01 sd",
        f"{len(beyond)} trimmed",
        "Abadie-Imbens 2016",
    ):
        assert words in found.summary()
    trimmed = hj.match(FORMULA, "y", data, trim=0.1)
    assert trimmed.score[(data.treat == 1) & (trimmed.weights > 0)].abs().max() < np.log(9)
    for figure in (found.plot_overlap(), found.plot_balance(), found.plot_sensitivity([0.2, 0.8])):
        assert figure.axes[0].has_data()


BAD = {
    "no overlap: all": ({"score": "treat"}, None),
    "no treated unit has a match": ({"caliper": 1e-9}, None),
    "Separation: x1": ({}, lambda f: f.assign(x1=f.treat + f.z / 100)),
    "No row is selected": ({}, lambda f: f[f.treat == 0]),
    "only 900 controls": ({"neighbors": 901}, None),
    "population_share must be": ({"population_share": 1.2}, None),
    "population ATE depends": ({"estimand": "ate", "sampling": "choice_based"}, None),
    "a probability depends": ({"trim": 0.1, "sampling": "choice_based"}, None),
    "bootstrap is not valid": ({"bootstrap": 100}, None),
    "caliper does not apply": ({"method": "kernel", "caliper": 0.1}, None),
    "'y' must be numeric": ({}, lambda f: f.assign(y=f.region)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(data, message):
    options, change = BAD[message]
    with pytest.raises(hj.DataError, match=message):
        hj.match(FORMULA, "y", change(data) if change else data, **options)


def test_propensity_in_a_choice_based_sample(data):
    share, plain = 0.101835, hj.propensity(FORMULA, data)
    shifted = hj.propensity(FORMULA, data, population_share=share)
    assert_allclose(
        plain.params - shifted.params, [np.log(300 / 900 * (1 - share) / share), 0, 0, 0]
    )
    assert np.average(shifted.predict("selection_probability"), weights=data.w) == pytest.approx(
        share, abs=0.002
    )
    for link, options in (("logit", {"correction": "weights"}), ("probit", {})):
        found = hj.propensity(FORMULA, data, link=link, population_share=share, **options)
        weighted = hj.propensity(FORMULA, data, link=link, weights="w")
        assert_allclose([found.params, found.se], [weighted.params, weighted.se], rtol=1e-5)
    found, weighted = (
        hj.fit(FORMULA, "y ~ x1", data, **o)
        for o in ({"population_share": share}, {"weights": "w"})
    )
    assert_allclose([found.params, found.se], [weighted.params, weighted.se], rtol=1e-4)
    with pytest.raises(hj.DataError, match="only up to scale"):
        hj.propensity(FORMULA, data, sampling="choice_based").predict("selection_probability")
    with pytest.raises(hj.DataError, match="intercept of a logit"):
        hj.propensity(FORMULA, data, link="probit", population_share=share, correction="intercept")


ESTIMATORS = {
    "nearest": {"method": "match"},
    "greedy": {"method": "match", "replace": False, "bias_adjust": True},
    "ate": {
        "method": "match",
        "estimand": "ate",
        "neighbors": 4,
        "population_share": 0.2,
        "bias_adjust": True,
    },
    "series": {"method": "semiparametric"},
    "pairwise": {"method": "semiparametric", "control": "pairwise"},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    config = {
        "replications": 1000,
        "design": {"function": "treatment", "n": 2000, "population_share": 0.2},
        "grid": {"sample_share": [0.3]},
        "estimators": [{"name": name, **settings} for name, settings in ESTIMATORS.items()],
    }
    return run(config, tmp_path_factory.mktemp("study"))


def test_intervals_cover_in_choice_based_samples(study):
    summary = study.summary().dropna(subset="coverage")
    assert len(summary) == 7
    assert summary.coverage.between(0.93, 0.97).all(), summary[["estimator", "coverage"]]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_study_computes_what_a_frame_does(study, name):
    frame = study.dataset(0, 3)
    method, *_ = ESTIMATORS[name].values()
    settings = dict(list(ESTIMATORS[name].items())[1:])
    assert frame.d.sum() == 600
    if method == "match":
        found = hj.match(
            "d ~ x1 + x2 + z1",
            "y",
            frame,
            **settings | {"bias_adjust": ["x1", "x2"] * settings.get("bias_adjust", 0)},
        )
    else:
        found = hj.fit("d ~ x1 + x2 + z1", "y ~ x1 + x2", frame, method=method, **settings)
        assert "intercept is not identified" in found.summary()
    stored = study.replications.query("replication == 3 and estimator == @name").dropna(
        subset="estimate"
    )
    assert_allclose(
        found.tidy().query("equation != 'selection'")[["estimate", "std_error"]],
        stored[["estimate", "se"]],
        rtol=1e-6,
    )


def test_semiparametric_needs_an_excluded_variable(data):
    with pytest.raises(hj.DataError, match="exclusion"):
        hj.fit("treat ~ x1", "y ~ x1", data, method="semiparametric")
