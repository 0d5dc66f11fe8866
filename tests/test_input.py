from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import heckjax as hj

SELECTION, OUTCOME = "d ~ x1 + z1", "y ~ x1 + x2"


def unselected(frame, **values):
    return frame.assign(
        **{
            k: frame[k].astype(type(v) if v != "." else object).where(frame.d == 1, v)
            for k, v in values.items()
        }
    )


SAME = {
    "booleans": lambda f: f.assign(d=f.d == 1),
    "yes and no": lambda f: f.assign(d=np.where(f.d == 1, "Yes", "no ")),
    "a yes/no factor": lambda f: f.assign(
        d=pd.Categorical(np.where(f.d == 1, "yes", "no"), ["yes", "no"])
    ),
    "zeros": lambda f: unselected(f, y=0.0, x2=0.0),
    "infinities": lambda f: unselected(f, y=-np.inf, x2=np.inf),
    "missing": lambda f: unselected(f, x2=np.nan),
    "dots": lambda f: unselected(f, y=".", x2="."),
    "dots among text": lambda f: unselected(f, y=".", x2=".").astype({"y": str, "x2": str}),
    "nullable": lambda f: f.convert_dtypes().astype({"d": "boolean"}),
    "arrow-backed": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "decimals": lambda f: f.assign(x1=f.x1.map(Decimal)),
    "a repeated index": lambda f: f.set_axis([7] * len(f)),
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "polars": pl.from_pandas,
    "lazy polars": lambda f: pl.from_pandas(f).lazy(),
    "arrow": pa.table,
}


@pytest.mark.parametrize("form", SAME)
def test_forms_of_the_same_data_give_the_same_fit(frame, form):
    clean, fit = hj.fit(SELECTION, OUTCOME, frame), hj.fit(SELECTION, OUTCOME, SAME[form](frame))
    pd.testing.assert_frame_equal(fit.tidy(), clean.tidy(), rtol=1e-6)
    assert len(fit.predict("conditional_selected")) == len(frame)


@pytest.mark.parametrize("method", ["ml", "twostep"])
def test_units_do_not_matter(frame, method):
    clean = hj.fit(SELECTION, OUTCOME, frame, method=method).tidy()
    moved = frame.assign(
        x1=frame.x1 * 1e9, z1=frame.z1 + 1e7, x2=frame.x2 * 1e-12, y=(frame.y + 1e6) * 1e-8
    )
    tidy = hj.fit(SELECTION, OUTCOME, moved, method=method).tidy()
    slopes = tidy.term != "Intercept"
    assert_allclose(tidy.statistic[slopes], clean.statistic[slopes], rtol=1e-5)


@pytest.mark.parametrize("square", ["k^2", "k**2", "I(k^2)", "{k^2}", "I(0 + k ^ 2)", "I(`k`^2)"])
def test_a_square_is_a_square(frame, square):
    frame["k"] = (frame.x2 * 20 + 60).astype("int8")
    expected = hj.fit(SELECTION, "y ~ k + k2", frame.assign(k2=frame.k.astype(float) ** 2))
    assert_allclose(hj.fit(SELECTION, f"y ~ k + {square}", frame).params, expected.params)


def test_names_and_expressions(frame):
    clean = hj.fit(SELECTION, OUTCOME, frame)
    odd = frame.rename(columns={"x1": "exp", "x2": "my var", "z1": "z.1"}).assign(
        wage=np.exp(frame.y)
    )
    assert_allclose(
        hj.fit("wage.notna() ~ exp + z.1", "ln(wage) ~ I(exp) + `my var`", odd).params, clean.params
    )
    frame["g"] = pd.array(np.resize([1, 2, None], len(frame)), "Int8")
    assert ("outcome", "C(g)[T.2]") in hj.fit(SELECTION, "y ~ C(g)", frame).params
    assert ("outcome", "x1:x2") in hj.fit(SELECTION, "y ~ (x1 + x2)^2", frame).params


def test_dropped_rows_are_counted_by_reason(frame):
    seen = frame.index[frame.d == 1]
    frame.loc[seen[:3], "z1"] = frame.loc[seen[2:4], "y"] = frame.loc[seen[9], "d"] = np.nan
    fit = hj.fit(SELECTION, OUTCOME, frame)
    assert "1 missing d; 3 missing z1; 1 missing y where the outcome is seen" in fit.summary()
    assert fit.nobs == 395
    assert_allclose(fit.params, hj.fit(SELECTION, OUTCOME, frame.drop([*seen[:4], seen[9]])).params)


def test_collinear_columns_are_dropped_by_name(frame):
    frame = frame.assign(
        both=frame.x1 - 2 * frame.z1, twin=np.where(frame.d == 1, 3 * frame.x1, frame.z1)
    )
    with pytest.warns(hj.CollinearityWarning) as caught:
        fit = hj.fit(SELECTION + " + both", "y ~ x1 + twin + x2", frame)
    assert sorted(str(w.message).split(": ")[1] for w in caught) == ["both.", "twin."]
    assert "collinear where the outcome is seen: twin" in fit.summary()
    clean = hj.fit(SELECTION, OUTCOME, frame)
    pd.testing.assert_frame_equal(fit.tidy(), clean.tidy())
    assert_allclose(fit.predict("conditional_selected"), clean.predict("conditional_selected"))


