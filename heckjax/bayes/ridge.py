"""The posterior's ridge along a dependence parameter, which whitens it and joins its modes.

Given a = atanh(rho) the posterior is nearly normal, but its mean and curvature change with a: it
narrows to a funnel toward rho = +-1, and it may have several modes. So NUTS runs on a and on the
other coordinates standardised *given* a. Holding those fixed, a Metropolis jump in a, proposed
from Laplace's approximation to its marginal, crosses between modes. Both are exact whatever the
quality of the approximation, which affects only their speed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_softmax

from heckjax.bayes.posterior import Posterior
from heckjax.numerics.linalg import matmul
from heckjax.numerics.trees import choose
from heckjax.solvers.ascent import Iterate, maximise
from heckjax.solvers.profile import Node, hermite, node_at, predict

_SPACING, _NODES_EACH_WAY, _CELLS_A_NODE = 0.35, 20, 32
_END = _SPACING * _NODES_EACH_WAY
_CELL = _SPACING / _CELLS_A_NODE


class Ridge(NamedTuple):
    """Conditional modes and curvatures at evenly spaced nodes, and a's marginal on finer cells."""

    points: Array
    tangents: Array
    roots: Array
    """Upper triangular square roots of the conditional covariances."""
    diagonals: Array
    log_marginal: Array
    peak: Array
    width: Array
    """The scale of a about its peak."""
    irregular: Array
    """Whether the marginal is far enough from normal for jumps to pay."""


def trace_ridge(posterior: Posterior, axis: int) -> Ridge:
    direction = jnp.zeros_like(posterior.start).at[axis].set(1)
    free = direction == 0

    def visit(
        carry: tuple[Node, Node, Array], a: Array
    ) -> tuple[tuple[Node, Node, Array], tuple[Node, Array]]:
        first, last, best = carry
        last = choose(a * last.a < 0, first, last)

        def done(it: Iterate) -> Array:
            return it.decrement < 0.02 + 0.02 * jnp.maximum(best - it.best_value, 0)

        limit = jnp.where(a == 0, 200, 30)
        it, finished = maximise(posterior, predict(last, direction, a), free, done, limit)
        node = node_at(it, direction)
        lost = last._replace(
            a=a, point=last.point.at[axis].set(a), tangent=blank.tangent, value=blank.value
        )
        node = choose(finished, node, lost)
        first = choose(a == 0, node, first)
        fallback = jnp.diag(jnp.where(free, posterior.size**-0.5, 1))
        whitener = jnp.where(finished, it.curvature.whitener, fallback)
        return (first, node, jnp.maximum(best, node.value)), (node, whitener)

    zero = jnp.zeros((), posterior.start.dtype)
    blank = Node(zero, posterior.start, direction, zero - jnp.inf, zero, zero)
    out = _SPACING * jnp.arange(1, _NODES_EACH_WAY + 1, dtype=zero.dtype)
    grid = jnp.concatenate([zero[None], out, -out])
    found = lax.scan(visit, (blank, blank, blank.value), grid)[1]
    nodes, whiteners = jax.tree.map(
        lambda x: jnp.concatenate([x[:_NODES_EACH_WAY:-1], x[: _NODES_EACH_WAY + 1]]), found
    )

    f = (jnp.arange(_CELLS_A_NODE, dtype=zero.dtype)[None] + 0.5) / _CELLS_A_NODE
    diagonals = jnp.diagonal(whiteners, axis1=1, axis2=2)
    heights = nodes.value + jnp.log(diagonals).sum(1)
    tilt = jnp.diff(heights - nodes.value)[:, None]
    rates = _SPACING * nodes.slope[:-1, None] + tilt, _SPACING * nodes.slope[1:, None] + tilt
    fine = hermite(f, (heights[:-1, None], heights[1:, None]), rates).ravel()
    log_marginal = log_softmax(jnp.where(jnp.isfinite(fine), fine, -1e30))
    mass = jnp.exp(log_marginal)
    centres = _CELL * (jnp.arange(len(fine), dtype=zero.dtype) + 0.5) - _END
    peak = centres[jnp.argmax(mass)]
    # The width of a normal density of the same height, or if a cell is too coarse, the curvature's.
    width = _CELL / (jnp.sqrt(2 * jnp.pi) * mass.max())
    curvature = jnp.abs(jnp.interp(peak, jnp.sort(grid), nodes.curvature))
    width = jnp.where(mass.max() > 0.3, jnp.minimum(width, curvature**-0.5), width)
    beyond = (mass * (jnp.abs(centres - peak) > 3 * width + 2 * _CELL)).sum()
    return Ridge(
        nodes.point,
        _SPACING * nodes.tangent,
        whiteners.mT,
        diagonals,
        log_marginal,
        peak,
        width,
        beyond > 0.015,
    )


def _at(ridge: Ridge, a: Array) -> tuple[Array, Array, Array, Array]:
    """The conditional mode; the two nearest nodes' roots and diagonals; and the place between."""
    place = (jnp.clip(a, -_END, _END) + _END) / _SPACING
    left = jnp.minimum(jnp.floor(place), 2 * _NODES_EACH_WAY - 1).astype(jnp.int32)
    f = place - left.astype(a.dtype)
    points, tangents, roots, diagonals = (lax.dynamic_slice_in_dim(x, left, 2) for x in ridge[:4])
    mode = hermite(f, (points[0], points[1]), (tangents[0], tangents[1]))
    return mode, roots, diagonals, f


def from_standard(ridge: Ridge, axis: int, position: Array) -> tuple[Array, Array]:
    """The posterior's point for a standardised position, and the log-Jacobian."""
    a = ridge.peak + ridge.width * position[axis]
    mode, roots, diagonals, f = _at(ridge, a)
    left, right = matmul(roots.reshape(-1, len(position)), position).reshape(2, -1)
    point = jnp.where(jnp.arange(len(position)) == axis, a, mode + left + f * (right - left))
    return point, jnp.log(diagonals[0] + f * (diagonals[1] - diagonals[0])).sum()


def to_standard(ridge: Ridge, axis: int, point: Array) -> Array:
    mode, roots, _, f = _at(ridge, point[axis])
    position = jax.scipy.linalg.solve_triangular(roots[0] + f * (roots[1] - roots[0]), point - mode)
    return position.at[axis].set((point[axis] - ridge.peak) / ridge.width)


def _log_proposal(ridge: Ridge) -> Array:
    # Flatter than the marginal, so that the chain cannot stick where Laplace underrates it.
    return log_softmax(0.8 * ridge.log_marginal)


def proposer(ridge: Ridge) -> Any:
    """A function from a key and a standardised a to a new one, with the log Hastings ratio."""
    log_mass = _log_proposal(ridge)
    cumulative = jnp.cumsum(jnp.exp(log_mass))

    def propose(key: Array, now: Array) -> tuple[Array, Array]:
        pick, within = jax.random.uniform(key, (2,), now.dtype)
        cell = jnp.minimum((cumulative < pick).sum(), len(log_mass) - 1)
        a = _CELL * (cell.astype(now.dtype) + within) - _END
        place = (ridge.peak + ridge.width * now + _END) / _CELL
        back = jnp.where(
            (place >= 0) & (place < len(log_mass)), log_mass[place.astype(jnp.int32)], -jnp.inf
        )
        return (a - ridge.peak) / ridge.width, back - log_mass[cell]

    return propose
