"""What the plots need of one parameter's replications. It stays small however many there are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heckjax.study.measures import Floats, Mask

_MOST_ZIPS = 600
# With this many, each bar of a histogram is within one part in 10,000 of its exact share.
_MOST_ERRORS = 20_000


class Zip(NamedTuple):
    """Intervals less the truth, from the best centred to the worst, and whether each misses."""

    lower: Floats
    upper: Floats
    misses: Mask


class Draws(NamedTuple):
    """For a histogram and a zip plot."""

    errors: Floats
    """Finite estimates less the truth, at evenly spaced ranks."""
    intervals: Zip


NO_INTERVALS = Zip(np.empty(0), np.empty(0), np.empty(0, bool))


def thinned(error: Floats, lower: Floats, upper: Floats) -> Draws:
    """As much as a plot can show of estimates and their intervals, each less the truth."""
    errors = error[np.isfinite(error)]
    errors.sort()
    return Draws(errors[_evenly(len(errors), _MOST_ERRORS)], _ranked(error, lower, upper))


def _ranked(error: Floats, lower: Floats, upper: Floats) -> Zip:
    with np.errstate(all="ignore"):
        distance = np.abs(error) / np.where(error > 0, error - lower, upper - error)
    # A single NaN would keep NumPy from its vectorised sort.
    rows = np.flatnonzero(np.isfinite(distance))
    rows = rows[np.argsort(distance[rows])[_evenly(len(rows), _MOST_ZIPS)]]
    return Zip(lower[rows], upper[rows], distance[rows] > 1)


def _evenly(count: int, most: int) -> NDArray[np.intp]:
    """Positions among `count`: all of them, or `most` that are evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)