def rare(frame):
    return (frame.d == 1) & (frame.index < 6)


BAD = {
    "Separation: s predicts": ("d ~ x1 + s", OUTCOME, lambda f: f.assign(s=f.d + f.z1 / 100)),
    "Separation: rare predicts": ("d ~ x1 + z1 + rare", OUTCOME, lambda f: f.assign(rare=rare(f))),
    "combination of x1, s ": ("d ~ x1 + z1 + s", OUTCOME, lambda f: f.assign(s=f.x1 + rare(f))),
    "All rows are selected: 'd'": (SELECTION, OUTCOME, lambda f: f[f.d == 1]),
    "selected.* after dropping .* missing z1": (
        SELECTION,
        OUTCOME,
        lambda f: unselected(f, z1=np.nan),
    ),
    "No row is selected": (SELECTION, OUTCOME, lambda f: f.assign(d=0)),
    "'y' is constant": (SELECTION, OUTCOME, lambda f: f.assign(y=f.d * 3)),
    "give the outcome 'y' exactly": (SELECTION, OUTCOME, lambda f: f.assign(y=f.x1 - f.x2)),
    "'d' must be 0/1.* 3 values: 0, 1, 2": (
        SELECTION,
        OUTCOME,
        lambda f: f.assign(d=f.d + rare(f)),
    ),
    "2 values: 1, 2": (SELECTION, OUTCOME, lambda f: f.assign(d=f.d + 1)),
    "no column 'Z1'. Did you mean 'z1'": ("d ~ Z1", OUTCOME, lambda f: f),
    "2 columns named 'x1'": (SELECTION, OUTCOME, lambda f: pd.concat([f, f.x1], axis=1)),
    "no rows": (SELECTION, OUTCOME, lambda f: f[:0]),
    "No rows are left.* missing z1": (SELECTION, OUTCOME, lambda f: f.assign(z1=np.nan)),
    "3 coefficients and only 2 rows": (
        SELECTION,
        OUTCOME,
        lambda f: f[(f.d == 0) | (f.d.cumsum() < 3)],
    ),
    r"'log\(y\)' is infinite or undefined": (SELECTION, "log(y) ~ x1", lambda f: f),
    r"log\(x2\) is infinite": (SELECTION, "y ~ log(x2)", lambda f: f),
    "'x2' is mostly numbers.*'oops'": (
        SELECTION,
        OUTCOME,
        lambda f: f.assign(x2=f.x2.astype(object).mask(rare(f), "oops")),
    ),
    "'x2' holds dates": (SELECTION, OUTCOME, lambda f: f.assign(x2=pd.Timestamp("2020"))),
    "too large": (SELECTION, OUTCOME, lambda f: f.assign(x2=f.x2 * 1e200)),
    r"C\(id\) has 4,000 levels": (
        "d ~ C(id)",
        OUTCOME,
        lambda f: pd.concat([f] * 10).assign(id=range(4000)),
    ),
    r"write I\(x1\*\*2\)": (SELECTION, "y ~ x1*x1", lambda f: f),
    r"write I\(\(x1-3\)\*\*2\)": (SELECTION, "y ~ (x1 - 3)^2", lambda f: f),
    "Stata's c.x#c.x": (SELECTION, "y ~ c.x1#c.x1", lambda f: f),
    "no function lag": (SELECTION, "y ~ lag(x1)", lambda f: f),
    "needs a left side": ("x1 + z1", OUTCOME, lambda f: f),
    "Cannot read the outcome": (SELECTION, "y ~ (x1", lambda f: f),
    "must be a pandas": (SELECTION, OUTCOME, lambda f: f.to_numpy()),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(frame, message):
    selection, outcome, change = BAD[message]
    with pytest.raises(hj.DataError, match=message):
        hj.fit(selection, outcome, change(frame))


def test_twostep_without_variation_in_the_mills_ratio(frame):
    with pytest.raises(hj.DataError, match="Mills ratio is collinear"):
        hj.fit("d ~ 1", OUTCOME, frame, method="twostep")


@pytest.mark.parametrize(
    "options",
    [
        {"method": "mle"},
        {"model": "tobit"},
        {"search": "all"},
        {"method": "twostep", "search": "local"},
        {"method": "twostep", "vcov": "opg"},
        {"vcov": "heckman"},
        {"vcov": "cluster"},
        {"vcov": "oim", "weights": "w"},
        {"weights": "x1"},
        {"freq_weights": "w"},
    ],
    ids=str,
)
def test_an_option_that_cannot_be_honoured_is_refused(frame, options):
    with pytest.raises(ValueError, match=r"must|apply|negative"):
        hj.fit(SELECTION, OUTCOME, frame.assign(w=0.5), **options)


def test_the_callers_frame_is_untouched_and_not_kept(frame):
    before = frame.copy()
    fit = hj.fit(SELECTION, OUTCOME, frame)
    pd.testing.assert_frame_equal(frame, before)
    predicted = fit.predict("unconditional")
    frame.loc[:, "x1"] = 0.0
    pd.testing.assert_series_equal(fit.predict("unconditional"), predicted)
