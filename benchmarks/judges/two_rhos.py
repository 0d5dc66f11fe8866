"""The maxima of a profile in two a's: a dense grid, then Newton's method from each peak."""

import numpy as np
from scipy.ndimage import maximum_filter

from judges.concave import Newton, both_ways, climb, line, profile
from judges.olsen import INFINITY, REACH, OlsenLikelihood
from judges.verdict import highest_of_each

# Steps of 0.12 near zero widen as the profile smooths out.
GRID = REACH * np.sinh(np.linspace(0, 2.8, 29)) / np.sinh(2.8)
# Enough to give the slopes near a shallow maximum their sign.
GRID_TOLERANCE = 1e-9
# The next two are in the units of `_step_units`.
LONGEST_STEP = 0.2
# On a plateau the slope is zero too. A maximum must curve by this much in every direction.
LEAST_CURVATURE = 1e-6


def switching(X, Z, D, y):
    return two_groups(OlsenLikelihood(X, Z, D, y, [~D, D], np.stack([~D, D], 1)))


def two_groups(likelihood):
    """Judges a likelihood in which each of two groups of rows has an a of its own."""
    sets, a, psi = grid_peaks(likelihood, np.r_[GRID, 13, 16, INFINITY])
    a, value, is_maximum = polish(likelihood, sets, a, psi)
    far = np.abs(a).max(1) > REACH
    a = np.clip(a, -INFINITY, INFINITY)
    return highest_of_each(len(likelihood.start), sets, value, a, is_maximum & ~far, far)


def grid_peaks(likelihood, distances):
    """The sample, a and psi of each promising node of the square grid of `both_ways(distances)`."""
    nodes, count = both_ways(distances), len(likelihood.start)
    spine = line(likelihood, np.arange(count), likelihood.start, 0.0, [0.0, 1.0], distances)
    sets = np.tile(np.arange(count), len(nodes))
    origins = np.outer(np.repeat(nodes, count), [0, 1])
    psi = spine.psi.reshape(len(sets), -1)
    ribs = line(likelihood, sets, psi, origins, [1.0, 0.0], distances, GRID_TOLERANCE)
    a = np.stack(np.broadcast_arrays(nodes[:, None], origins[:, 1]), 2)
    promising = _tops_its_neighbours(ribs.value.reshape(len(nodes), len(nodes), count))
    promising = promising.reshape(ribs.value.shape)
    # A maximum can be too shallow for any node to top its neighbours, but Newton's step finds it.
    for i in np.flatnonzero(np.abs(nodes) < REACH):
        curvature = likelihood.curvature(sets, ribs.psi[i], a[i])[0]
        bends, axes = np.linalg.eigh(curvature)
        concave = bends[:, 0] > LEAST_CURVATURE
        step = np.matvec(axes, np.vecmat(ribs.slope[i], axes) / np.maximum(bends, LEAST_CURVATURE))
        cell = np.interp(a[i], nodes, np.gradient(nodes))
        promising[i] |= concave & (np.abs(step) < cell).all(1)
    return sets[np.nonzero(promising)[1]], a[promising], ribs.psi[promising]


def _tops_its_neighbours(value):
    """A node on the rim need only top its neighbours on the rim."""
    found = value == maximum_filter(value, (3, 3, 1), mode="nearest")
    for edge in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        found[edge] |= value[edge] == maximum_filter(value[edge], (3, 1), mode="nearest")
    return found


def polish(likelihood, sets, a, psi):
    """Climbs the profile to a maximum or a limit: a, the value, and whether it is a maximum."""
    psi, last, tangent = psi.copy(), a.copy(), np.zeros((*psi.shape, 2))
    is_maximum = np.zeros(len(a), bool)

    def newton(active, a):
        guess = np.matvec(tangent[active], a - last[active])
        found = profile(likelihood, sets[active], a, psi[active], guess, tolerance=1e-12)
        psi[active], last[active] = found.psi, a
        curvature, tangent[active] = likelihood.curvature(sets[active], found.psi, a)

        units = _step_units(likelihood.loadings[sets[active]], a)
        bends, axes = np.linalg.eigh(units.mT @ curvature @ units)
        axes = units @ axes
        # Dividing by the curvature's size makes the step go uphill at a saddle too.
        step = np.vecmat(found.slope, axes) / np.maximum(np.abs(bends), 1e-9)
        length = np.linalg.norm(step, axis=1)
        is_maximum[active] = (bends[:, 0] > LEAST_CURVATURE) & (length < 1e-3)
        step = np.matvec(axes, np.clip(step, -LONGEST_STEP, LONGEST_STEP))
        return Newton(found.value, step, np.vecdot(step, found.slope), found.slope)

    a, value, _ = climb(newton, a, np.zeros_like(a), tolerance=1e-9, iterations=150)
    return a, value, is_maximum


def _step_units(loadings, a):
    """Two steps in a, as columns, that move a row's atanh(rho) by about 1 plus its size.

    Far out, the profile is sharp across a ray and nearly flat along it. These units even that out.
    """
    relative = loadings / (1 + np.abs(np.vecmat(a, loadings)))[:, None]
    axes = np.linalg.svd(relative, full_matrices=False)[0]
    return axes / np.abs(axes.mT @ relative).max(2)[:, None]
