"""One unit of a study's work: draw some replications of a cell, and apply the estimators."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimate, Estimator, Named, critical_value
from heckjax.estimation.status import status_names
from heckjax.numerics.trees import head, joined
from heckjax.simulation.batching import Arrays, Sharing, batch_size, fit_batch, guess_sharing
from heckjax.simulation.designs import Design
from heckjax.simulation.drawing import draw_batch, draw_one, split_values

FIELDS = ("estimate", "se", "lower", "upper", "truth")
_EFFECTS = ("att", "atc", "ate")
Terms = Mapping[str, Sequence[str]]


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
    return {name: _table(found[name], truth, replications, job.terms, level) for name in found}


def labels(named: Named, terms: Terms) -> Iterator[tuple[str, int, str]]:
    """Each parameter's entry in `named`, its column there, and its label "equation:term"."""
    order = ["outcome", "outcome0", "outcome1", "selection", "sigma", "rho", "lambda"]
    for name in sorted(named, key=lambda name: order.index(name) if name in order else len(order)):
        shape = named[name].shape[1:]
        if not shape:
            yield name, 0, f"{'effect' if name in _EFFECTS else 'error'}:{name}"
            continue
        names = terms.get(name.rstrip("01"), range(shape[0]))
        if shape != (len(names),):
            raise DataError(f"An estimate of {name!r} has shape {shape}, not ({len(names)},).")
        yield from ((name, j, f"{name}:{term}") for j, term in enumerate(names))


def _table(
    found: Estimate, truth: Named, replications: range, terms: Terms, level: float
) -> pa.Table:
    count, z = len(replications), critical_value(level)
    columns = {
        "replication": np.arange(replications.start, replications.stop),
        "status": pa.array(status_names(found.status)),
    }
    for name, j, label in labels(found.params, terms):
        if name in truth and truth[name].shape != found.params[name].shape:
            raise DataError(f"The truth and the estimate of {name!r} differ in shape.")

        def column(named: Named | None, default: Any = np.nan, name: str = name, j: int = j) -> Any:
            if named is None or name not in named:
                return np.broadcast_to(default, count)
            return np.asarray(named[name], np.float64).reshape(count, -1)[:, j]

        estimate, se, true = column(found.params), column(found.se), column(truth)
        ends = column(found.lower, estimate - z * se), column(found.upper, estimate + z * se)
        values = estimate, se, *ends, true
        columns |= {f"{field}:{label}": v for field, v in zip(FIELDS, values, strict=True)}
        if found.draws and name in truth:
            draws = np.reshape(found.draws[name], (count, -1, found.draws[name].shape[-1]))[:, j]
            ranks = (draws < true[:, None]).sum(1)
            columns[f"diagnostic:rank:{label}"] = np.where(np.isnan(estimate), np.nan, ranks)
    for name, value in (found.diagnostics or {}).items():
        if np.ndim(value) != 1:
            raise DataError(f"The diagnostic {name!r} must be a scalar.")
        columns[f"diagnostic:{name}"] = np.asarray(value, np.float64)
    return pa.table(columns)


def parameters(table: pa.Table) -> list[str]:
    return [
        name.removeprefix("estimate:")
        for name in table.schema.names
        if name.startswith("estimate:")
    ]


def fields(table: pa.Table, label: str) -> list[NDArray[np.float64]]:
    """One parameter's estimate, se, lower, upper and truth."""
    return [table[f"{field}:{label}"].to_numpy() for field in FIELDS]
