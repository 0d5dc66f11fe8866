"""What a selection model must say about itself. Everything else is shared code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

AnyArray = Any
"""A JAX or NumPy array. NumPy spares eager callers a compilation."""

Index = Mapping[str, Array]
"""The linear index of each equation, by name. Error parameters are on their link's scale."""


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

    def log_jacobian(self, index: Array) -> Array:
        """Of `natural`, up to a constant."""
        if self.low == -math.inf:
            return jnp.zeros_like(index)
        return index if self.high == math.inf else -2 * jnp.logaddexp(index, -index)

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


def correlation(name: str = "rho") -> Parameter:
    return Parameter(name, low=-1.0, high=1.0, dependence=True)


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

    def predictions(self) -> Mapping[str, Callable[[Index], Array]]:
        """Functions of the indices, by the name that `predict` takes."""
        return {"selection_index": lambda index: index["selection"]}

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
