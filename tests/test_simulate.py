import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import heckjax as hj


def test_a_data_set_depends_on_its_seed_design_and_number_alone():
    many = hj.simulate(400, 300, seed=1)
    assert_array_equal(hj.simulate(400, 2, seed=1).y, many.y[:2])
    assert len({y.tobytes() for y in many.y}) == 300
    assert not np.array_equal(hj.simulate(400, seed=2).X[0], many.X[0])
    fixed = hj.simulate(400, 2, regressors="fixed")
    assert_array_equal(fixed.Z[0], fixed.Z[1])
    assert (fixed.D[0] != fixed.D[1]).any()


@pytest.mark.parametrize(
    ("law", "skew", "kurtosis"),
    [
        ({"errors": "normal"}, 0, 0),
        ({"errors": "t", "df": 10}, 0, 1),
        ({"errors": "skewed", "df": 8}, 1, 1.5),
        ({"errors": "contaminated"}, 0, 3 * 5 / 1.4**2 - 3),
    ],
)
def test_error_laws_and_the_share_selected(law, skew, kurtosis):
    data = hj.simulate(400, 1000, share=0.3, exclusion=0.5, correlation=0.4, **law)
    seen = hj.simulate(400, 4000, share=0.99999, sigma=2, rho=0, **law)
    errors = (seen.y - seen.X @ seen.truth[:3])[seen.D]
    assert data.D.mean() == pytest.approx(0.3, abs=0.003)
    assert data.truth[6] == 0.5
    assert_allclose(np.corrcoef(data.Z[..., 1:].reshape(-1, 3).T), 0.4 + 0.6 * np.eye(3), atol=0.01)
    assert_allclose([errors.mean(), errors.std(), stats.skew(errors)], [0, 2, skew], atol=0.06)
    assert stats.kurtosis(errors) == pytest.approx(kurtosis, abs=0.1, rel=0.15)


@pytest.mark.parametrize(
    "design",
    [
        {"rho": 1.5},
        {"sigma": 0},
        {"share": 1},
        {"errors": "cauchy"},
        {"df": 3},
        {"n": 3},
        {"beta": 1},
    ],
    ids=str,
)
def test_an_impossible_value_is_named(design):
    with pytest.raises(hj.DataError, match=next(iter(design))):
        hj.simulate(**design)


def test_too_much_is_refused_at_once():
    with pytest.raises(hj.DataError, match="limit is 16 GB"):
        hj.simulate(1000, 10**7)
