"""Maximum likelihood: find every interior maximum, polish each, and report the highest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from heckjax.estimation.generic import generic_problem
from heckjax.estimation.independence import inner, tolerance
from heckjax.estimation.newton import Iterate, maximise
from heckjax.estimation.olsen import OlsenProblem, olsen_problem
from heckjax.estimation.problem import Plan, Problem
from heckjax.estimation.search import Findings, nothing_found, walk
from heckjax.estimation.status import Status, first_of
from heckjax.estimation.twostep import twostep_start
from heckjax.models.family import Family
from heckjax.models.gaussian import Gaussian
from heckjax.models.likelihood import Data
from heckjax.numerics.trees import row_of, set_row


class Search(NamedTuple):
    """Where to look. A flag may be traced, so that one compilation serves every choice."""

    walk: Array | bool = True
    """Along the whole profile of each dependence parameter."""
    local: Array | bool = False
    """From the two-step estimate, as other programs do."""
    margin: Array | float = 0.5
    """The walk may skip maxima that are provably this far below the best."""


class Maxima(NamedTuple):
    """Where each climb ended, the one from the two-step estimate first."""

    theta: Array
    loglik: Array
    status: Array
    """CONVERGED for an interior maximum; NOT_CONVERGED also for a slot not used."""


class MLFit(NamedTuple):
    theta: Array
    root: Array
    """R, where R R' is the inverse of the observed information. NaN on the boundary."""
    loglik: Array
    status: Array
    maxima: Maxima
    boundary_theta: Array
    boundary_loglik: Array
    """The supremum at the higher end that the profile rises toward, or -inf."""


class _Climb(NamedTuple):
    point: Array
    value: Array
    whitener: Array
    status: Array


def make_problem(family: Family, data: Data, plan: Plan) -> Problem:
    if isinstance(family, Gaussian):
        return olsen_problem(family, data, plan)
    return generic_problem(family, data, plan)


def _reaches(problem: Problem) -> np.ndarray:
    """How far out each coordinate's boundary counts as reached. Most have none."""
    axes = range(len(problem.start))
    return np.array([problem.reaches.get(j, np.inf) for j in axes], problem.start.dtype)


def _walks(problem: Problem, origin: Iterate, margin: Array, skip: Array) -> Findings:
    """Walk along each dependence parameter. With several, combine what each found.

    They belong to different regimes and meet only through the selection equation, so their gains
    nearly add. Each maximum, and each higher boundary, is tried with the others at their best.
    """
    if len(problem.dependence) == 1:
        return walk(problem, origin, problem.dependence[0], margin, skip)
    each = [walk(problem, origin, axis, margin + 5, skip) for axis in problem.dependence]
    bests = [
        jnp.where(f.total > 0, f.starts[jnp.argmax(f.floors)], f.edge) - origin.best_point
        for f in each
    ]
    starts, wanted = [], []
    for found, own in zip(each, bests, strict=True):
        starts.append(
            jnp.concatenate([found.starts[:3], found.edge[None]]) + (sum(bests) - own)[None]
        )
        wanted.append(
            jnp.append(jnp.arange(3) < found.total, found.edge_value > found.floors.max() - 5)
        )
    order, none = jnp.argsort(~jnp.concatenate(wanted)), nothing_found(origin.best_point)
    total = jnp.concatenate(wanted).sum(dtype=jnp.int32)
    return none._replace(
        starts=jnp.concatenate(starts)[order],
        floors=jnp.full(len(order), none.edge_value),
        total=total,
    )


def _climb(
    problem: Problem, start: Array, optimizer: optax.GradientTransformation | None
) -> _Climb:
    # Near its boundary a parameter feels no pull, and the walk may have left one there.
    for axis in set(problem.reaches) - set(problem.dependence):
        start = start.at[axis].set(jnp.clip(start[axis], -2, 2))

    def escaped(it: Iterate, by: float = 0.5) -> Array:
        return (jnp.abs(it.point) > _reaches(problem) + by).any()

    def done(it: Iterate) -> Array:
        left = escaped(it) & ((it.decrement < 0.01) | escaped(it, by=3))
        return left | (it.exact & (it.decrement < tolerance(problem)))

    it, finished = maximise(
        problem, start, jnp.ones(len(start), bool), done,
        limit=200 if optimizer is None else 20_000, exact_below=1e-6, optimizer=optimizer,
    )  # fmt: skip
    variances = jnp.where(inner(problem), 0, (it.curvature.whitener**2).sum(0))
    status = first_of(
        (escaped(it), Status.BOUNDARY),
        (~finished, Status.NOT_CONVERGED),
        ((it.curvature.pivots <= 0).any() | (variances > 1e6).any(), Status.NOT_IDENTIFIED),
    )
    arrived = status == Status.CONVERGED
    point = jnp.where(arrived, it.best_point, it.point)
    return _Climb(
        point, jnp.where(arrived, it.best_value, it.at.value), it.curvature.whitener, status
    )


