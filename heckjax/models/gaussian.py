"""Families with jointly normal errors, which the engine has a fast path for."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeGuard

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.models.family import (
    Family,
    Index,
    Outcome,
    Parameter,
    Predictions,
    correlated,
    correlation,
    scale,
)
from heckjax.numerics import normal


def suffix(outcome: Outcome) -> str:
    """What tells one outcome's sigma, rho and lambda from another's."""
    return outcome.name.removeprefix("outcome")


@dataclass(frozen=True)
class Gaussian(Family):
    """Probit selection, and linear outcomes whose errors are jointly normal with it.

    A row's log-density is log Phi of a linear index plus a quadratic, so the outcomes, and where
    each is seen, say all there is to say about the model. `threshold`, `log_probability` and
    `log_density` state it. `logpdf` and the fast path are both built from those three.
    """

    @property
    @abstractmethod
    def outcomes(self) -> tuple[Outcome, ...]: ...

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        ends = map(suffix, self.outcomes)
        return tuple(p for end in ends for p in (scale("sigma" + end), correlation("rho" + end)))

    def threshold(self, selection: Array, residual: Array, a: Array) -> Array:
        """The selection index given the outcome's standardised residual, where a = atanh(rho).

        It is (selection + rho r) / sqrt(1 - rho^2), without the difference that loses digits.
        """
        return jnp.cosh(a) * selection + jnp.sinh(a) * residual

    def log_probability(self, threshold: Array) -> Array:
        """Of being selected, at a threshold. Its sign is turned for the unselected."""
        return normal.log_cdf(threshold)

    def log_density(self, residual: Array, log_sigma: Array) -> Array:
        """Of an outcome, from its standardised residual."""
        return normal.log_pdf(residual) - log_sigma

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        selection = threshold = index["selection"]
        density = jnp.zeros_like(selection)
        for outcome in self.outcomes:
            log_sigma, a = index["sigma" + suffix(outcome)], index["rho" + suffix(outcome)]
            seen = self.rows_used(outcome.name, d)
            residual = jnp.where(seen, y - index[outcome.name], 0) * jnp.exp(-log_sigma)
            threshold = jnp.where(seen, self.threshold(selection, residual, a), threshold)
            density += jnp.where(seen, self.log_density(residual, log_sigma), 0)
        return density + self.log_probability(jnp.where(d, threshold, -threshold))

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        selection = index["selection"]
        u, v = jax.random.normal(key, (2, *selection.shape), selection.dtype)
        d, y = selection + u > 0, jnp.zeros_like(selection)
        for number, outcome in enumerate(self.outcomes):
            sigma, a = jnp.exp(index["sigma" + suffix(outcome)]), index["rho" + suffix(outcome)]
            value = index[outcome.name] + sigma * correlated(a, u, v)
            y = jnp.where(self.rows_used(outcome.name, d), value, y) if number else value
        return d, y

    def predictions(self) -> Predictions:
        return {
            **super().predictions(),
            "inverse_mills": lambda index: normal.mills(index["selection"]),
        }

    def derived(self, index: Index) -> Mapping[str, Array]:
        return {"lambda" + suffix(o): self.covariance(o, index) for o in self.outcomes}

    def covariance(self, outcome: Outcome, index: Index) -> Array:
        """lambda = rho * sigma, the covariance of the outcome's error with selection's."""
        return jnp.tanh(index["rho" + suffix(outcome)]) * jnp.exp(index["sigma" + suffix(outcome)])

    def mean(self, outcome: Outcome, given: int, index: Index) -> Array:
        """The outcome's expected value among rows with d = `given`."""
        return index[outcome.name] + self.covariance(outcome, index) * self.control(given, index)

    def control(self, given: int, index: Index) -> Array:
        """The mean of selection's error among rows with d = `given`."""
        sign = 2 * given - 1
        return sign * normal.mills(sign * index["selection"])

    def regimes(self, equation: str) -> tuple[int, ...]:
        own = (
            o.seen for o in self.outcomes if equation in ("sigma" + suffix(o), "rho" + suffix(o))
        )
        return next(own, super().regimes(equation))


_STATEMENT = {
    name: vars(Gaussian)[name] for name in ("threshold", "log_probability", "log_density", "logpdf")
}


def is_gaussian(family: Family) -> TypeGuard[Gaussian]:
    """Whether its density is the one stated here. A subclass that changes it has no fast path."""
    return isinstance(family, Gaussian) and all(
        getattr(type(family), name) is method for name, method in _STATEMENT.items()
    )
