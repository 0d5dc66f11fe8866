"""The profile likelihood along a line of dependence parameters: the maximum over all the rest.

One Newton step near the path of those maxima gives the profile's value, slope and curvature, and
the path's tangent, from which the next point is predicted.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from heckjax.numerics.linalg import matmul
from heckjax.numerics.trees import choose, set_row
from heckjax.solvers.ascent import Iterate, maximise
from heckjax.solvers.problem import Problem


class Node(NamedTuple):
    """A point on the profile, with derivatives along the line."""

    a: Array
    """Its place on the line. On a dependence parameter's own axis, it is atanh(rho) or the like."""
    point: Array
    tangent: Array
    value: Array
    slope: Array
    curvature: Array

    def mirrored(self) -> "Node":
        """As seen along the line's other direction."""
        return self._replace(a=-self.a, tangent=-self.tangent, slope=-self.slope)


def node_at(it: Iterate, direction: Array) -> Node:
    """`direction` has unit length, and lies in the coordinates that are not free."""
    pull = matmul(it.at.information, direction)
    tangent = direction - it.curvature.solve(jnp.where(it.free, pull, 0))
    slope = (direction * it.at.score - pull * it.step).sum()
    a, curvature = (direction * it.point).sum(), -(pull * tangent).sum()
    return Node(a, it.best_point, tangent, it.best_value, slope, curvature)


def predict(node: Node, direction: Array, a: Array) -> Array:
    """Extrapolate the path in arcsin(rho), in which it stays smooth up to the boundary."""
    angle = 2 * (jnp.arctan(jnp.exp(a)) - jnp.arctan(jnp.exp(node.a)))
    along = node.point + node.tangent * angle * jnp.cosh(node.a)
    return jnp.where(direction == 0, along, a * direction)


def hermite(f: Array, ends: tuple[Array, Array], rates: tuple[Array, Array]) -> Array:
    """The cubic with these values and slopes at f = 0 and f = 1."""
    rise = ends[1] - ends[0]
    return ends[0] + f * rise + f * (1 - f) * ((rates[0] - rise) * (1 - f) - (rates[1] - rise) * f)


def profile(
    problem: Problem, start: Array, axis: int, grid: Array, count: Array
) -> tuple[Array, Array]:
    """The profile's value, and theta, at the first `count` of `grid`.

    The grid runs out from zero in short steps, one way and then the other.
    """
    direction = jnp.zeros_like(start).at[axis].set(1)

    def arrived(it: Iterate) -> Array:
        return it.decrement < 100 * problem.tolerance

    def visit(number: Array, carry: tuple[Node, Any]) -> tuple[Node, Any]:
        (last, tables), a = carry, grid[number]
        afresh = (a * last.a <= 0) | ~jnp.isfinite(last.value)
        guess = predict(choose(afresh, first, last), direction, a)
        it, finished = maximise(problem, guess, direction == 0, arrived, limit=200)
        value = jnp.where(finished, it.best_value + problem.constant, jnp.nan)
        return node_at(it, direction), set_row(
            tables, number, (value, problem.theta(it.best_point))
        )

    zero = jnp.zeros((), start.dtype)
    first = Node(zero, start, direction, zero, zero, zero)
    blank = jnp.zeros_like(grid), jnp.zeros((len(grid), len(start)), grid.dtype)
    return lax.fori_loop(0, count, visit, (first, blank))[1]
