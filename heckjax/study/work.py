"""One unit of a study's work: draw some replications of a cell, and apply the estimators."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimator
from heckjax.numerics.trees import head, joined
from heckjax.simulation.batching import Arrays, Sharing, batch_size, fit_batch, guess_sharing
from heckjax.simulation.designs import Design
from heckjax.simulation.drawing import draw_batch, draw_one, split_values
from heckjax.study.columns import Terms, chunk_table


class Job(NamedTuple):
    """All that a worker needs to compute any replications of one cell."""

    design: Design
    key: NDArray[np.uint32]
    shape: tuple[int, int, int]
    """Rows, and the columns of X and of Z."""
    sharing: Sharing
    terms: Terms
    checksum: list[float]
    """Of the first replication. It shows whether a design still draws what it drew before."""

    @property
    def batch(self) -> int:
        return batch_size(self.shape[0], sum(self.shape[1:]))


class Task(NamedTuple):
    cell: int
    replications: range
    estimators: tuple[str, ...]


def make_job(design: Design, key: NDArray[np.uint32], terms: Terms | None) -> Job:
    static, traced = split_values(design)
    shapes, _ = jax.eval_shape(partial(draw_one, design.draw, static), traced, key, np.uint32(0))
    (n, kx), kz = shapes.X.shape, shapes.Z.shape[1]
    size = batch_size(n, kx + kz)
    drawn, _ = draw_batch(design, key, 0, size, 1)
    first = Arrays(*(np.asarray(array[:1]) for array in drawn[:4]))
    sharing = guess_sharing(first)
    terms = terms or design.terms or _default_terms(first, sharing)
    for equation, k in (("outcome", kx), ("selection", kz)):
        if len(terms[equation]) != k:
            raise DataError(f"terms.{equation} has {len(terms[equation])} names for {k} columns.")
    parts = [*first, *(np.asarray(value[:1]) for _, value in sorted((drawn.truth or {}).items()))]
    checksum = [float(np.abs(part[np.isfinite(part)].astype(float)).sum()) for part in parts]
    return Job(design, key, (n, kx, kz), sharing, terms, checksum)


def _default_terms(first: Arrays, sharing: Sharing) -> Terms:
    def names(columns: NDArray[Any], letter: str, known: dict[int, str]) -> list[str]:
        ones = np.flatnonzero((columns == 1).all(0))[:1].tolist()
        known = dict.fromkeys(ones, "Intercept") | known
        numbers = iter(range(1, columns.shape[1] + 1))
        return [known.get(j) or f"{letter}{next(numbers)}" for j in range(columns.shape[1])]

    outcome = names(first.X[0], "x", {})
    shared = dict(zip(sharing.source.tolist(), outcome, strict=True))
    return {"outcome": outcome, "selection": names(first.Z[0], "z", shared)}


def compute(
    job: Job, estimators: Mapping[str, Estimator], replications: range, level: float
) -> dict[str, pa.Table]:
    """A table for each estimator. The data never leave the device."""
    size = job.batch
    truths, parts = [], []
    for first in replications[::size]:
        count = min(size, replications.stop - first)
        drawn, keys = draw_batch(job.design, job.key, first, size, count)
        fit = partial(
            fit_batch, keys=keys, batch=Arrays(*drawn[:4]), sharing=job.sharing, count=count
        )
        truths.append(head(drawn.truth or {}, count))
        parts.append({name: fit(estimator) for name, estimator in estimators.items()})
    truth, found = joined(truths), joined(parts)
    return {name: chunk_table(found[name], truth, replications, job.terms, level) for name in found}
