"""Trying a user's design, estimators and names before a study, so that a mistake costs no work."""

from typing import Any

import jax
import numpy as np

from heckjax import runtime
from heckjax.errors import DataError, did_you_mean
from heckjax.models.likelihood import Data
from heckjax.runtime import KEY_IMPL, Plan
from heckjax.study.columns import labels
from heckjax.study.functions import UserEstimator, check_design, explaining_traces
from heckjax.study.work import Job, Task, Work


def rehearse(work: Work, show: list[str] | None) -> str | None:
    """Raise what the study would raise. Returns a warning, if there is cause for one."""
    job = work.jobs[0]
    with explaining_traces(), runtime.precision(work.dtype):
        repeats = job.design.terms is None and _repeats_itself(job)
        users = tuple(name for name, e in work.estimators.items() if isinstance(e, UserEstimator))
        if users:
            work.do(Task(0, range(1), users))
    if show:
        _check_shown(work, show)
    doubt = "The design draws the same data in each replication. Does it use its key?"
    return doubt if repeats else None


def _repeats_itself(job: Job) -> bool:
    check_design(job.design, job.key)
    pairs = zip(job.replication(0)[:4], job.replication(1)[:4], strict=True)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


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
