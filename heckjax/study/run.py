"""`run_study`: compute what a folder lacks, then write its tables and report."""

import warnings
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise, zip_longest
from os import PathLike
from threading import Lock
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from heckjax import runtime
from heckjax.errors import DataError, StudyWarning, did_you_mean, require
from heckjax.estimation.problem import Plan
from heckjax.models.likelihood import Data
from heckjax.numerics.trees import head
from heckjax.runtime import KEY_IMPL
from heckjax.simulation.drawing import cell_key, draw_batch
from heckjax.study.columns import labels
from heckjax.study.config import Cell, Config, read_config
from heckjax.study.executors import Tables, Work, run_here, run_on_dask
from heckjax.study.functions import UserEstimator, check_design, explaining_traces
from heckjax.study.manifest import check_extends, make_manifest
from heckjax.study.store import Store
from heckjax.study.study import Study
from heckjax.study.work import Job, Task, make_job

_BATCHES_IN_A_CHUNK = 32


def run_study(
    config: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str],
    *,
    replications: int | None = None,
    scheduler: Any = None,
    over: str = "all",
    progress: bool = True,
    report: bool = True,
) -> Study:
    """Run a Monte Carlo study into the folder `out`, resuming if it holds part of it.

    Args:
        config: A TOML file, or a mapping with the same keys; see docs/studies.md.
        out: The study's folder.
        replications: Overrides the config's count.
        scheduler: A Dask `Client`, or a scheduler's address. By default, local cores or GPUs.
        over: Whether the tables are over "all" fits with an estimate, or "converged" ones.
        progress: Whether to show a progress bar.
        report: Whether to write report.html, beside summary.csv and summary.tex.
    """
    Study.check_over(over)
    if scheduler is not None:
        require("distributed", "dask")
    checked, store = read_config(config, replications=replications), Store(out)
    given = checked.given
    store.manifest()  # refuse a foreign folder before compiling anything

    def job_for(cell: Cell) -> Job:
        return make_job(cell.design, cell_key(given["seed"], cell.design.values), given["terms"])

    estimators = {name: method.estimator for name, method in checked.methods.items()}
    with explaining_traces():
        jobs = list(runtime.in_parallel(job_for, checked.cells, given["dtype"]))
        work = Work(jobs, estimators, given["level"], given["dtype"])
        _try_users_code(work)
    if given["show"]:
        _check_shown(work, given["show"])

    with store.locked():
        old = store.manifest()
        manifest = make_manifest(checked, jobs, old)
        check_extends(store, old, manifest, work)
        store.save_manifest(manifest)
        # Taking the cells in turn lets different shapes compile at the same time.
        by_cell = [_tasks(store, checked, i, job) for i, job in enumerate(jobs)]
        tasks = list(filter(None, chain.from_iterable(zip_longest(*by_cell))))
        total = given["replications"] * len(jobs) * len(estimators)
        done = total - sum(len(task.replications) * len(task.estimators) for task in tasks)
        counting = Lock()
        with tqdm(
            total=total, initial=done, unit=" fits", unit_scale=True, disable=not progress
        ) as bar:

            def save(task: Task, tables: Tables) -> None:
                for name, table in tables.items():
                    store.save_chunk(checked.cells[task.cell].id, name, table)
                with counting:
                    bar.update(len(task.replications) * len(tables))

            if scheduler is None:
                run_here(work, tasks, save)
            else:
                run_on_dask(work, tasks, save, scheduler)
        study = Study(store, manifest, checked.cells[0].design.draw)
        study.write(over, report)
    return study


def _tasks(store: Store, config: Config, position: int, job: Job) -> Iterator[Task]:
    """What a cell lacks, in chunks of about a second. Estimators share a chunk's draws."""
    total = config.given["replications"]
    gaps = {name: store.missing(config.cells[position].id, name, total) for name in config.methods}
    cost = max(getattr(method.estimator, "cost", 1) for method in config.methods.values())
    lanes_each = -(-4 * len(runtime.lanes()) // len(config.cells))
    usual = min(_BATCHES_IN_A_CHUNK * job.batch // cost, -(-total // lanes_each))
    size = config.given["chunk"] or max(usual, 1 if runtime.on_cpu() else job.batch)
    ends = {end for ranges in gaps.values() for gap in ranges for end in (gap.start, gap.stop)}
    for start, stop in pairwise(sorted(ends)):
        lacking = tuple(name for name in gaps if any(start in gap for gap in gaps[name]))
        for first in range(start, stop, size) if lacking else ():
            yield Task(position, range(first, min(first + size, stop)), lacking)


def _try_users_code(work: Work) -> None:
    """So that a mistake in it costs no work."""
    job = work.jobs[0]
    if job.design.terms is None:
        with runtime.precision(work.dtype):
            check_design(job.design, job.key)
            first, second = (draw_batch(job.design, job.key, r, job.batch, 1)[0] for r in (0, 1))
        pairs = zip(head(first[:4], 1), head(second[:4], 1), strict=True)
        if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
            message = "The design draws the same data in each replication. Does it use its key?"
            warnings.warn(message, StudyWarning, stacklevel=3)
    if users := tuple(name for name, e in work.estimators.items() if isinstance(e, UserEstimator)):
        work.do(Task(0, range(1), users))


def _check_shown(work: Work, show: list[str]) -> None:
    known = {f"{e}:{term}" for job in work.jobs for e, terms in job.terms.items() for term in terms}
    n, kx, kz = work.jobs[0].shape
    for estimator in work.estimators.values():
        if set(show) <= known:
            return

        def shapes(X: Any, Z: Any, y: Any, estimator: Any = estimator) -> Any:
            found = estimator(jax.random.key(0, impl=KEY_IMPL), Data.of(X, Z, y, y), Plan())
            return jax.tree.map(lambda value: value[None], found.params)

        with runtime.precision(work.dtype):
            arrays = (
                jax.ShapeDtypeStruct(s, np.dtype(work.dtype)) for s in ((n, kx), (n, kz), (n,))
            )
            known |= {
                label for _, _, label in labels(jax.eval_shape(shapes, *arrays), work.jobs[0].terms)
            }
    for label in set(show) - known:
        raise DataError(
            f"show names {label!r}, which no estimator gives.{did_you_mean(label, known)}"
        )
