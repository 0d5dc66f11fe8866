"""The global search: a walk along the profile likelihood of a line of dependence parameters.

With a = atanh(rho) fixed the likelihood is concave, so the search is one-dimensional. From the
line's foot, at a = 0, the walk goes uphill and then the other way, a node at a time. A maximum
lies wherever the slope turns negative. docs/methods.md derives the ceiling that ends each way.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from heckjax.numerics.trees import choose
from heckjax.solvers.ascent import Iterate
from heckjax.solvers.problem import Problem
from heckjax.solvers.profile import Node, hermite, predict

NEAR = 10.0
"""A maximum within this of the best is always sought with care, and listed."""
FAR_OUT = 0.25
"""Past this share of the way to a boundary, a rise that cannot be followed is taken to reach it."""
_SHORTEST_STRIDE = 1 / 8


class Walk(NamedTuple):
    direction: Array
    """The way that it is going, in which a is positive."""
    foot: Node
    last: Node
    stride: Array
    """The share of the usual distance between nodes that the next one takes."""
    ceiling: Array
    """A bound on the profile beyond `last`."""
    ways_left: Array
    """Two, then one, then none."""


class Sighting(NamedTuple):
    """A point worth a closer look. Its value is -inf if there is none."""

    point: Array
    value: Array


class Bar(NamedTuple):
    """What a maximum must reach to be of interest: within `margin` of the `best` so far."""

    best: Array
    margin: Array


def idle(direction: Array) -> Walk:
    """A walk that has yet to find its foot."""
    zero = jnp.zeros((), direction.dtype)
    nowhere = Node(zero, 0 * direction, direction, zero, zero, zero)
    return Walk(direction, nowhere, nowhere, zero + 1, zero + jnp.inf, jnp.int32(0))


def _noise(problem: Problem) -> Array:
    """A slope that rounding or quadrature could give."""
    return 1e-6 * jnp.sqrt(problem.size)


def begin(problem: Problem, direction: Array, foot: Node, wanted: Array) -> Walk:
    # Where the Mills ratio is collinear with X, a = 0 is stationary whatever the data, and
    # rounding must not turn that inflection into a maximum.
    noise = _noise(problem)
    level = jnp.where(foot.curvature < -0.01 * problem.size, noise, 0)
    foot = foot._replace(slope=jnp.where(jnp.abs(foot.slope) < noise, level, foot.slope))
    direction, foot = choose(foot.slope >= 0, (direction, foot), (-direction, foot.mirrored()))
    return idle(direction)._replace(foot=foot, last=foot, ways_left=2 * wanted.astype(jnp.int32))


def _end(problem: Problem, walk: Walk) -> Array:
    """The a at which the boundary counts as reached."""
    return (problem.geometry.reaches / jnp.abs(walk.direction)).min()


def _is_beaten(walk: Walk, bar: Bar) -> Array:
    return walk.ceiling < bar.best - NEAR


def _plunges(node: Node, ahead: Array | float, bar: Bar) -> Array:
    """Whether the profile is falling, and some way `ahead` will be far below what matters."""
    return (node.slope < 0) & (node.value + ahead * node.slope < bar.best - bar.margin - NEAR)


def most_passes(walk: Walk, bar: Bar) -> Array:
    return jnp.where(_is_beaten(walk, bar), 12, 30)


def next_point(problem: Problem, walk: Walk, bar: Bar) -> Array:
    """Where the next node is predicted to be."""
    last = walk.last
    # Shallow maxima hide on the long climb to a boundary. On the way down they cannot be best.
    careful = ~_is_beaten(walk, bar) & ((last.slope > 0) | (bar.best - bar.margin == -jnp.inf))
    usual = jnp.where(careful & (last.a > 0.75), 0.25, 0.5 + 0.1 * last.a)
    usual = jnp.where(_plunges(last, usual, bar), jnp.maximum(usual, 1), usual)
    a = jnp.minimum(last.a + walk.stride * usual, _end(problem, walk))
    return predict(last, walk.direction, a)


def arrived(problem: Problem, walk: Walk, it: Iterate, node: Node, bar: Bar) -> Array:
    """The slope's error is of the order of the decrement, and only its sign is at stake."""
    scale = jnp.minimum(jnp.abs(node.slope) + 0.1 * jnp.abs(node.curvature), problem.size / 2)
    share = jnp.where(_plunges(node, 0, bar), 0.7, 0.2)
    return it.decrement < jnp.where(node.a > _end(problem, walk) - 1e-3, 1e-4, share) * scale + 1e-9


