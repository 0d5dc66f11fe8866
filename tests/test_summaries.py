"""A study's summary and plots against plain NumPy, on made-up estimates in stored chunks."""

import tracemalloc
from itertools import pairwise

import jax
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import stats

import heckjax as hj
from heckjax.study.columns import chunk_table
from heckjax.study.draws import thinned
from heckjax.study.moments import RunningMoments, moments
from heckjax.study.store import FORMAT, Store

TERMS = {"outcome": ["Intercept", "x1"]}
SHARES = {hj.Status.CONVERGED: 0.8, hj.Status.BOUNDARY: 0.1, hj.Status.NOT_CONVERGED: 0.1}


def made_up(count):
    """Estimates whose truths are constant, varying, unknown, and known only if they converged."""
    rng = np.random.default_rng(count)
    status = rng.choice(list(SHARES), count, p=list(SHARES.values()))
    truth = {
        "outcome": np.tile([1e6, 0.1], (count, 1)),
        "att": rng.normal(size=count),
        "rho": np.where(status == hj.Status.CONVERGED, 0.5, np.nan),
    }
    centres = truth | {"rho": np.full(count, 0.5), "sigma": np.ones(count)}
    se = {name: rng.lognormal(-2, 0.3, centre.shape) for name, centre in centres.items()}
    params = {name: rng.normal(centres[name], se[name]) for name in centres}
    for name in params:
        params[name][status == hj.Status.NOT_CONVERGED] = np.nan
        se[name][status == hj.Status.BOUNDARY] = np.nan
    params["att"][5::50] = np.inf
    lower, upper = {"rho": params["rho"] - 0.1}, {"rho": np.full(count, np.inf)}
    return hj.Estimate(params, se, status, lower, upper), truth


def stored(folder, found, truth, ends=()):
    """A study of one cell, whose chunks also end at `ends`."""
    count, store = len(found.status), Store(folder)
    folder.mkdir(exist_ok=True)
    store.save_manifest(
        {
            "format": FORMAT,
            "config": {"title": "<b>", "replications": count, "level": 0.9, "show": None},
            "estimators": {"ml": {"method": "ml"}},
            "cells": [{"id": "cell", "label": "all", "varied": {}}],
            "versions": [],
            "random": {},
        }
    )
    for first, stop in pairwise([0, *ends, count]):
        part = jax.tree.map(lambda array, a=first, b=stop: array[a:b], (found, truth))
        store.save_chunk("cell", "ml", chunk_table(*part, range(first, stop), TERMS, 0.9))
    return hj.load_study(folder)


def plainly(rows, over):
    """One parameter's measures from its rows of `Study.replications`. NaNs are left out."""
    wanted = {"replications": len(rows), "truth": rows.truth.mean(skipna=False)}
    rows = rows if over == "all" else rows[rows.status == "converged"]
    known = rows.truth.notna().all()
    rows = rows[np.isfinite(rows.estimate)]
    rows = rows.assign(error=rows.estimate - (rows.truth if known else 0))
    error, with_se = rows.error, rows.dropna(subset="se")
    intervals = rows.dropna(subset=["lower", "upper"])
    wanted |= {"n_estimates": len(rows), "n_se": len(with_se), "n_intervals": len(intervals)}
    wanted["mean"] = rows.estimate.mean()
    wanted["power"] = ((intervals.lower > 0) | (intervals.upper < 0)).mean()
    if len(rows) > 1:
        wanted["empirical_se"] = error.std()
        wanted["robust_se"] = stats.iqr(error, scale="normal")
    if len(rows) > 1 and known:
        wanted |= {"bias": error.mean(), "bias_mcse": error.sem(), "median_bias": error.median()}
        wanted["rmse"] = np.sqrt((error**2).mean())
    if len(with_se) > 1:
        wanted["model_se"] = np.sqrt((with_se.se**2).mean())
        wanted["relative_error"] = wanted["model_se"] / with_se.error.std() - 1
    if known:
        covers = intervals.truth.between(intervals.lower, intervals.upper)
        wanted |= {"coverage": covers.mean(), "size": 1 - covers.mean()}
        wanted["coverage_mcse"] = covers.sem(ddof=0)
    return pd.Series(wanted).dropna()


