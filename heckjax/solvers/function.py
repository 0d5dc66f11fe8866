"""Any differentiable function of a flat vector, as a problem for the solver."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.solvers.problem import Derivatives, Geometry, Problem, by_autodiff
from heckjax.solvers.status import Status, first_of


@dataclass(frozen=True)
class FunctionProblem(Problem):
    """Its coordinates are theta itself, so their scale is whatever the function's is."""

    function: Callable[[Array], Array]

    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives:
        return by_autodiff(self.function, point)

    def theta(self, point: Array) -> Array:
        return point

    def point(self, theta: Array) -> Array:
        return theta


def function_problem(
    function: Callable[[Array], Array], start: Array, size: int
) -> FunctionProblem:
    """`size` is the number of rows, which sets only the tolerance."""
    none, at = np.zeros(len(start), bool), by_autodiff(function, start)
    finite = jnp.isfinite(at.value) & jnp.isfinite(at.score).all()
    return FunctionProblem(
        geometry=Geometry({}, (), none, np.full(len(start), np.inf, start.dtype), none),
        size=jnp.asarray(size, start.dtype),
        constant=jnp.zeros((), start.dtype),
        start=start,
        live=jnp.asarray(~none),
        collinear=jnp.asarray(none),
        status=first_of((~finite, Status.INVALID_DATA)),
        function=function,
    )