def _is_on_a_plateau(problem: Problem, walk: Walk, node: Node) -> Array:
    """A binary outcome's profile can be level from some a on. That counts as a rise to the end."""
    noise = _noise(problem)
    is_level = (jnp.abs(node.slope) < noise / 10) & (jnp.abs(node.curvature) < 5 * noise)
    return is_level & (node.a > FAR_OUT * _end(problem, walk))


def _slopes_between(last: Node, node: Node) -> Array:
    width, fractions = node.a - last.a, jnp.linspace(0, 1, 25, dtype=node.a.dtype)
    rates = width * last.curvature, width * node.curvature
    return hermite(fractions, (last.slope, node.slope), rates)


def _may_hide_a_maximum(last: Node, node: Node, slopes: Array) -> Array:
    """Whether the slope sags toward zero or turns twice, or the values belie a steady fall."""
    rising, least = slopes > 0, jnp.minimum(jnp.abs(last.slope), jnp.abs(node.slope))
    sags = (slopes * jnp.sign(last.slope)).min() < 0.6 * least
    fall = -(node.a - last.a) * slopes.mean()
    sags |= (fall > 1) & (last.value - node.value < fall / 2)
    return jnp.where(rising[0] == rising[-1], sags, (rising[1:] != rising[:-1]).sum() > 1)


def _peak_between(last: Node, node: Node, slopes: Array, trusted: Array) -> Sighting:
    """Where the slope crosses zero on its way down, and a lower bound on the maximum there."""
    fall, width = slopes[:-1] - slopes[1:], node.a - last.a
    fraction = jnp.clip(slopes[:-1] / jnp.where(fall > 0, fall, 1e-20), 0, 1).mean()
    top = hermite(fraction, (last.point, node.point), (width * last.tangent, width * node.tangent))
    found = trusted & (last.slope > 0) & (node.slope <= 0)
    return Sighting(top, jnp.where(found, jnp.maximum(last.value, node.value), -jnp.inf))


def gap_to_boundary(problem: Problem, slope: Array, curvature: Array) -> Array:
    """What a rising profile has yet to gain. It decays exponentially, at a rate just under one."""
    if problem.geometry.searched.sum() > len(problem.geometry.dependence):
        return jnp.zeros_like(slope)  # with a formula, no one rate holds
    gap = slope / jnp.clip(-curvature / slope, 0.7, 1)
    return jnp.where((slope > 0) & (slope < 1 + 0.05 * problem.size), gap, 0)


def _edge_beyond(problem: Problem, walk: Walk, final: Node, ended: Array) -> Sighting:
    """The boundary, and the supremum there, if the profile rises toward it."""
    end = _end(problem, walk)
    found = ended & (final.a > FAR_OUT * end) & (final.slope > 0)
    value = final.value + gap_to_boundary(problem, final.slope, final.curvature)
    point = jnp.where(walk.direction == 0, final.point, end * walk.direction)
    return Sighting(point, jnp.where(found, value, -jnp.inf))


def advance(
    problem: Problem, walk: Walk, it: Iterate, node: Node, settled: Array, bar: Bar
) -> tuple[Walk, Sighting, Sighting]:
    """Take in a node. Returns the walk, and any peak or edge that the node showed.

    A way ends when nothing further along it can come up to the `bar`.
    """
    level = settled & _is_on_a_plateau(problem, walk, node)
    last, node = walk.last, node._replace(slope=jnp.where(level, 1e-30, node.slope))
    slopes = _slopes_between(last, node)
    doubtful = jnp.where(settled, _may_hide_a_maximum(last, node, slopes), ~_is_beaten(walk, bar))
    retry = doubtful & ~level & (walk.stride > _SHORTEST_STRIDE)
    peak = _peak_between(last, node, slopes, ~retry & settled)
    # Where the path cannot be followed further, the last node that settled stands for its end.
    ended = ~retry & (~settled | level | (node.a > _end(problem, walk) - 1e-3))
    edge = _edge_beyond(problem, walk, choose(settled, node, last), ended)

    ceiling = problem.ceiling(it.point, it.step, it.at, walk.direction) + it.decrement
    # Past a = 6, rho is within 1e-5 of its bound, so a low maximum there is of no use.
    depth = jnp.where(node.a > 6, jnp.minimum(bar.margin, NEAR), bar.margin)
    over = ended | (~retry & (ceiling < jnp.maximum(bar.best, peak.value) - depth))

    shorter = walk._replace(stride=walk.stride / 2)
    onward = walk._replace(last=node, stride=jnp.minimum(2 * walk.stride, 1), ceiling=ceiling)
    back = idle(-walk.direction)._replace(
        foot=walk.foot, last=walk.foot.mirrored(), ways_left=walk.ways_left - 1
    )
    return choose(over, back, choose(retry, shorter, onward)), peak, edge