def assert_plain(study, over):
    summary = study.summary(over).set_index(["equation", "term"])
    assert len(summary) == 5
    for label, rows in study.replications.groupby(["equation", "term"]):
        wanted = plainly(rows, over)
        found = summary.loc[label].drop(["cell", "estimator", "over"]).dropna()
        assert {name.removesuffix("_mcse") for name in found.index} <= set(wanted.index), label
        assert found[wanted.index].to_dict() == pytest.approx(wanted.to_dict(), rel=1e-10), label


@pytest.mark.parametrize("over", ["all", "converged"])
@pytest.mark.parametrize(
    ("count", "ends"), [(1, []), (2, [1]), (3, []), (9, range(1, 9)), (1000, [1, 400, 990])]
)
def test_the_measures_are_those_of_a_plain_computation(tmp_path, count, ends, over):
    assert_plain(stored(tmp_path, *made_up(count), ends), over)


@pytest.mark.parametrize("over", ["all", "converged"])
def test_a_study_in_which_every_fit_failed_has_a_summary_and_a_report(tmp_path, over):
    found, truth = made_up(20)
    nothing = jax.tree.map(lambda array: array * np.nan, found.params)
    study = stored(tmp_path, hj.Estimate(nothing, None, np.full(20, hj.Status.SEPARATION)), truth)
    assert_plain(study, over)
    assert "20 separation" in study.to_html(over)


def test_where_the_chunks_end_changes_no_bit(tmp_path):
    found, truth = made_up(1000)
    truth["outcome"][500:] += 1  # constant within a chunk, but not among them
    whole = stored(tmp_path / "whole", found, truth)
    split = stored(tmp_path / "split", found, truth, [3, 500, 777])
    assert whole.summary().equals(split.summary())
    assert_plain(split, "all")


@pytest.mark.parametrize("count", [2, 2**15, 2**16 + 1, 100_000])
def test_running_moments_keep_their_digits_however_the_numbers_come(count):
    values, running = np.random.default_rng(0).normal(1e6, 1, count), RunningMoments()
    for part in np.array_split(values, 7):
        running.add(part)
    assert running.result() == moments(values)
    assert running.result() == pytest.approx((values.mean(), values.std(ddof=1)), rel=1e-11)


def test_statuses_count_all_fits_whatever_the_measures_are_over(tmp_path):
    study = stored(tmp_path, *made_up(300), [100])
    study.summary("converged")
    counts = study.diagnostics.status.astype(str).value_counts()
    assert study.statuses.iloc[0].to_dict() == counts.to_dict()


def test_writing_reads_each_chunk_once(tmp_path, monkeypatch):
    study, opened, read = stored(tmp_path, *made_up(300), [100, 200]), [], pq.ParquetFile
    monkeypatch.setattr(
        pq, "ParquetFile", lambda path, **options: opened.append(path) or read(path, **options)
    )
    study.write()
    assert len(opened) == 3
    report = (tmp_path / "report.html").read_text()
    assert "Zip plot for outcome:x1" in report
    assert "<b>" not in report


@pytest.mark.parametrize("damaged", [b"estimbte:error", b"estimate:errnr", b"estimate:err\xffr"])
def test_a_chunk_with_a_damaged_column_name_is_left_out_whole(tmp_path, damaged):
    study = stored(tmp_path, *made_up(300), [100])
    path = min(tmp_path.rglob("*.parquet"))
    path.write_bytes(path.read_bytes().replace(b"estimate:error", damaged, 1))
    with pytest.warns(hj.StudyWarning, match="damaged"):
        assert (study.summary().replications == 200).all()


def test_a_summarised_study_keeps_no_replications(tmp_path):
    study = stored(tmp_path, *made_up(200_000), [100_000])
    tracemalloc.start()
    study.summary()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 8 * 200_000  # one column


def test_thinning_for_the_plots_keeps_the_distribution_and_the_share_of_misses():
    error = np.random.default_rng(0).normal(size=200_000)
    error[::100] = np.nan
    errors, (lower, upper, misses) = thinned(error, error - 1.5, error + 1.5)
    finite, edges = error[np.isfinite(error)], np.linspace(-3, 3, 41)
    np.testing.assert_allclose(
        np.histogram(errors, edges)[0] / len(errors),
        np.histogram(finite, edges)[0] / len(finite),
        atol=1e-4,
    )
    np.testing.assert_array_equal(misses, (lower > 0) | (upper < 0))
    np.testing.assert_array_equal(misses, np.sort(misses))
    assert misses.mean() == pytest.approx((np.abs(finite) > 1.5).mean(), abs=1 / len(misses))
