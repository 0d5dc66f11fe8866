"""Profiles of log-likelihoods that are concave in psi once a = atanh(rho) is fixed.

A likelihood holds a stack of samples. It has `start`, a psi for each, and `newton(sets, psi, a)`,
which gives a `Newton` for the samples numbered `sets`. These may repeat, once for each grid node.
"""

from typing import NamedTuple

import numpy as np


class Newton(NamedTuple):
    value: np.ndarray
    step: np.ndarray
    decrement: np.ndarray
    slope: np.ndarray
    """The derivative in a."""


class Profile(NamedTuple):
    psi: np.ndarray
    value: np.ndarray
    slope: np.ndarray


def solve(matrix, vector):
    """Swells the diagonal by a few roundings, or a poor guess near |rho| = 1 could be singular."""
    swollen = matrix * (1 + 1e-14 * np.eye(matrix.shape[-1]))
    return np.linalg.solve(swollen, vector[..., None])[..., 0]


def climb(newton, start, step, tolerance, iterations=300):
    """Newton's method with step halving on a stack of problems, first trying `start + step`.

    `newton(active, points)` evaluates the problems numbered `active`.
    """
    point, step, active = start.copy(), step.copy(), np.arange(len(start))
    value, slope = np.full(len(start), -np.inf), None
    for _ in range(iterations):
        trial = point[active] + step[active]
        new = newton(active, trial)
        slope = np.zeros_like(new.slope) if slope is None else slope
        better = new.value >= value[active] - 1e-10
        moved = active[better]
        step[active[~better]] /= 2
        point[moved], step[moved] = trial[better], new.step[better]
        value[moved], slope[moved] = new.value[better], new.slope[better]
        active = active[~better | (new.decrement > tolerance)]
        if not len(active):
            break
    return point, value, slope


def profile(likelihood, sets, a, psi, step=None, tolerance=1e-14):
    """The maximum over psi at each row of `a`."""

    def newton(active, trial):
        return likelihood.newton(sets[active], trial, a[active])

    return Profile(*climb(newton, psi, np.zeros_like(psi) if step is None else step, tolerance))


def walk(likelihood, sets, psi, origin, direction, distances, tolerance=1e-14):
    """The profile at `origin + distance * direction`, with `distances` as the leading axis."""
    # Far out, psi nears its limit as exp(-distance) does, so this is the scale to extrapolate on.
    widths = np.diff(np.tanh(distances / 2))
    stretches = np.r_[0, 0, widths[1:] / widths[:-1]]
    origin = np.broadcast_to(origin, (len(sets), np.shape(direction)[-1]))
    found, before = [], psi
    for distance, stretch in zip(distances, stretches, strict=True):
        a = origin + distance * np.asarray(direction)
        found.append(profile(likelihood, sets, a, psi, stretch * (psi - before), tolerance))
        before, psi = psi, found[-1].psi
    return Profile(*map(np.stack, zip(*found, strict=True)))


def line(likelihood, sets, psi, origin, direction, distances, tolerance=1e-14):
    """Walks both ways from `origin`: the profile at `both_ways(distances)`."""
    back, forth = (
        walk(likelihood, sets, psi, origin, sign * np.asarray(direction), distances, tolerance)
        for sign in (-1, 1)
    )
    return Profile(*(np.concatenate([b[:0:-1], f]) for b, f in zip(back, forth, strict=True)))


def both_ways(distances):
    return np.r_[-distances[:0:-1], distances]
