"""A likelihood as the solver sees it: in coordinates of unit scale, with two derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.models import Family
from heckjax.numerics.linalg import matmul
from heckjax.numerics.smooth import closed_form
from heckjax.solvers.status import Status, first_of


class Derivatives(NamedTuple):
    value: Array
    """The log-likelihood, less `Problem.constant`."""
    score: Array
    information: Array
    """Minus the Hessian."""
    sums: Any = None
    """Whatever else the pass over the rows gave, which the problem may use again."""


class Objective(Protocol):
    """All that Newton's method needs."""

    @property
    def size(self) -> Array: ...

    def needs_float64(self, point: Array) -> Array | bool: ...

    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives: ...


class Geometry(NamedTuple):
    """What each coordinate is. They are laid out as theta is."""

    blocks: dict[str, slice]
    dependence: tuple[int, ...]
    """Each dependence parameter's own coordinate: with a formula, its intercept."""
    searched: np.ndarray
    """Marks the coordinates that the search runs along: those, and their formulas' slopes."""
    reaches: np.ndarray
    """How far out each coordinate's boundary counts as reached. Most have none."""
    indices: np.ndarray
    """Marks the coefficients of selection and of the outcomes."""

    @staticmethod
    def of(family: Family, blocks: dict[str, slice], dtype: Any) -> "Geometry":
        width = blocks[family.equations[-1]].stop
        searched, reaches = np.zeros(width, bool), np.full(width, np.inf, dtype)
        indices = np.ones(width, bool)
        # Past 5.5, float32 cannot tell rho from one.
        most = np.inf if dtype == jnp.float64 else 5.5
        for parameter in family.parameters:
            block = blocks[parameter.name]
            indices[block], searched[block] = False, parameter.dependence
            if parameter.reach:
                own = block if parameter.dependence else block.start
                reaches[own] = min(parameter.reach, most)
        dependence = tuple(blocks[p.name].start for p in family.parameters if p.dependence)
        return Geometry(blocks, dependence, searched, reaches, indices)


@dataclass(frozen=True)
class Problem(ABC):
    """One data set's likelihood. Dependence parameters keep their link's scale."""

    geometry: Geometry
    size: Array
    """The weighted number of rows, which sets the scale of the information."""
    constant: Array
    """The part of the log-likelihood that no coordinate moves."""
    start: Array
    """A guess at the maximum with the dependence parameters at zero."""
    live: Array
    """Marks the coordinates that are not padding."""
    collinear: Array
    """Marks the coefficients of columns that earlier ones explain."""
    status: Array
    """What is wrong with the data, if anything."""

    @abstractmethod
    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives:
        """One pass over the rows. Where `exact` is false, seven digits will do."""

    @abstractmethod
    def theta(self, point: Array) -> Array: ...

    @abstractmethod
    def point(self, theta: Array) -> Array: ...

    @property
    def blocks(self) -> dict[str, slice]:
        return self.geometry.blocks

    @property
    def tolerance(self) -> Array:
        """The decrement at which one more Newton step reaches the limit of the arithmetic."""
        return (1e-12 if self.start.dtype == jnp.float64 else 1e-9) * self.size

    @property
    def is_tiny(self) -> bool:
        """Whether a pass is a few short products, made by none but heckjax's own code."""
        return False

    def needs_float64(self, point: Array) -> Array | bool:
        """Whether only exact derivatives are to be had at this point."""
        return True

    def ceiling(self, point: Array, step: Array, at: Derivatives, direction: Array) -> Array:
        """A bound on the log-likelihood from here to the end of a walk in `direction`.

        In general none is known, so a valley this deep is taken to hide nothing higher beyond it.
        """
        return at.value + 20 + 0.05 * self.size


def by_autodiff(function: Callable[[Array], Array], point: Array) -> Derivatives:
    (value, score), push = jax.linearize(jax.value_and_grad(function), point)
    return Derivatives(value, score, -jax.vmap(push)(jnp.eye(len(point), dtype=point.dtype))[1])


def either(one: Array | bool, other: Array | bool) -> Array | bool:
    """`one | other`, which stays a Python bool where that can be known before the run."""
    return True if one is True or other is True else one | other


def differentiable(problem: Objective, exact: bool) -> Callable[[Array], Array]:
    """The likelihood's value, with two orders of autodiff routed through `derivatives`."""

    def three_orders(point: Array) -> tuple[Array, Array, Array]:
        at = problem.derivatives(point, either(exact, problem.needs_float64(point)))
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
