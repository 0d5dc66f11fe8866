"""The fit without selection bias: every dependence parameter held at zero."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.estimation.newton import Iterate, maximise
from heckjax.estimation.problem import Problem
from heckjax.estimation.status import Status, first_of


def inner(problem: Problem) -> Array:
    """Which coordinates are not dependence parameters."""
    return jnp.asarray(~np.isin(np.arange(len(problem.start)), problem.dependence))


def tolerance(problem: Problem) -> Array:
    """The decrement at which one more Newton step reaches the limit of the arithmetic."""
    return (1e-12 if problem.start.dtype == jnp.float64 else 1e-9) * problem.size


def fit_independent(problem: Problem, precise: bool | Array) -> tuple[Iterate, Array]:
    """Probit and OLS, for a Gaussian family. Unless `precise`, to a fraction of an error.

    Under separation the gain dies away while each step goes on moving an index.
    """
    flat = 1e-8 if problem.start.dtype == jnp.float64 else 1e-5

    def moving(it: Iterate) -> Array:
        indices = (
            block
            for name, block in problem.blocks.items()
            if name.startswith(("selection", "outcome"))
        )
        return problem.size * sum((it.step[block] ** 2).sum() for block in indices) > 0.05**2

    def done(it: Iterate) -> Array:
        close = jnp.where(precise, it.exact & (it.decrement < tolerance(problem)), it.decrement < 1)
        # A parameter on its way to a boundary, such as infinite degrees of freedom, is left there.
        for axis, reach in problem.reaches.items():
            close |= (jnp.abs(it.point[axis]) > reach) & (it.decrement < 1e-3)
        return jnp.where(moving(it), it.exact & (it.decrement < flat), close)

    last, finished = maximise(
        problem, problem.start, inner(problem), done,
        limit=jnp.where(problem.status == 0, 100, 1), exact_below=1e-6,
    )  # fmt: skip
    status = first_of(
        (problem.status != 0, problem.status),
        (moving(last), Status.SEPARATION),
        (~finished, Status.NOT_CONVERGED),
    )
    return last, status


def drift(problem: Problem, last: Iterate) -> Array:
    """How the last step moved theta. Under separation, this names the variables."""
    return problem.theta(last.best_point) - problem.theta(last.point)
