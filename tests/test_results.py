import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import heckjax as hj

GREENE = "lfp ~ age + I(age**2) + faminc + kids + educ", "wage ~ exper + I(exper**2) + educ + city"


def test_intervals_respect_bounds(mroz):
    fit = hj.fit(*GREENE, mroz)
    tidy = fit.tidy(level=0.9).set_index(["equation", "term"])
    rho, sigma, educ = (
        tidy.loc[key] for key in [("error", "rho"), ("error", "sigma"), ("outcome", "educ")]
    )
    z = np.array([-1.6448536, 1.6448536])
    ends = ["conf_low", "conf_high"]
    assert_allclose(
        rho[ends], np.tanh(np.arctanh(rho.estimate) + z * rho.std_error / (1 - rho.estimate**2))
    )
    assert_allclose(sigma[ends], sigma.estimate * np.exp(z * sigma.std_error / sigma.estimate))
    assert_allclose(educ[ends], educ.estimate + z * educ.std_error)
    with pytest.raises(ValueError, match="level"):
        fit.tidy(95)


def test_profile_passes_through_the_maxima_and_the_separate_fits(mroz):
    fit = hj.fit(*GREENE, mroz)
    at = fit.profile([*fit.maxima.rho, 0])
    assert_allclose(at.loglik, [*fit.maxima.loglik, -1581.46165705851], atol=1e-6)
    assert at["outcome:educ"][0] == pytest.approx(fit.params["outcome", "educ"])
    whole = fit.profile()
    assert whole.rho.is_monotonic_increasing
    assert fit.loglik - 0.1 < whole.loglik.max(skipna=False) <= fit.loglik
    with pytest.raises(ValueError, match="strictly between"):
        fit.profile([1])


def test_predict_on_new_data_uses_what_the_fit_learned(frame):
    frame["g"] = np.resize(["a", "b", "c"], len(frame))
    fit = pickle.loads(pickle.dumps(hj.fit("d ~ x1 + z1", "y ~ scale(x1) + g", frame)))
    new = frame.iloc[[5, 2]]
    expected = fit.predict("conditional_selected").iloc[[5, 2]]
    pd.testing.assert_series_equal(fit.predict("conditional_selected", new), expected)
    assert_allclose(fit.predict("conditional_selected", pl.from_pandas(new)), expected)
    assert fit.predict(
        "unconditional", {"x1": [0, np.nan, 0], "g": ["a", "a", None]}
    ).isna().tolist() == [False, True, True]
    assert fit.predict("unconditional", new[:0]).empty
    with pytest.raises(hj.DataError, match=r"g has categories .* 'z'"):
        fit.predict("unconditional", new.assign(g="z"))
    with pytest.raises(ValueError, match="Did you mean 'unconditional'"):
        fit.predict("uncondtional")


def test_predict_refuses_a_term_that_depends_on_other_rows(frame):
    fit = hj.fit("d ~ x1 + z1", "y ~ I(x1 - x1.mean())", frame)
    with pytest.raises(hj.DataError, match="depends on which rows"):
        fit.predict("unconditional")


def test_a_category_seen_only_among_the_unselected_predicts_nan(frame):
    frame["job"] = np.where(frame.d == 1, np.resize(["a", "b"], len(frame)), "none")
    predicted = hj.fit("d ~ x1 + z1", "y ~ job", frame).predict("unconditional")
    assert (predicted.isna() == (frame.d == 0)).all()


def test_notes(frame):
    assert "no exclusion restriction" in hj.fit("d ~ x1 + x1^2", "y ~ x1 + x2", frame).summary()
    assert "exclusion" not in hj.fit("d ~ x1 + z1", "y ~ x1", frame).summary()


def test_weights_scale_and_repeat(frame):
    frame["f"] = np.resize([1, 2, 3, 0], len(frame))
    formulas = "d ~ x1 + z1", "y ~ x1"
    for options in (
        {"vcov": "oim"},
        {"vcov": "opg"},
        {"vcov": "robust"},
        {"method": "twostep"},
        {"method": "ols"},
    ):
        weighted = hj.fit(*formulas, frame, freq_weights="f", **options)
        repeated = hj.fit(*formulas, frame.loc[frame.index.repeat(frame.f)], **options)
        assert weighted.nobs == repeated.nobs
        assert_allclose([weighted.params, weighted.se], [repeated.params, repeated.se], rtol=1e-6)
        assert_allclose(weighted.loglik, repeated.loglik)
    small, large = (
        hj.fit(*formulas, frame.assign(w=frame.f * k), weights="w") for k in (1e-6, 1e6)
    )
    assert_allclose([small.params, small.se], [large.params, large.se], rtol=1e-6)


def test_a_spline_has_effects_up_to_its_ends(frame):
    spline, cubic = (
        hj.fit("d ~ x1 + z1", f"y ~ {terms}", frame).marginal_effects("unconditional")
        for terms in ("bs(x1, df=3)", "x1 + x1^2 + x1^3")
    )
    columns = ["estimate", "std_error"]
    assert_allclose(spline[columns], cubic[columns], rtol=1e-5)


def test_a_constant_term_is_named(frame):
    with pytest.raises(hj.DataError, match=r"I\(1\) must give one value for each row"):
        hj.fit("d ~ x1 + z1", "y ~ I(1) + x1", frame)
