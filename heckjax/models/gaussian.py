"""Families with jointly normal errors, which the engine has a fast path for."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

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
    each is seen, say all there is to say about the model.
    """

    @property
    @abstractmethod
    def outcomes(self) -> tuple[Outcome, ...]: ...

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        ends = map(suffix, self.outcomes)
        return tuple(p for end in ends for p in (scale("sigma" + end), correlation("rho" + end)))

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        selection = threshold = index["selection"]
        density = jnp.zeros_like(selection)
        for outcome in self.outcomes:
            log_sigma, a = index["sigma" + suffix(outcome)], index["rho" + suffix(outcome)]
            seen = self.rows_used(outcome.name, d)
            residual = jnp.where(seen, y - index[outcome.name], 0) * jnp.exp(-log_sigma)
            # (selection + rho r) / sqrt(1 - rho^2), without the difference that loses digits.
            threshold = jnp.where(seen, jnp.cosh(a) * selection + jnp.sinh(a) * residual, threshold)
            density += jnp.where(seen, normal.log_pdf(residual) - log_sigma, 0)
        return density + normal.log_cdf(jnp.where(d, threshold, -threshold))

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
