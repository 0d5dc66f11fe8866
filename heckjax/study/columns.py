"""The columns of a stored chunk: from estimates to a table, and back."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimate, Named, critical_value
from heckjax.solvers.status import Status, status_names

FIELDS = ("estimate", "se", "lower", "upper", "truth")
_EFFECTS = ("att", "atc", "ate")
Terms = Mapping[str, Sequence[str]]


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


def chunk_table(
    found: Estimate, truth: Named, replications: range, terms: Terms, level: float
) -> pa.Table:
    """A row for each replication, in the columns of the stored format."""
    count, z = len(replications), critical_value(level)
    columns = {
        "replication": np.arange(replications.start, replications.stop),
        "status": pa.array(status_names(range(len(Status)))).take(np.asarray(found.status)),
    }
    for name, j, label in labels(found.params, terms):
        if name in truth and truth[name].shape != found.params[name].shape:
            raise DataError(f"The truth and the estimate of {name!r} differ in shape.")

        column = partial(_column, name=name, j=j, count=count)
        estimate, se, true = column(found.params), column(found.se), column(truth)
        lower = column(found.lower) if name in (found.lower or {}) else estimate - z * se
        upper = column(found.upper) if name in (found.upper or {}) else estimate + z * se
        values = estimate, se, lower, upper, true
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


def _column(named: Named | None, name: str, j: int, count: int) -> NDArray[np.float64]:
    """Contiguous, so that Arrow takes it without a copy of its own, which is slower."""
    if named is None or name not in named:
        return np.full(count, np.nan)
    return np.ascontiguousarray(np.asarray(named[name]).reshape(count, -1)[:, j], np.float64)


def parameters(table: pa.Table) -> list[str]:
    """The labels, "equation:term", of a chunk's parameters."""
    return [
        name.removeprefix("estimate:")
        for name in table.schema.names
        if name.startswith("estimate:")
    ]


def well_formed(table: pa.Table) -> bool:
    """Whether a chunk has the format's columns. Parquet's checksums do not cover their names."""
    names = [name for name in table.schema.names if not name.startswith("diagnostic:")]
    expected = [f"{field}:{label}" for label in parameters(table) for field in FIELDS]
    return names == ["replication", "status", *expected]


def fields(table: pa.Table, label: str) -> list[NDArray[np.float64]]:
    """One parameter's estimate, se, lower, upper and truth."""
    return [table[f"{field}:{label}"].to_numpy() for field in FIELDS]