def fit_ml(
    problem: Problem,
    origin: Iterate,
    status: Array,
    search: Search,
    optimizer: optax.GradientTransformation | None = None,
) -> MLFit:
    """Maximise the likelihood, given `fit_independent` and its status."""
    usable = status == Status.CONVERGED
    found, start = nothing_found(origin.best_point), origin.best_point
    if search.walk is not False:
        skip = ~(usable & search.walk)
        found = _walks(problem, origin, jnp.asarray(search.margin), skip)
    identified = jnp.array(True)
    if search.local is not False and isinstance(problem, OlsenProblem):
        start, identified = twostep_start(problem, start)
    starts = jnp.concatenate([start[None], found.starts])

    def climb(slot: Array, climbs: _Climb) -> _Climb:
        return set_row(climbs, slot, _climb(problem, row_of(starts, slot), optimizer))

    climbs = _Climb(
        starts,
        jnp.full(len(starts), -jnp.inf, start.dtype),
        jnp.zeros((len(starts), len(start), len(start)), start.dtype),
        jnp.full(len(starts), Status.NOT_CONVERGED, jnp.int32),
    )
    first = jnp.where(usable & search.local, 0, 1).astype(jnp.uint32)
    climbs = lax.fori_loop(first, found.total.astype(jnp.uint32) + 1, climb, climbs)

    # Without a two-step estimate, rho = 0 is an inflection, where Newton's method can stall.
    at_zero = (~inner(problem) & (jnp.abs(climbs.point[0]) < 0.01)).any()
    stalled = ~identified & at_zero & (first == 0) & (np.arange(len(starts)) == 0)
    climbs = climbs._replace(status=jnp.where(stalled, int(Status.NOT_IDENTIFIED), climbs.status))

    interior = jnp.where(climbs.status == Status.CONVERGED, climbs.value, -jnp.inf)
    # Of climbs to the same maximum, take the first, so that rounding does not choose.
    best = row_of(climbs, jnp.argmax(interior >= interior.max() - tolerance(problem)))
    escapes = jnp.append(
        jnp.where(climbs.status == Status.BOUNDARY, climbs.value, -jnp.inf), found.edge_value
    )
    points = jnp.concatenate([climbs.point, found.edge[None]])
    thetas = jax.vmap(problem.theta)(points)
    edge, edge_theta = points[jnp.argmax(escapes)], thetas[jnp.argmax(escapes)]
    edge_theta = jnp.where(jnp.abs(edge) > _reaches(problem) - 0.01, edge * jnp.inf, edge_theta)
    # A maximum that the walk saw and the optimiser then lost must not yield to a lower one.
    slack = 0.1 + 1e-6 * problem.size
    lost = (climbs.status[1:] != Status.BOUNDARY) & (found.floors > interior.max() + slack)
    none, boundary = interior.max() == -jnp.inf, escapes.max() > interior.max()
    status = first_of(
        (~usable, status),
        (none & ~boundary & (climbs.status == Status.NOT_IDENTIFIED).any(), Status.NOT_IDENTIFIED),
        (lost.any() | (none & ~boundary), Status.NOT_CONVERGED),
        (none, Status.BOUNDARY),
        (boundary, Status.BOUNDARY_HIGHER),
    )

    theta, push = jax.linearize(problem.theta, best.point)
    return MLFit(
        jnp.where(none, edge_theta, theta),
        jnp.where(none, jnp.nan, jax.vmap(push, out_axes=1)(best.whitener)),
        jnp.where(none, escapes.max(), best.value) + problem.constant,
        status,
        Maxima(thetas[:-1], climbs.value + problem.constant, climbs.status),
        edge_theta,
        escapes.max() + problem.constant,
    )
