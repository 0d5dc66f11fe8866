"""Models of selection alone."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.models.family import Family, Index, Outcome, Parameter
from heckjax.models.gaussian import Gaussian


@dataclass(frozen=True)
class Probit(Gaussian):
    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return ()


@dataclass(frozen=True)
class Logit(Family):
    """Its selection index is the log-odds."""

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return ()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return ()

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        return jax.nn.log_sigmoid(jnp.where(d, index["selection"], -index["selection"]))

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        log_odds = index["selection"]
        return log_odds + jax.random.logistic(key, log_odds.shape, log_odds.dtype) > 0, 0 * log_odds

    def selection_probability(self, index: Index) -> Array:
        return jax.nn.sigmoid(index["selection"])
