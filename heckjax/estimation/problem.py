"""A likelihood as the optimiser sees it: in coordinates of unit scale, with two derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.estimation.status import Status, first_of
from heckjax.models import Family
from heckjax.numerics.linalg import matmul
from heckjax.numerics.smooth import closed_form


class Plan(NamedTuple):
    """How to lay out the work for a device. It changes the speed, never the answer."""

    block: int = 512
    """Rows summed at a time in a large data set."""
    mixed: bool = False
    """Whether to travel in float32 and arrive in float64."""
    products: bool = True
    """Whether a small data set keeps its rows' outer products. Only Hessians repay them."""


class Derivatives(NamedTuple):
    value: Array
    """The log-likelihood, less `Problem.constant`."""
    score: Array
    information: Array
    """Minus the Hessian."""
    sums: Any = None
    """Whatever the problem needs again in `ceiling`."""


class Problem(Protocol):
    """Coordinates are laid out as theta is, and dependence parameters keep their scale."""

    @property
    def blocks(self) -> dict[str, slice]: ...

    @property
    def dependence(self) -> tuple[int, ...]:
        """The coordinates that the global search runs along."""

    @property
    def reaches(self) -> dict[int, float]:
        """The coordinates that have a boundary, and how far out it counts as reached."""

    @property
    def size(self) -> Array:
        """The weighted number of rows, which sets the scale of the information."""

    @property
    def constant(self) -> Array: ...

    @property
    def start(self) -> Array:
        """A guess at the maximum with the dependence parameters at zero."""

    @property
    def collinear(self) -> Array:
        """Which coefficients belong to columns that earlier ones explain."""

    @property
    def status(self) -> Array:
        """What is wrong with the data, if anything."""

    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives:
        """Where `exact` is false, seven digits will do."""

    def theta(self, point: Array) -> Array: ...

    def point(self, theta: Array) -> Array: ...

    def ceiling(self, point: Array, step: Array, at: Derivatives, axis: int, sign: Array) -> Array:
        """A bound on the log-likelihood from here to the `sign` end of a dependence axis."""


def differentiable(problem: Problem, exact: bool) -> Callable[[Array], Array]:
    """The likelihood's value, with two orders of autodiff routed through `derivatives`."""

    def three_orders(point: Array) -> tuple[Array, Array, Array]:
        at = problem.derivatives(point, exact)
        return at.value, at.score, -at.information

    return closed_form(three_orders, matmul)


def data_status(counts: Array, finite: Array, collinear: Array, noisy: Array) -> Array:
    """`counts` are the weights of the two regimes; `noisy` is false for a perfect fit."""
    return first_of(
        (~(finite & jnp.isfinite(counts).all()), Status.INVALID_DATA),
        (counts[1] == 0, Status.NONE_SELECTED),
        (counts[0] == 0, Status.ALL_SELECTED),
        (collinear.any(), Status.RANK_DEFICIENT),
        (~noisy, Status.PERFECT_FIT),
    )


def reaches_of(family: Family, blocks: dict[str, slice], dtype: Any) -> dict[int, float]:
    # Past 5.5, float32 cannot tell rho from one.
    most = np.inf if dtype == jnp.float64 else 5.5
    return {blocks[p.name].start: min(p.reach, most) for p in family.parameters if p.reach}
