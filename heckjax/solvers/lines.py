"""The lines that the search walks, where there are several dependence coordinates.

It walks each axis from the origin. Then, from wherever a climb ends, it walks each axis again
with the other coordinates held there. That goes on until no new line turns up.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.numerics.linalg import matmul
from heckjax.solvers.problem import Problem

SAME = 0.25
"""Dependence coordinates that differ by less than this count as the same place."""
# The profile along one axis changes little once another coordinate is this far out, and is slow
# to follow beyond.
_FURTHEST_FOOT = 4.0
_FAN = 12
"""Lines in a half turn."""


class Lines(NamedTuple):
    """A queue of lines. Each runs through its foot, at right angles to the way from the origin."""

    feet: Array
    directions: Array
    next: Array
    filled: Array

    @staticmethod
    def empty(slots: int, point: Array) -> "Lines":
        blank = jnp.zeros((slots, len(point)), point.dtype)
        return Lines(blank, blank, jnp.int32(0), jnp.int32(0))

    def with_new(self, problem: Problem, feet: Array, directions: Array, wanted: Array) -> "Lines":
        """Add those that are not in the queue yet, as far as there is room."""
        apart = jnp.where(problem.geometry.searched, feet[:, None] - self.feet[None], 0)
        parallel = matmul(directions, self.directions.T) > 0.999
        known = (parallel & (jnp.abs(apart).max(2) < SAME)).any(1)
        new = wanted & ~known & (problem.live[None] | (directions == 0)).all(1)
        slots = self.filled + jnp.cumsum(new, dtype=jnp.int32) - 1
        placed = new[None] & (slots[None] == jnp.arange(len(self.feet), dtype=jnp.int32)[:, None])

        def written(table: Array, rows: Array) -> Array:
            return table + jnp.where(placed[:, :, None], rows[None], 0).sum(1)

        count = self.filled + placed.sum(dtype=jnp.int32)
        return Lines(
            written(self.feet, feet), written(self.directions, directions), self.next, count
        )


def axes(problem: Problem) -> np.ndarray:
    """A unit vector for each coordinate that the search runs along."""
    return np.eye(len(problem.start), dtype=problem.start.dtype)[problem.geometry.searched]


def rays(problem: Problem) -> np.ndarray:
    """The axes, and a fan of lines between each slope of a formula and its intercept.

    A formula's maxima lie on ridges that run out from the origin, and narrow as they go.
    """
    geometry, unit = problem.geometry, np.eye(len(problem.start), dtype=problem.start.dtype)
    angles = np.pi * np.array([j / _FAN for j in range(1, _FAN) if 2 * j != _FAN])
    fans = [
        np.outer(np.cos(angles), unit[max(a for a in geometry.dependence if a < slope)])
        + np.outer(np.sin(angles), unit[slope])
        for slope in np.setdiff1d(np.flatnonzero(geometry.searched), geometry.dependence)
    ]
    return np.vstack([axes(problem), *fans]).astype(unit.dtype)


def from_origin(problem: Problem, lines: Lines, origin: Array, wanted: Array) -> Lines:
    """The rays, of which the first is walked at once."""
    directions = jnp.asarray(rays(problem))
    feet = jnp.broadcast_to(origin, directions.shape)
    return lines.with_new(problem, feet, directions, wanted)._replace(next=jnp.int32(1))


def through(problem: Problem, lines: Lines, point: Array, wanted: Array) -> Lines:
    """A line along each axis, through the end of a climb."""
    directions = jnp.asarray(axes(problem))
    nearer = jnp.clip(point, -_FURTHEST_FOOT, _FURTHEST_FOOT)
    feet = jnp.where(problem.geometry.searched, nearer, point)[None] * (1 - directions)
    return lines.with_new(problem, feet, directions, wanted)
