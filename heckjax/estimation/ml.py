"""Maximum likelihood: run the solver, and report the highest interior maximum that it found."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from heckjax.estimation.twostep import twostep_start
from heckjax.solvers.machine import Solver
from heckjax.solvers.olsen import OlsenProblem
from heckjax.solvers.phases import Findings, Phases, Search
from heckjax.solvers.problem import Problem
from heckjax.solvers.status import Status, first_of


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


def solver_for(
    problem: Problem,
    search: Search,
    start_within: float,
    optimizer: optax.GradientTransformation | None,
) -> Solver:
    phases = Phases(problem, search, start_within)
    if isinstance(problem, OlsenProblem):
        phases = replace(phases, local_start=partial(twostep_start, problem))
    return Solver(phases, optimizer)


def ml_fit(problem: Problem, found: Findings) -> MLFit:
    """What the solver's findings amount to."""
    climbs, best, edge = found.climbs, found.best, found.edge
    # A maximum that the walk saw and the optimiser then lost must not yield to a lower one.
    slack = 0.1 + 1e-6 * problem.size
    lost = (climbs.statuses != Status.BOUNDARY) & (climbs.floors > best.value + slack)
    none, boundary = best.value == -jnp.inf, edge.value > best.value
    at_end = jnp.abs(edge.point) > problem.geometry.reaches - 0.01
    # A profile that is level from the origin to the boundary says nothing about the dependence.
    level = jnp.abs(edge.value - found.origin.value) < 1e-3
    level &= ~(at_end & ~problem.geometry.searched).any()
    flat = ~boundary & (climbs.statuses == Status.NOT_IDENTIFIED).any()
    status = first_of(
        (found.origin.status != Status.CONVERGED, found.origin.status),
        (none & (level | flat), Status.NOT_IDENTIFIED),
        (lost.any() | (none & ~boundary), Status.NOT_CONVERGED),
        (none, Status.BOUNDARY),
        (boundary, Status.BOUNDARY_HIGHER),
    )

    thetas = jax.vmap(problem.theta)(jnp.concatenate([climbs.points, edge.point[None]]))
    edge_theta = jnp.where(at_end, edge.point * jnp.inf, thetas[-1])
    theta, push = jax.linearize(problem.theta, best.point)
    return MLFit(
        jnp.where(none, edge_theta, theta),
        jnp.where(none, jnp.nan, jax.vmap(push, out_axes=1)(found.whitener)),
        jnp.where(none, edge.value, best.value) + problem.constant,
        status,
        Maxima(thetas[:-1], climbs.values + problem.constant, climbs.statuses),
        edge_theta,
        edge.value + problem.constant,
    )
