"""The maximum of a function whose coordinates have no known scale."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from heckjax.numerics.linalg import diagonal
from heckjax.solvers.ascent import look
from heckjax.solvers.machine import Solver
from heckjax.solvers.phases import Phase, Phases, Search
from heckjax.solvers.problem import Problem
from heckjax.solvers.status import Status, first_of


class Mode(NamedTuple):
    point: Array
    """The maximum, or failing that, where the climb stopped."""
    value: Array
    whitener: Array
    """W, where W'W is the inverse of the information."""
    status: Array


def find_mode(problem: Problem, optimizer: optax.GradientTransformation | None = None) -> Mode:
    solver = Solver(Phases(problem, Search(walk=False, local=True)), optimizer)
    # The caller may be under `vmap`, and this layout serves either way.
    found = solver.run(lockstep=True, first=Phase.CLIMB)
    it = look(problem, found.climbs.points[0], problem.live, exact=True)

    # At a true maximum the last step changes nothing. On the way to one at infinity, as under
    # separation, every step takes a fixed share off the curvature, however small its gain.
    before, after = (jnp.linalg.norm(w, axis=0) for w in (found.whitener, it.curvature.whitener))
    receding = ~(jnp.abs(after / before - 1) < 0.05).all()
    rounding = 100 * jnp.finfo(it.point.dtype).eps * jnp.abs(diagonal(it.at.information))
    status = first_of(
        (problem.status != 0, problem.status),
        (found.climbs.statuses[0] != 0, found.climbs.statuses[0]),
        (receding | (it.curvature.pivots <= rounding).any(), Status.NOT_IDENTIFIED),
    )
    return Mode(it.point, it.at.value, it.curvature.whitener, status)
