"""What a selection model must say about itself. Everything else is shared code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.numerics import normal

AnyArray = Any
"""A JAX or NumPy array. NumPy spares eager callers a compilation."""

Index = Mapping[str, Array]
"""The linear index of each equation, by name. Error parameters are on their link's scale."""
Predictions = Mapping[str, Callable[[Index], Array]]


@dataclass(frozen=True)
class Outcome:
    """An outcome equation, and the values of the selection variable at which it is seen."""

    name: str = "outcome"
    seen: tuple[int, ...] = (1,)


@dataclass(frozen=True)
class Parameter:
    """A parameter of the errors. Its bounds fix its link: identity, log or atanh."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    dependence: bool = False
    """Whether it ties the outcome to selection. The global search runs along these."""
    is_scale: bool = False
    """Whether it is in the outcome's units, which then set its start and its default prior."""
    start: float = 0.0
    """Where the optimiser starts, on the link's scale."""
    reach: float | None = None
    """How far the link may move from `start` before the parameter counts as on its boundary."""
    independent_at_zero: bool = True
    """Whether a dependence parameter's link is zero where the equations are independent."""
    prior: str | None = None
    """A default prior, such as "Gamma(2, 0.1)", where the usual one for its bounds will not do."""
    at_boundary: str = ""
    """What to tell the user if it ends there."""

    def __post_init__(self) -> None:
        if self.dependence and self.reach is None:
            object.__setattr__(self, "reach", 10.0)

    def describe_link(self) -> str:
        if (self.low, self.high) == (-1, 1):
            return f"atanh({self.name})"
        return (
            f"log({self.name})"
            if (self.low, self.high) == (0, math.inf)
            else f"the link of {self.name}"
        )

    def slope(self, index: AnyArray) -> AnyArray:
        """The derivative of `natural`."""
        xp = index.__array_namespace__()
        if self.low == -math.inf:
            return xp.ones_like(index)
        return (
            xp.exp(index)
            if self.high == math.inf
            else (self.high - self.low) / 2 / xp.cosh(index) ** 2
        )

    def natural(self, index: AnyArray) -> AnyArray:
        xp = index.__array_namespace__()
        if self.low == -math.inf:
            return index
        if self.high == math.inf:
            return self.low + xp.exp(index)
        return (self.high + self.low) / 2 + (self.high - self.low) / 2 * xp.tanh(index)

    def link(self, value: AnyArray) -> AnyArray:
        xp = value.__array_namespace__()
        if self.low == -math.inf:
            return value
        if self.high == math.inf:
            return xp.log(value - self.low)
        return xp.atanh((2 * value - self.high - self.low) / (self.high - self.low))


def scale(name: str = "sigma") -> Parameter:
    return Parameter(name, low=0.0, is_scale=True)


def correlation(name: str = "rho", reach: float = 10) -> Parameter:
    return Parameter(name, low=-1.0, high=1.0, dependence=True, reach=reach)


def correlated(a: Array, u: Array, v: Array) -> Array:
    """From uncorrelated errors of unit variance, one whose correlation with u is tanh(a)."""
    return jnp.tanh(a) * u + v / jnp.cosh(a)


@dataclass(frozen=True)
class Family(ABC):
    """One row's distribution, given a few linear indices.

    A family never sees design matrices, weights, frames or devices. Its methods work
    elementwise, on scalars and on arrays of rows alike.
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (Outcome(),)

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        """The log-density of (d, y). `d` is boolean; an unseen `y` arrives as a harmless value."""

    @abstractmethod
    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        """Draw (d, y), with the outcome filled in whether or not it is seen."""

    def predictions(self) -> Predictions:
        """Functions of the indices, by the name that `predict` takes."""
        return {
            "selection_index": lambda index: index["selection"],
            "selection_probability": self.selection_probability,
        }

    def selection_probability(self, index: Index) -> Array:
        return normal.cdf(index["selection"])

    @property
    def fitted_kind(self) -> str:
        """The prediction behind residuals. "{d}" stands for the row's own selection."""
        return "conditional_selected" if self.outcomes else "selection_probability"

    @property
    def unselected(self) -> "Family | None":
        """A cheaper family, of selection alone, whose density is the same where d = 0."""
        return None

    def shortcut(self) -> "Family | None":
        """`unselected`, unless a subclass has since replaced the density that it stood for."""
        for ancestor in type(self).__mro__:
            if "unselected" in vars(ancestor):
                return self.unselected
            if "logpdf" in vars(ancestor):
                break
        return None

    @property
    def selection_is_regressor(self) -> bool:
        """Whether d is a column of the outcome's design, as a treatment is."""
        return False

    @property
    def notes(self) -> Sequence[str]:
        """For the summary."""
        return ()

    def refined(self) -> "Family | None":
        """The same family with a finer quadrature, if it has one."""
        return None

    @property
    def outcome_rule(self) -> str:
        """What `admits` asks of the outcome, in words."""
        return "one that the model admits"

    @property
    def required_outcomes(self) -> Sequence[int]:
        """Values that must occur, or a parameter is not identified."""
        return ()

    def refusal(self, kind: str) -> str | None:
        """Why a prediction, though defined, would mislead."""
        return None

    def admits(self, y: AnyArray) -> AnyArray:
        """Which outcomes are possible. Use operators only: `y` may be a NumPy array."""
        return y == y

    def rough_index(self, y: Array) -> Array:
        """A guess at the outcome's index from the outcome alone, for starting values and priors."""
        return y

    def derived(self, index: Index) -> Mapping[str, Array]:
        """Functions of the error parameters to report beside them."""
        return {}

    def regimes(self, equation: str) -> tuple[int, ...]:
        """The values of d at which an equation enters the likelihood."""
        if equation == "selection":
            return (0, 1)
        own = [outcome for outcome in self.outcomes if outcome.name == equation]
        return tuple(sorted({d for outcome in own or self.outcomes for d in outcome.seen}))

    def rows_used(self, equation: str, d: AnyArray) -> AnyArray:
        regimes = self.regimes(equation)
        return (d & (1 in regimes)) | (~d & (0 in regimes))

    @property
    def equations(self) -> tuple[str, ...]:
        """The equations in the order of theta's blocks."""
        outcomes = (outcome.name for outcome in self.outcomes)
        return (*outcomes, "selection", *(parameter.name for parameter in self.parameters))


def by_index(function: Callable[[Index], Any], index: Index) -> tuple[Any, dict[str, Any]]:
    """A row-level function's values, and their derivatives in each index in turn."""
    values, push = jax.linearize(function, index)
    return values, {
        name: push({k: jnp.full_like(v, k == name) for k, v in index.items()}) for name in index
    }
