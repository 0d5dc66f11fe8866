"""Selection with bivariate Student-t errors (Marchenko and Genton 2012)."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.models.family import (
    Family,
    Index,
    Parameter,
    Predictions,
    correlated,
    correlation,
    scale,
)
from heckjax.numerics import student

_MOST_DF = 10_000.0
_DF = Parameter(
    "df",
    low=0.0,
    high=_MOST_DF,
    start=math.log(8 / _MOST_DF) / 2,
    reach=6,
    prior="Gamma(2, 0.1)",
    at_boundary="The degrees of freedom run to infinity: the errors look normal. Use "
    "model='heckman'.",
)


@dataclass(frozen=True)
class StudentT(Family):
    """`sigma` is the errors' scale, not their standard deviation."""

    @property
    def name(self) -> str:
        return "Student-t"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return scale(), correlation(reach=6), _DF

    def regimes(self, equation: str) -> tuple[int, ...]:
        return (0, 1) if equation == "df" else super().regimes(equation)

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        selection, a, df = index["selection"], index["rho"], _DF.natural(index["df"])
        r = (y - index["outcome"]) * jnp.exp(-index["sigma"])
        # Given the outcome's error, selection's is t with one more degree of freedom.
        given = (jnp.cosh(a) * selection + jnp.sinh(a) * r) * jnp.sqrt((df + 1) / (df + r**2))
        chosen = student.log_cdf(jnp.where(d, given, -selection), jnp.where(d, df + 1, df))
        return chosen + jnp.where(d, student.log_pdf(r, df) - index["sigma"], 0)

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        selection, df = index["selection"], _DF.natural(index["df"])
        first, second = jax.random.split(key)
        spread = jnp.sqrt(df / jax.random.chisquare(second, df, selection.shape, selection.dtype))
        u, v = jax.random.normal(first, (2, *selection.shape), selection.dtype) * spread[None]
        error = correlated(index["rho"], u, v)
        return selection + u > 0, index["outcome"] + jnp.exp(index["sigma"]) * error

    def selection_probability(self, index: Index) -> Array:
        return jnp.exp(student.log_cdf(index["selection"], _DF.natural(index["df"])))

    def _mean(self, sign: int, index: Index) -> Array:
        t, df = sign * index["selection"], _DF.natural(index["df"])
        mills = (
            jnp.exp(student.log_pdf(t, df) - student.log_cdf(t, df))
            * (df + t**2)
            / jnp.where(df > 1, df - 1, jnp.nan)
        )
        return index["outcome"] + sign * jnp.tanh(index["rho"]) * jnp.exp(index["sigma"]) * mills

    def predictions(self) -> Predictions:
        return {
            **super().predictions(),
            "unconditional": lambda index: index["outcome"],
            "conditional_selected": partial(self._mean, 1),
            "conditional_unselected": partial(self._mean, -1),
        }
