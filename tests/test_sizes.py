"""Wide designs, designs too large to build, and shapes that share a program."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import heckjax as hj
from heckjax import checks
from heckjax.runtime.programs import _entry


@pytest.fixture(scope="module")
def counties():
    frame = hj.simulate(4000, seed=3).frame()
    return frame.assign(county=np.arange(4000) % 70, id=[f"p{i}" for i in range(4000)])


def test_a_wide_fit_is_a_maximum_of_loglik_and_its_factor_has_effects(counties, x64):
    fit = hj.fit("d ~ x1 + z1 + C(county)", "y ~ x1 + C(county)", counties)
    theta = np.concatenate([fit.theta[name] for name in fit.family.equations])
    arrays = *fit.sample.designs(["outcome", "selection"]).values(), counties.d, counties.y
    arrays = [np.asarray(array) for array in arrays]
    assert fit.loglik == pytest.approx(float(hj.loglik(theta, *arrays)), abs=1e-7)
    assert np.abs(jax.jit(jax.grad(hj.loglik))(theta, *arrays)).max() < 1e-6
    information = -jax.jit(jax.hessian(hj.loglik))(theta, *arrays)
    assert_allclose(np.diag(fit.theta_cov), np.diag(np.linalg.inv(information)), rtol=1e-5)

    kind = "conditional_selected"
    effects = fit.marginal_effects(kind, "county").set_index("contrast")
    first, last = (fit.predict(kind, counties.assign(county=c)).mean() for c in (0, 69))
    assert effects.estimate["69 - 0"] == pytest.approx(last - first, abs=1e-12)
    effects = fit.marginal_effects("unconditional", "county")
    assert_allclose(effects.std_error, fit.se["outcome"].iloc[2:])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("id", "The term id has 4,000 levels"),
        ("x1:C(id)", r"x1:C\(id\) has 4,000 levels"),
        ("C(county):C(x1 // 0.1)", r"C\(county\):.* levels"),
        ("C(x1 // 0.004) + C(x2 // 0.006)", "columns in all"),
        ("bs(x1, df=2000)", r"bs\(x1, df=2000\) has over the 1,000"),
    ],
)
def test_too_many_columns_are_refused_by_name(counties, terms, message):
    with pytest.raises(hj.DataError, match=message):
        hj.fit(f"d ~ z1 + {terms}", "y ~ x1", counties)


def test_an_id_in_a_small_sample_is_named(counties):
    with pytest.raises(hj.DataError, match="The factor 'id' has 300 levels"):
        hj.fit("d ~ z1 + id", "y ~ x1", counties[:300])


def test_a_design_beyond_the_memory_is_refused(counties, monkeypatch):
    monkeypatch.setattr(checks, "_memory", lambda: 1e8)
    with pytest.raises(hj.DataError, match=r"group has 900 levels.* 0.1 GB of memory"):
        hj.fit("d ~ group", "y ~ x1", counties.assign(group=pd.Categorical(counties.index % 900)))


def test_too_many_columns_in_arrays_are_refused():
    with pytest.raises(hj.DataError, match="columns in Z"):
        hj.fit_many(np.ones((9, 1)), np.ones((9, 1001)), np.ones((2, 9)), np.ones((2, 9)))


def test_other_rows_and_regressors_share_a_program(mroz):
    hj.fit("lfp ~ age + kids5", "log(wage) ~ educ", mroz)
    programs = _entry.cache_info().misses
    hj.fit("lfp ~ age + kids5 + educ + C(city)", "log(wage) ~ educ + exper + exper^2", mroz[::3])
    hj.fit("lfp ~ age + kids5 + nwifeinc", "log(wage) ~ educ", pd.concat([mroz] * 2))
    assert _entry.cache_info().misses == programs
