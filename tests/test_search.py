"""The global search for each kind of family, beside the dense searches in benchmarks/judges."""

import numpy as np
import pandas as pd
import pytest
from global_search import fit_all
from hard_samples import hard_samples
from judges import judge
from numpy.testing import assert_allclose, assert_array_equal

import heckjax as hj


@pytest.mark.parametrize(
    ("model", "kind", "count"),
    [("switching", "skewed", 8), ("heckprobit", "no_exclusion", 20), ("varying", "skewed", 5)],
)
def test_the_highest_maximum_is_found(model, kind, count):
    data = hard_samples(model, kind, count)
    interior, boundary, *_ = judge(model, *data)
    loglik, status = fit_all(model, data)
    exists = np.isfinite(interior)
    expected = np.select(
        [~exists, boundary > interior], ["boundary", "boundary_higher"], "converged"
    )
    assert len(set(expected)) > 1
    assert_array_equal(status, expected)
    assert_allclose(loglik[exists], interior[exists], rtol=0, atol=1e-5)


def test_a_switching_profile_frees_the_other_rho():
    X, Z, D, y = (array[0] for array in hard_samples("switching", "small", 1))
    frame = pd.DataFrame({"x": X[:, 1], "z": Z[:, 2], "d": D, "y": y})
    fit = hj.fit("d ~ x + z", "y ~ x", frame, model="switching")
    assert abs(fit.params["error", "rho1"]) > 0.3
    assert_allclose(fit.profile([fit.params["error", "rho0"]]).loglik, fit.loglik, atol=1e-6)


def test_a_profile_that_is_level_throughout_is_not_a_boundary():
    """With one dummy in both equations, any rho fits the four cells equally well."""
    rng = np.random.default_rng(0)
    dummy, (u, v) = rng.integers(0, 2, (20, 200)), rng.normal(size=(2, 20, 200))
    X = np.stack([np.ones_like(u), dummy], 2)
    fits = hj.fit_many(X, X, 0.3 + 0.6 * dummy + u > 0, 0.5 * u + v > 0, model="heckprobit")
    assert set(fits.status) == {"not_identified"}
