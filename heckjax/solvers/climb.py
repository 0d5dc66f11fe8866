"""Climbs: Newton's method in every coordinate, from each point that the search has sighted."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.numerics.linalg import matmul
from heckjax.numerics.trees import choose, row_of
from heckjax.solvers.ascent import Iterate
from heckjax.solvers.lines import SAME
from heckjax.solvers.problem import Problem
from heckjax.solvers.status import Status, first_of
from heckjax.solvers.walk import FAR_OUT, Sighting, gap_to_boundary

MOST_PASSES = 200
_WIDEST_VARIANCE = 1e6
"""A dependence coordinate with more is on level ground."""


class Climbs(NamedTuple):
    """A queue with a slot for each climb. Slot 0 is kept for the one from the two-step estimate."""

    points: Array
    """Where each starts, and once it is over, where it ended."""
    floors: Array
    """What the walk saw there: a lower bound on what the climb should reach."""
    values: Array
    statuses: Array
    """CONVERGED for an interior maximum. NOT_CONVERGED also stands for a climb not made."""
    next: Array
    filled: Array

    @staticmethod
    def empty(slots: int, point: Array) -> "Climbs":
        lowest = jnp.full(slots, -jnp.inf, point.dtype)
        statuses = jnp.full(slots, Status.NOT_CONVERGED, jnp.int32)
        points = jnp.zeros((slots, len(point)), point.dtype)
        return Climbs(points, lowest, lowest, statuses, jnp.int32(1), jnp.int32(1))

    def _slot(self, number: Array | int) -> Array:
        return jnp.arange(len(self.floors), dtype=jnp.int32) == number

    def with_local(self, point: Array, wanted: Array) -> "Climbs":
        points = jnp.where(self._slot(0)[:, None], point[None], self.points)
        return self._replace(points=points, next=jnp.where(wanted, 0, self.next))

    def with_start(self, start: Sighting) -> "Climbs":
        slot = self._slot(self.filled) & (start.value > -jnp.inf)
        return self._replace(
            points=jnp.where(slot[:, None], start.point[None], self.points),
            floors=jnp.where(slot, start.value, self.floors),
            filled=self.filled + slot.any(),
        )

    def with_end(self, end: Sighting, status: Array) -> "Climbs":
        slot = self._slot(self.next)
        return self._replace(
            points=jnp.where(slot[:, None], end.point[None], self.points),
            values=jnp.where(slot, end.value, self.values),
            statuses=jnp.where(slot, status, self.statuses),
            next=self.next + 1,
        )


def unless_known(problem: Problem, climbs: Climbs, start: Sighting) -> Sighting:
    """Drop a start that lies where another climb starts or has ended."""
    apart = jnp.where(problem.geometry.searched, jnp.abs(climbs.points - start.point[None]), 0)
    as_high = jnp.maximum(climbs.floors, climbs.values) >= start.value - 0.1
    is_known = (as_high & (apart.max(1) < SAME)).any()
    return start._replace(value=jnp.where(is_known, -jnp.inf, start.value))


def next_start(problem: Problem, climbs: Climbs) -> tuple[Array, Array]:
    """The next climb's point, and its free coordinates. One that starts on an edge keeps to it."""
    point = row_of(climbs.points, climbs.next)
    searched, reaches = problem.geometry.searched, problem.geometry.reaches
    # Near its boundary a parameter feels no pull, and the walk may have left one there.
    point = jnp.where(np.isfinite(reaches) & ~searched, jnp.clip(point, -2, 2), point)
    on_edge = _share_of_reach(problem, point) > 1 - 1e-4
    return point, ~(on_edge & (searched.sum() > 1))


def _share_of_reach(problem: Problem, point: Array) -> Array:
    return jnp.abs(point) / problem.geometry.reaches


def _escaped(problem: Problem, it: Iterate, by: float) -> Array:
    return (jnp.abs(it.point) > problem.geometry.reaches + by).any()


def arrived(problem: Problem, it: Iterate, improved: Array) -> Array:
    """At a maximum; or past a boundary, by a step that `improved` and did not merely overshoot."""
    left = _escaped(problem, it, by=0.5) & ((it.decrement < 0.01) | _escaped(problem, it, by=3))
    return (left & improved) | (it.exact & (it.decrement < problem.tolerance))


def _slope_outward(it: Iterate) -> Array:
    """Of the profile, in the coordinates that are held on an edge."""
    outward = jnp.where(it.free, 0, jnp.sign(it.point))
    return matmul(outward, it.at.score - matmul(it.at.information, it.step))


def end_at(
    problem: Problem, it: Iterate, finished: Array, may_stall: Array
) -> tuple[Sighting, Array]:
    """Where a climb ended, and how.

    Without a two-step estimate, rho = 0 is an inflection, where a climb from there `may_stall`.
    """
    searched, reaches = problem.geometry.searched, problem.geometry.reaches
    variances, indefinite = (it.curvature.whitener**2).sum(0), it.curvature.pivots <= 0
    is_level = (((variances > _WIDEST_VARIANCE) | indefinite) & searched).any()
    stalled = may_stall & ((jnp.abs(it.point) < 0.01) & searched).any()
    # Far out, a climb may never escape: the likelihood levels off, or with several dependence
    # coordinates it narrows to a ridge that is too slow to follow.
    shares = jnp.where(searched, _share_of_reach(problem, it.point), 0)
    stranded = jnp.where(finished, is_level, searched.sum() > 1) & (shares.max() > FAR_OUT)
    status = first_of(
        (_escaped(problem, it, by=0) | ~it.free.all() | stranded, Status.BOUNDARY),
        (~finished, Status.NOT_CONVERGED),
        (is_level | indefinite.any() | stalled, Status.NOT_IDENTIFIED),
    )
    slope = _slope_outward(it)
    at_end = stranded & (shares == shares.max())
    edge = Sighting(
        jnp.where(at_end, jnp.sign(it.point) * reaches, it.point),
        it.at.value + gap_to_boundary(problem, slope, -slope),
    )
    return choose(status == Status.CONVERGED, Sighting(it.best_point, it.best_value), edge), status
