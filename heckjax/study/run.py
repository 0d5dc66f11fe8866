"""`run_study`: compute what a folder lacks, then write its tables and report."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, pairwise, zip_longest
from os import PathLike
from threading import Lock
from typing import Any

from tqdm.auto import tqdm

from heckjax import runtime
from heckjax.errors import StudyWarning
from heckjax.runtime.batches import Capacity
from heckjax.simulation.designs import Design
from heckjax.simulation.drawing import cell_key
from heckjax.study.config import Config, read_config
from heckjax.study.executors import Executor, executor_for
from heckjax.study.functions import explaining_traces
from heckjax.study.manifest import check_extends, make_manifest, versions
from heckjax.study.rehearsal import rehearse
from heckjax.study.store import Store
from heckjax.study.study import Study
from heckjax.study.work import Job, Tables, Task, Work, make_job

# A chunk is about a second's work: this many batches of ML on a core, or fits on an accelerator.
_BATCHES_IN_A_CHUNK, _LOCKSTEP_FITS_IN_A_CHUNK = 64, 1 << 22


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
    checked, store = read_config(config, replications=replications), Store(out)
    store.manifest()  # refuse a foreign folder before compiling anything
    with executor_for(scheduler) as executor:
        work = _prepare(checked, executor)
        with store.locked():
            old = store.manifest()
            manifest = make_manifest(checked, work.jobs, executor.call(versions), old)
            check_extends(store, old, manifest, work, executor)
            store.save_manifest(manifest)
            _compute(store, checked, work, executor, progress)
            study = Study(store, manifest, checked.cells[0].design.draw)
            study.write(over, report)
    return study


def _prepare(config: Config, executor: Executor) -> Work:
    given = config.given
    given["dtype"] = executor.call(runtime.float_type, given["dtype"]).name
    designs = (cell.design for cell in config.cells)
    jobs = executor.map(partial(_job_for, given["seed"], given["terms"]), designs, given["dtype"])
    estimators = {name: method.estimator for name, method in config.methods.items()}
    work = Work(jobs, estimators, given["level"], given["dtype"])
    if doubt := executor.call(rehearse, work, given["show"]):
        warnings.warn(doubt, StudyWarning, stacklevel=3)
    return work


def _job_for(seed: int, terms: Any, design: Design) -> Job:
    with explaining_traces():
        return make_job(design, cell_key(seed, design.values), terms)


def _compute(store: Store, config: Config, work: Work, executor: Executor, progress: bool) -> None:
    capacity = executor.capacity(work.dtype)
    # Taking the cells in turn lets different shapes compile at the same time.
    by_cell = [_tasks(store, config, i, job, capacity) for i, job in enumerate(work.jobs)]
    tasks = list(filter(None, chain.from_iterable(zip_longest(*by_cell))))
    total = config.given["replications"] * len(work.jobs) * len(work.estimators)
    done = total - sum(len(task.replications) * len(task.estimators) for task in tasks)
    counting = Lock()
    with tqdm(
        total=total, initial=done, unit=" fits", unit_scale=True, disable=not progress
    ) as bar:

        def save(task: Task, tables: Tables) -> None:
            for name, table in tables.items():
                store.save_chunk(config.cells[task.cell].id, name, table)
            with counting:
                bar.update(len(task.replications) * len(tables))

        executor.run(work, tasks, save)


def _tasks(
    store: Store, config: Config, position: int, job: Job, capacity: Capacity
) -> Iterator[Task]:
    """What a cell lacks, in chunks. Estimators share a chunk's draws."""
    total = config.given["replications"]
    gaps = {name: store.missing(config.cells[position].id, name, total) for name in config.methods}
    if not (left := max(sum(map(len, ranges)) for ranges in gaps.values())):
        return
    size = min(config.given["chunk"] or chunk_size(config, job, capacity, left), left)
    ends = {end for ranges in gaps.values() for gap in ranges for end in (gap.start, gap.stop)}
    for start, stop in pairwise(sorted(ends)):
        lacking = tuple(name for name in gaps if any(start in gap for gap in gaps[name]))
        for first in range(start, stop, size) if lacking else ():
            yield Task(position, range(first, min(first + size, stop)), lacking, size)


def chunk_size(config: Config, job: Job, capacity: Capacity, left: int) -> int:
    """About a second's work, or less if some core or accelerator would otherwise have none."""
    cost = max(getattr(method.estimator, "cost", 1) for method in config.methods.values())
    if capacity.lockstep:
        own = capacity._replace(slots=-(-capacity.slots // len(config.cells)))
        return min(job.width(own, left), _LOCKSTEP_FITS_IN_A_CHUNK // cost)
    chunks = -(-4 * capacity.slots // len(config.cells))
    return max(min(_BATCHES_IN_A_CHUNK * job.width(capacity, left) // cost, -(-left // chunks)), 1)
