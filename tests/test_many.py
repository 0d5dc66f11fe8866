import jax
import numpy as np
import pytest
from judges import judge
from numpy.testing import assert_allclose, assert_array_equal

import heckjax as hj
from heckjax.estimation.estimators import ML
from heckjax.simulation import batching

FORMULAS = "d ~ x1 + x2 + z1", "y ~ x1 + x2"
HARD = {"n": 100, "beta": [1, 1], "gamma": [0.2, 0.8]}


def as_row(series):
    parts = [series[equation] for equation in ("outcome", "selection")]
    return np.r_[*parts, series["error", "sigma"], series["error", "rho"]]


@pytest.mark.parametrize("options", [{}, {"search": "local"}, {"method": "twostep"}], ids=str)
def test_fit_many_equals_fit(options):
    data = hj.simulate(1000, 3, seed=2)
    fits = hj.fit_many(*data, **options)
    for i in range(3):
        fit = hj.fit(*FORMULAS, data.frame(i), **options)
        assert_allclose(fits.params[i], as_row(fit.params), rtol=1e-7)
        assert_allclose(fits.se[i], as_row(fit.se), rtol=1e-5)
        assert_allclose(fits.loglik[i], fit.loglik, rtol=1e-12)


@pytest.mark.parametrize("method", ["ml", "twostep"])
def test_estimates_are_unbiased_and_intervals_cover(method):
    data = hj.simulate(1000, 3000, seed=3)
    fits = hj.fit_many(*data, method=method)
    errors = fits.params - data.truth
    assert set(fits.status) == {"converged"}
    assert (np.abs(errors.mean(0)) < 0.2 * errors.std(0)).all()
    coverage = (np.abs(errors) < 1.96 * fits.se).mean(0)[: 8 if method == "ml" else 7]
    assert ((coverage > 0.93) & (coverage < 0.97)).all()


def test_baselines():
    data = hj.simulate(1000, 3, seed=2)
    probit, ols = (hj.fit_many(*data, method=method) for method in ("probit", "ols"))
    assert_allclose(
        probit.params[:, 3:7], hj.fit_many(*data, method="twostep").params[:, 3:7], rtol=1e-7
    )
    assert_allclose(
        ols.params[0, :3], np.linalg.lstsq(data.X[0][data.D[0]], data.y[0][data.D[0]])[0]
    )
    assert np.isnan(np.c_[probit.params[:, :3], ols.params[:, 3:7]]).all()


def test_global_search_agrees_with_a_dense_profile():
    data = hj.simulate(datasets=250, rho=0.7, errors="t", df=3, seed=4, **HARD)
    interior, boundary, *_ = judge("heckman", *data)
    fits = hj.fit_many(*data)
    expected = np.select(
        [np.isinf(interior), boundary > interior], ["boundary", "boundary_higher"], "converged"
    )
    assert_array_equal(fits.status, expected)
    assert len(set(expected)) == 3
    assert_allclose(fits.loglik, np.where(np.isinf(interior), boundary, interior), atol=1e-3)
    assert (np.isnan(fits.se).all(1) == (fits.status == "boundary")).all()


def test_a_bad_data_set_gets_a_status_and_harms_no_other():
    X, Z, D, y = data = hj.simulate(datasets=10, seed=5, **HARD)
    clean = hj.fit_many(*data)
    D[0], y[0] = True, X[0, :, 1] ** 2
    D[1] = False
    y[2, D[2].argmax()] = np.nan
    Z[3, 0, 1] = X[3, 0, 1] = np.inf
    X[4, :, 1] = Z[4, :, 1] = 2
    y[5] = 1
    D[6], y[6] = Z[6, :, 1] > 0, np.arange(100) % 7
    X[7][~D[7]] = np.nan
    X[8, :, 1] *= 2  # no longer a column of Z, unlike in the others
    fits = hj.fit_many(X, Z, D, y)
    assert fits.status[:7].tolist() == [
        "all_selected", "none_selected", "invalid_data", "invalid_data", "rank_deficient",
        "perfect_fit", "separation",
    ]  # fmt: skip
    assert np.isnan(np.c_[fits.params, fits.se, fits.loglik][:7]).all()
    assert_array_equal(fits.params[[7, 9]], clean.params[[7, 9]])
    assert_allclose(fits.params[8] * [1, 2, 1, 1, 1, 1], clean.params[8], rtol=1e-6)
    D = D.astype(float)
    D[7, 0], D[8, 0] = 2, np.nan
    coded = hj.fit_many(X[7:], Z[7:], D[7:], y[7:])
    assert coded.status[:2].tolist() == ["invalid_data"] * 2
    assert_allclose(coded.params[2], clean.params[9], rtol=1e-12)


def test_results_do_not_depend_on_the_batch_and_it_compiles_once(monkeypatch):
    data = hj.simulate(datasets=700, regressors="fixed", **HARD)
    whole = hj.fit_many(*data)
    monkeypatch.setattr(batching, "plan_for", None)  # tracing again would call it
    part = hj.fit_many(data.X[0], data.Z[0], data.D[250:260], data.y[250:260])
    assert_array_equal(part.params, whole.params[250:260])


def test_wrong_shapes_are_named():
    X, Z, D, y = hj.simulate(datasets=2, **HARD)
    with pytest.raises(hj.DataError, match="leading axis"):
        hj.fit_many(X[0], Z[0], D[0], y[0])
    with pytest.raises(hj.DataError, match="Z must have shape"):
        hj.fit_many(X, Z[:, 1:], D, y)
    with pytest.raises(hj.DataError, match="y must hold real numbers"):
        hj.fit_many(X, Z, D, y.astype(str))
    with pytest.raises(ValueError, match="dtype"):
        hj.fit_many(X, Z, D, y, dtype="float16")


def test_float32_is_close_to_float64():
    data = hj.simulate(1000, 200, seed=6)
    double, single = hj.fit_many(*data), hj.fit_many(*data, dtype="float32")
    assert single.params.dtype == np.float32
    assert_array_equal(single.status, double.status)
    assert (np.abs(single.params - double.params) < 1e-3 * double.se).all()
    assert_allclose(single.se, double.se, rtol=1e-3)


def accelerator_program(data):
    batch = batching.Arrays(*data)
    arguments = (
        np.zeros((len(data.D), 2), "uint32"),
        batch,
        batching.guess_sharing(batch),
        np.int32(len(data.D)),
    )
    return jax.jit(lambda *a: batching.estimate_batch(ML(), True, *a)[0].params), arguments


@pytest.mark.parametrize(("platform", "n"), [("tpu", 1000), ("cuda", 20_000)])
def test_float32_lowers_for_accelerators(platform, n):
    program, arguments = accelerator_program(hj.simulate(n, 4, dtype="float32"))
    text = jax.export.export(program, platforms=[platform])(*arguments).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "f64" not in text
    assert "custom_call" not in text
