"""Storing, summarising and reporting a million replications, beside pyarrow alone.

The estimates are made up, in the shape of configs/million.toml. Times are processor seconds on one
core, and the best of a few rounds, in each of which pyarrow and heckjax take turns.
"""

import importlib
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import pin

import heckjax as hj
from heckjax.study.columns import chunk_table
from heckjax.study.store import FORMAT, Store

REPLICATIONS, ROUNDS = 1_000_000, 5
CHUNKS = {"an accelerator's": 131_072, "a CPU's": 8192}
YARDSTICKS = {"no dictionary": {"use_dictionary": False}, "its defaults": {}}
TERMS = {"outcome": ["Intercept", "x1", "x2"], "selection": ["Intercept", "x1", "x2", "z1"]}
TRUTH = {
    "outcome": [1, 1, -0.5], "selection": [0.25, 0.5, -0.5, 1],
    "sigma": 1, "rho": 0.5, "lambda": 0.5,
}  # fmt: skip
SHARES = {
    hj.Status.CONVERGED: 0.997, hj.Status.BOUNDARY_HIGHER: 0.001,
    hj.Status.BOUNDARY: 0.001, hj.Status.NOT_CONVERGED: 0.001,
}  # fmt: skip
MANIFEST = {
    "format": FORMAT,
    "config": {"title": "A million", "replications": REPLICATIONS, "level": 0.95, "show": None},
    "estimators": {"ml": {"method": "ml"}},
    "cells": [{"id": "cell", "label": "all", "varied": {}}],
    "versions": [],
    "random": {},
}


def made_up(count, rng):
    """Estimates and their truth. Failed fits have no estimate, and those on the boundary no SE."""
    status = rng.choice(list(SHARES), count, p=list(SHARES.values())).astype(np.int32)
    truth = {
        name: np.full((count, *np.shape(value)), value, float) for name, value in TRUTH.items()
    }
    params, se = {}, {}
    for name, true in truth.items():
        se[name] = rng.lognormal(-3, 0.1, true.shape)
        params[name] = rng.normal(true, se[name])
        params[name][status >= hj.Status.NOT_CONVERGED] = np.nan
        se[name][status >= hj.Status.BOUNDARY] = np.nan
    lower = {name: params[name] - 1.96 * se[name] for name in truth}
    upper = {name: params[name] + 1.96 * se[name] for name in truth}
    diagnostics = {"loglik": rng.normal(-1200, 30, count)}
    return hj.Estimate(params, se, status, lower, upper, diagnostics), truth


@contextmanager
def clock(seconds, name):
    start = time.process_time()
    yield
    seconds[name] += time.process_time() - start


def yardsticks(table, folder):
    seconds = Counter()
    for name, options in YARDSTICKS.items():
        with clock(seconds, name):
            pq.write_table(table, folder / "yardstick.parquet", **options)
            pq.read_table(folder / "yardstick.parquet", use_threads=False)
        (folder / "yardstick.parquet").unlink()
    return seconds


def study(found, truth, chunk, folder):
    seconds, store = Counter(), Store(folder)
    folder.mkdir()
    store.save_manifest(MANIFEST)
    for first in range(0, REPLICATIONS, chunk):
        rows = slice(first, first + chunk)
        part = jax.tree.map(lambda array, rows=rows: array[rows].copy(), (found, truth))
        with clock(seconds, "tables"):
            table = chunk_table(*part, range(REPLICATIONS)[rows], TERMS, 0.95)
        with clock(seconds, "saving"):
            store.save_chunk("cell", "ml", table)
    with clock(seconds, "summary and report"):
        hj.load_study(folder).write()
    return seconds


def main():
    pin(1)
    rng, once, rounds = np.random.default_rng(0), Counter(), defaultdict(list)
    with clock(once, "imports"):
        importlib.import_module("heckjax.study.report")
    found, truth = made_up(REPLICATIONS, rng)
    random = pa.table({f"c{j}": rng.random(REPLICATIONS) for j in range(36)})
    with tempfile.TemporaryDirectory() as name:
        for _ in range(ROUNDS):
            rounds["pyarrow"].append(yardsticks(random, Path(name)))
            for chunk in CHUNKS.values():
                rounds[chunk].append(study(found, truth, chunk, Path(name) / "study"))
                shutil.rmtree(Path(name) / "study")

    alone = {name: min(each[name] for each in rounds["pyarrow"]) for name in YARDSTICKS}
    for name, seconds in alone.items():
        print(f"pyarrow writes and reads 36 columns, with {name}: {seconds:.2f} s")
    print(f"Importing Matplotlib and Jinja: {once['imports']:.2f} s\n")
    print("| chunk | tables | saving | summary and report | all | x pyarrow | with imports |")
    print("|---|---|---|---|---|---|---|")
    for name, chunk in CHUNKS.items():
        best = min(rounds[chunk], key=Counter.total)
        cells = " | ".join(f"{seconds:.2f}" for seconds in (*best.values(), best.total()))
        ratios = np.array([best.total(), best.total() + once["imports"]]) / min(alone.values())
        print(f"| {chunk:,} ({name}) | {cells} | {ratios[0]:.1f} | {ratios[1]:.1f} |")


if __name__ == "__main__":
    main()
