"""The global search: a walk along the profile likelihood of a dependence parameter.

With a = atanh(rho) fixed the likelihood is concave, so the search is one-dimensional. From a = 0
the walk follows the path of conditional maxima, first uphill and then the other way. One Newton
step at a node gives the profile's value, slope and curvature, and the path's tangent, from which
the next node is predicted. A maximum lies wherever the slope turns negative.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from heckjax.estimation.independence import inner, tolerance
from heckjax.estimation.newton import Iterate, maximise
from heckjax.estimation.problem import Problem
from heckjax.numerics.linalg import matmul
from heckjax.numerics.trees import choose, set_row

MOST_MAXIMA = 6
NEAR = 10.0
"""A maximum within this of the best is always sought with care, and listed."""
_SHORTEST = 1 / 8


class Node(NamedTuple):
    """A point on the profile, with derivatives in a."""

    point: Array
    tangent: Array
    value: Array
    slope: Array
    curvature: Array


class Findings(NamedTuple):
    starts: Array
    """A point near each maximum."""
    floors: Array
    """A lower bound on each maximum."""
    total: Array
    edge: Array
    """The point at the higher end, among those that the profile rises toward."""
    edge_value: Array


def node_at(problem: Problem, it: Iterate, axis: int) -> Node:
    column = jnp.where(inner(problem), it.at.information[axis], 0)
    tangent = -it.curvature.solve(column)
    slope = it.at.score[axis] - matmul(column, it.step)
    curvature = -it.at.information[axis, axis] - matmul(column, tangent)
    return Node(it.best_point, tangent.at[axis].set(1), it.best_value, slope, curvature)


def predict(node: Node, axis: int, a: Array) -> Array:
    """Extrapolate the path in arcsin(rho), in which it stays smooth up to the boundary."""
    now = node.point[axis]
    angle = 2 * (jnp.arctan(jnp.exp(a)) - jnp.arctan(jnp.exp(now)))
    return (node.point + node.tangent * angle * jnp.cosh(now)).at[axis].set(a)


def hermite(f: Array, ends: tuple[Array, Array], rates: tuple[Array, Array]) -> Array:
    rise = ends[1] - ends[0]
    return ends[0] + f * rise + f * (1 - f) * ((rates[0] - rise) * (1 - f) - (rates[1] - rise) * f)


class _Walk(NamedTuple):
    last: Node
    stride: Array
    found: Findings
    ceiling: Array
    """A bound on the profile beyond `last`."""
    over: Array


def walk(problem: Problem, origin: Iterate, axis: int, margin: Array, skip: Array) -> Findings:
    """Walk out both ways, until nothing further can come within `margin` of the best."""
    first = node_at(problem, origin, axis)
    dtype = first.point.dtype
    end, fractions = problem.reaches[axis], jnp.linspace(0, 1, 25, dtype=dtype)
    # Where the Mills ratio is collinear with X, a = 0 is stationary whatever the data, and
    # rounding must not turn that inflection into a maximum.
    noise = 1e-6 * jnp.sqrt(problem.size)
    level = jnp.where(first.curvature < -0.01 * problem.size, noise, 0)
    first = first._replace(slope=jnp.where(jnp.abs(first.slope) < noise, level, first.slope))

    def settled(it: Iterate) -> Array:
        # The slope's error is of the order of the decrement, and only its sign is at stake.
        node = node_at(problem, it, axis)
        scale = jnp.minimum(jnp.abs(node.slope) + 0.1 * jnp.abs(node.curvature), problem.size / 2)
        last = jnp.abs(it.point[axis]) > end - 1e-3
        return it.decrement < jnp.where(last, 1e-4, 0.2) * scale + 1e-9

    def advance(sign: Array, state: _Walk) -> _Walk:
        last, found = state.last, state.found
        distance = jnp.abs(last.point[axis])
        # Shallow maxima hide on the long climb to a boundary. On the way down they cannot be best.
        best = found.floors.max()
        beaten = state.ceiling < best - NEAR
        careful = ~beaten & ((sign * last.slope > 0) | (best - margin == -jnp.inf))
        full = jnp.where(careful & (distance > 0.75), 0.25, 0.5 + 0.1 * distance)
        width = sign * jnp.minimum(state.stride * full, end - distance)
        start = predict(last, axis, last.point[axis] + width)
        limit = jnp.where(beaten, 12, 30)
        it, finished = maximise(problem, start, inner(problem), settled, limit=limit)
        node = node_at(problem, it, axis)

        slopes = sign * last.slope, sign * node.slope
        rates = sign * width * last.curvature, sign * width * node.curvature
        between = hermite(fractions, slopes, rates)
        rising = between > 0
        # A slope that sags toward zero inside the cell may hide a maximum and a minimum.
        sags = (between * jnp.sign(slopes[0])).min() < 0.6 * jnp.minimum(*map(jnp.abs, slopes))
        turns = (rising[1:] != rising[:-1]).sum()
        doubtful = jnp.where(finished, jnp.where(rising[0] == rising[-1], sags, turns > 1), ~beaten)
        retry = doubtful & (state.stride > _SHORTEST)

        peak = ~retry & finished & (slopes[0] > 0) & (slopes[1] <= 0)
        fall = between[:-1] - between[1:]
        fraction = jnp.clip(between[:-1] / jnp.where(fall > 0, fall, 1e-20), 0, 1).mean()
        top = hermite(
            fraction, (last.point, node.point), (width * last.tangent, width * node.tangent)
        )

        at_end = ~retry & (~finished | (jnp.abs(node.point[axis]) > end - 1e-3))
        # Where the path cannot be followed further, the last node that settled stands for its end.
        final = choose(finished, node, last)
        rise, far = sign * final.slope, jnp.abs(final.point[axis]) > 0.4 * end
        # The gap left to the boundary decays exponentially, at a rate a little under one.
        gap = rise / jnp.clip(-final.curvature / rise, 0.7, 1)
        gap = jnp.where(rise < 1 + 0.05 * problem.size, gap, 0)
        edge_value = jnp.where(at_end & far & (rise > 0), final.value + gap, -jnp.inf)
        higher = edge_value > found.edge_value
        slot = peak & (jnp.arange(MOST_MAXIMA) == found.total)
        found = Findings(
            jnp.where(slot[:, None], top[None], found.starts),
            jnp.where(slot, jnp.maximum(last.value, node.value), found.floors),
            jnp.minimum(found.total + peak, MOST_MAXIMA),
            jnp.where(higher, final.point.at[axis].set(sign * end), found.edge),
            jnp.where(higher, edge_value, found.edge_value),
        )
        ceiling = problem.ceiling(it.point, it.step, it.at, axis, sign) + it.decrement
        # Past a = 6, rho is within 1e-5 of its bound, so a low maximum there is of no use.
        depth = jnp.where(jnp.abs(node.point[axis]) > 6, jnp.minimum(margin, NEAR), margin)
        return _Walk(
            choose(retry, last, node),
            jnp.where(retry, state.stride / 2, jnp.minimum(2 * state.stride, 1)),
            found,
            jnp.where(retry, state.ceiling, ceiling),
            at_end | (~retry & (ceiling < found.floors.max() - depth)),
        )

    def one_way(turn: Array, found: Findings) -> Findings:
        sign = jnp.where((first.slope >= 0) == (turn == 0), 1, -1).astype(dtype)
        state = _Walk(first, jnp.ones((), dtype), found, jnp.array(jnp.inf, dtype), skip)
        return lax.while_loop(lambda s: ~s.over, lambda s: advance(sign, s), state).found

    return lax.fori_loop(0, 2, one_way, nothing_found(first.point))


def nothing_found(point: Array) -> Findings:
    floors = jnp.full(MOST_MAXIMA, -jnp.inf, point.dtype)
    starts = jnp.zeros((MOST_MAXIMA, len(point)), point.dtype)
    return Findings(starts, floors, jnp.int32(0), point, floors[0])


def profile(
    problem: Problem, origin: Iterate, axis: int, grid: Array, count: Array
) -> tuple[Array, Array]:
    """The profile's value, and theta, at the first `count` of `grid`. Neighbours should be near."""
    first = node_at(problem, origin, axis)

    def done(it: Iterate) -> Array:
        return it.exact & (it.decrement < 100 * tolerance(problem))

    def visit(number: Array, carry: tuple[Node, Any]) -> tuple[Node, Any]:
        (last, tables), a = carry, grid[number]
        # A step back toward zero starts afresh, so that a grid can run out one way, then the other.
        afresh = (a * last.point[axis] <= 0) | ~jnp.isfinite(last.value)
        start = predict(choose(afresh, first, last), axis, a)
        it, finished = maximise(
            problem, start, inner(problem), done, limit=200, exact_below=jnp.inf
        )
        value = jnp.where(finished, it.best_value + problem.constant, jnp.nan)
        row = value, problem.theta(it.best_point)
        return node_at(problem, it, axis), set_row(tables, number, row)

    blank = jnp.zeros_like(grid), jnp.zeros((len(grid), len(first.point)), grid.dtype)
    return lax.fori_loop(0, count, visit, (first, blank))[1]
