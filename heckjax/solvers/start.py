"""The start: the fit with every dependence parameter held at zero.

For a Gaussian family that is the probit and least squares.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from heckjax.solvers.ascent import Iterate
from heckjax.solvers.problem import Problem
from heckjax.solvers.status import Status, first_of

MOST_PASSES = 100


class Origin(NamedTuple):
    """The fit without selection bias."""

    point: Array
    value: Array
    step: Array
    """The last Newton step."""
    status: Array

    def drift(self, problem: Problem) -> Array:
        """How the last step moved theta. Under separation, this names the variables."""
        return problem.theta(self.point) - problem.theta(self.point - self.step)


def _moves_an_index(problem: Problem, it: Iterate) -> Array:
    """Under separation the gain dies away, while each step goes on moving an index."""
    return problem.size * jnp.where(problem.geometry.indices, it.step**2, 0).sum() > 0.05**2


def arrived(problem: Problem, it: Iterate, within: float) -> Array:
    """Whether the decrement is `within` so much, or if that is zero, as small as it can be."""
    close = it.decrement < within if within else it.exact & (it.decrement < problem.tolerance)
    # A parameter on its way to a boundary, such as infinite degrees of freedom, is left there.
    close |= (jnp.abs(it.point) > problem.geometry.reaches).any() & (it.decrement < 1e-3)
    flat = it.exact & (it.decrement < (1e-8 if it.point.dtype == jnp.float64 else 1e-5))
    return jnp.where(_moves_an_index(problem, it), flat, close)


def origin_at(problem: Problem, it: Iterate, finished: Array) -> Origin:
    status = first_of(
        (problem.status != 0, problem.status),
        (_moves_an_index(problem, it), Status.SEPARATION),
        (~finished, Status.NOT_CONVERGED),
    )
    return Origin(it.best_point, it.best_value, it.step, status)
