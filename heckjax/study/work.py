"""One unit of a study's work: draw some replications of a cell, and apply the estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from heckjax import runtime
from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimator
from heckjax.numerics.trees import head
from heckjax.runtime.batches import Batch, Batcher, Capacity
from heckjax.simulation.batching import Arrays, Sharing, fit_batch, guess_sharing
from heckjax.simulation.designs import Design, Draw
from heckjax.simulation.drawing import draw_batch, draw_one, split_values
from heckjax.study.columns import Terms, chunk_table

Tables = dict[str, pa.Table]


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

    def width(self, capacity: Capacity, left: int) -> int:
        return capacity.width(self.shape[0], sum(self.shape[1:]), left)

    def replication(self, number: int) -> Draw:
        """One data set, as a batch of one on the host."""
        batch = Batch(number, 1, self.width(Capacity.here(), 1))
        return head(draw_batch(self.design, self.key, batch)[0], 1)


class Task(NamedTuple):
    cell: int
    replications: range
    estimators: tuple[str, ...]
    left: int = 1
    """How many replications to size its batches for. A cell's tasks agree, and compile once."""


def make_job(design: Design, key: NDArray[np.uint32], terms: Terms | None) -> Job:
    static, traced = split_values(design)
    shapes, _ = jax.eval_shape(partial(draw_one, design.draw, static), traced, key, np.uint32(0))
    (n, kx), kz = shapes.X.shape, shapes.Z.shape[1]
    drawn = head(draw_batch(design, key, Batch(0, 1, Capacity.here().width(n, kx + kz, 1)))[0], 1)
    first = Arrays(*drawn[:4])
    sharing = guess_sharing(first)
    terms = terms or design.terms or _default_terms(first, sharing)
    for equation, k in (("outcome", kx), ("selection", kz)):
        if len(terms[equation]) != k:
            raise DataError(f"terms.{equation} has {len(terms[equation])} names for {k} columns.")
    parts = [*first, *(value for _, value in sorted((drawn.truth or {}).items()))]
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


@dataclass(frozen=True)
class Work:
    """All that a worker needs to do any task of a study."""

    jobs: Sequence[Job]
    estimators: Mapping[str, Estimator]
    level: float
    dtype: str
    _batchers: dict[Any, Batcher] = field(default_factory=dict)

    def do(self, task: Task) -> Tables:
        """A table for each estimator. The data never leave the device."""
        job = self.jobs[task.cell]

        def draw_and_fit(batch: Batch) -> Any:
            drawn, keys = draw_batch(job.design, job.key, batch)
            fit = partial(
                fit_batch, keys=keys, arrays=Arrays(*drawn[:4]), sharing=job.sharing, batch=batch
            )
            return drawn.truth or {}, {name: fit(self.estimators[name]) for name in task.estimators}

        with runtime.precision(self.dtype):
            batcher = self._batchers.setdefault(
                (job.shape, task.estimators, task.left),
                Batcher(job.width(_one_device(), task.left)),
            )
            truth, found = batcher.map(draw_and_fit, task.replications)
        return {
            name: chunk_table(found[name], truth, task.replications, job.terms, self.level)
            for name in task.estimators
        }


def _one_device() -> Capacity:
    return Capacity.here()._replace(slots=1)
