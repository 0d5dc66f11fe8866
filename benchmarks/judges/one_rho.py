"""The judges of Heckman's model and of the probit with selection: a dense profile in one a."""

import numpy as np

from judges.concave import both_ways, line
from judges.heckprobit import HeckprobitLikelihood
from judges.olsen import INFINITY, REACH, OlsenLikelihood
from judges.verdict import highest_of_each

HECKMAN_GRID = np.r_[np.arange(0, 4, 0.02), np.arange(4, REACH, 0.06), REACH : INFINITY + 1]
HECKPROBIT_GRID = np.r_[np.arange(0, 4, 0.02), np.arange(4, 8, 0.05), 8:15]
HECKPROBIT_REACH = 8.0
# A peak counts if the profile falls by this much on both sides of it, which a plateau does not.
LEAST_FALL = 1e-7


def heckman(X, Z, D, y):
    return _search(OlsenLikelihood(X, Z, D, y, [D], D[:, None]), HECKMAN_GRID, REACH)


def heckprobit(X, Z, D, y):
    return _search(HeckprobitLikelihood(X, Z, D, y), HECKPROBIT_GRID, HECKPROBIT_REACH)


def _search(likelihood, distances, reach):
    nodes, everyone = both_ways(distances), np.arange(len(likelihood.start))
    _, value, slope = line(likelihood, everyone, likelihood.start, 0.0, [1.0], distances)
    cells, sets, height, place = _peaks(nodes, value, slope[..., 0])
    stands_out = [
        _falls(top, value[cell::-1, i]) and _falls(top, value[cell + 1 :, i])
        for top, cell, i in zip(height, cells, sets, strict=True)
    ]
    # The grid's two ends join the peaks as candidates.
    sets, height = np.r_[sets, everyone, everyone], np.r_[height, value[0], value[-1]]
    place = np.r_[place, np.repeat(nodes[[0, -1]], len(everyone))]
    far = np.abs(place) > reach
    is_interior = ~far & np.r_[stands_out, np.zeros(2 * len(everyone))].astype(bool)
    return highest_of_each(len(everyone), sets, height, place[:, None], is_interior, far)


def _peaks(nodes, value, slope):
    """The cell, sample, height and place of each peak of the cubics through values and slopes."""
    cells, sets = np.nonzero((slope[:-1] > 0) & (slope[1:] <= 0))
    width, left = np.diff(nodes)[cells], value[cells, sets]
    rise, fall = slope[cells, sets] * width, slope[cells + 1, sets] * width
    gain = value[cells + 1, sets] - left
    f = np.linspace(0, 1, 201)[:, None]
    cubic = left + f * gain + f * (1 - f) * ((rise - gain) * (1 - f) - (fall - gain) * f)
    return cells, sets, cubic.max(0), nodes[cells] + width * f[cubic.argmax(0), 0]


def _falls(top, onward):
    """Whether the profile drops below a peak before it climbs above it."""
    differs = onward[np.abs(onward - top) > LEAST_FALL]
    return len(differs) > 0 and differs[0] < top
