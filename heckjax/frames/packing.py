"""Designs as the engine's `Data`, padded to one of a few shapes so that fits share programs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heckjax.frames.regressors import Regressors
from heckjax.models.likelihood import Data
from heckjax.numerics.trees import padded
from heckjax.simulation.batching import MOST_SMALL_ROWS

# The engine skips rows of padding, so heights can be far apart. Columns of padding cost in full.
_HEIGHTS = (2048, 8192, MOST_SMALL_ROWS)


def pack(
    regressors: Mapping[str, Regressors],
    columns: Mapping[str, Sequence[NDArray[Any]]],
    masks: Mapping[str, NDArray[np.bool_]],
    d: NDArray[np.bool_],
    y: NDArray[np.float64],
    weights: NDArray[np.float64],
) -> Data:
    """Each equation's `columns` are on the rows of its mask. Shared ones are stored once."""
    distinct: list[tuple[NDArray[Any], Any]] = []
    on_all_rows: dict[str, int] = {}
    picks: dict[str, list[int]] = {name: [] for name in regressors}
    for name, mask in masks.items():
        rows = slice(len(d)) if mask.all() else np.flatnonzero(mask)
        for term, values in zip(regressors[name].terms, columns[name], strict=True):
            place = on_all_rows.get(term)
            if place is None or not np.array_equal(distinct[place][0][rows], values):
                place = len(distinct)
                distinct.append((values, rows))
                if isinstance(rows, slice):
                    on_all_rows[term] = place
            picks[name].append(place)

    # A large model spends more on arithmetic than on compiling, so it keeps its own width.
    height, small = _height_for(len(d)), len(d) <= MOST_SMALL_ROWS and len(distinct) < 64
    width = max(len(distinct) | 7, 15) if small else len(distinct)
    table = np.zeros((width, height))
    for stored, (values, rows) in zip(table, distinct, strict=False):
        stored[rows] = values
    pads = {name: padded(np.array(p), width if small else len(p), -1) for name, p in picks.items()}
    return Data(table.T, pads, *(padded(v, height) for v in (d, y, weights)))  # type: ignore[arg-type]


def _height_for(rows: int) -> int:
    return next((height for height in _HEIGHTS if rows <= height), rounded_up(rows))


def rounded_up(rows: int) -> int:
    """By an eighth at most."""
    unit = 1 << max(rows.bit_length() - 4, 0)
    return -(-rows // unit) * unit
