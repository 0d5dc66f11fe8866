"""The naive baseline: a normal linear model on the selected rows, as if selection were random."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.models.family import Family, Index, Parameter, Predictions, scale
from heckjax.numerics import normal


@dataclass(frozen=True)
class Linear(Family):
    fitted_kind = "unconditional"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (scale(),)

    @property
    def equations(self) -> tuple[str, ...]:
        return ("outcome", "sigma")

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        residual = (y - index["outcome"]) * jnp.exp(-index["sigma"])
        return jnp.where(d, normal.log_pdf(residual) - index["sigma"], 0)

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        mean = index["outcome"]
        noise = jax.random.normal(key, mean.shape, mean.dtype)
        return jnp.ones(mean.shape, bool), mean + jnp.exp(index["sigma"]) * noise

    def predictions(self) -> Predictions:
        return {"unconditional": lambda index: index["outcome"]}
