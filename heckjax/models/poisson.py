"""A count outcome with a lognormal random effect that is tied to selection (Terza 1998)."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from heckjax.models.binary import Probit
from heckjax.models.family import (
    AnyArray,
    Family,
    Index,
    Parameter,
    Predictions,
    correlated,
    correlation,
)
from heckjax.numerics import normal
from heckjax.numerics.quadrature import log_integral

_SIGMA = Parameter(
    "sigma",
    low=0.0,
    start=-0.7,
    reach=5,
    at_boundary=(
        "sigma runs to zero: the counts show no overdispersion, so selection cannot bias a "
        "plain Poisson model."
    ),
)


@dataclass(frozen=True)
class Poisson(Family):
    nodes: int = 40
    """Of the quadrature. `fit` doubles them until the likelihood no longer moves."""
    outcome_rule = "a count (0, 1, 2, ...)"
    unselected = Probit()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return _SIGMA, correlation(reach=4)

    def refined(self) -> Family | None:
        return replace(self, nodes=2 * self.nodes) if self.nodes < 300 else None

    def admits(self, y: AnyArray) -> AnyArray:
        return (y % 1 == 0) & (y >= 0)

    def rough_index(self, y: Array) -> Array:
        return jnp.log(y + 0.5)

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        a = index["rho"]
        given = jnp.broadcast_arrays(
            index["outcome"],
            jnp.exp(index["sigma"]),
            jnp.cosh(a) * index["selection"],
            jnp.sinh(a),
            y,
        )
        mean, sigma, intercept, slope, y = given

        def log_integrand(e: Array) -> Array:
            rate = mean[None] + sigma[None] * e
            return (
                y[None] * rate
                - jnp.exp(rate)
                + normal.log_pdf(e)
                + normal.log_cdf(intercept[None] + slope[None] * e)
            )

        low, middle, high = _limits(*lax.stop_gradient(given))
        halves = (
            log_integral(log_integrand, *ends, self.nodes // 2)
            for ends in ((low, middle), (middle, high))
        )
        return jnp.where(
            d, jnp.logaddexp(*halves) - gammaln(y + 1), normal.log_cdf(-index["selection"])
        )

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        selection, a = index["selection"], index["rho"]
        first, second = jax.random.split(key)
        u, v = jax.random.normal(first, (2, *selection.shape), selection.dtype)
        rate = jnp.exp(index["outcome"] + jnp.exp(index["sigma"]) * correlated(a, u, v))
        return selection + u > 0, jax.random.poisson(second, rate).astype(selection.dtype)

    def predictions(self) -> Predictions:
        def mean(index: Index) -> Array:
            return jnp.exp(index["outcome"] + jnp.exp(2 * index["sigma"]) / 2)

        def selected(index: Index) -> Array:
            shifted = index["selection"] + jnp.tanh(index["rho"]) * jnp.exp(index["sigma"])
            return mean(index) * jnp.exp(
                normal.log_cdf(shifted) - normal.log_cdf(index["selection"])
            )

        return {**super().predictions(), "unconditional": mean, "conditional_selected": selected}


def _limits(
    mean: Array, sigma: Array, intercept: Array, slope: Array, y: Array
) -> tuple[Array, Array, Array]:
    """The log-concave integrand's mode, and where it has fallen by e^-22 on each side."""

    def shape(e: Array) -> tuple[Array, Array, Array]:
        rate = jnp.exp(mean + sigma * e)
        log_cdf, mills, delta = normal.tail(intercept + slope * e)
        value = y * sigma * e - rate - e**2 / 2 + log_cdf
        return value, sigma * (y - rate) - e + slope * mills, sigma**2 * rate + 1 + slope**2 * delta

    def toward_mode(_: Array, e: Array) -> Array:
        _, first, second = shape(e)
        return e + jnp.minimum(first / second, 2 / sigma)

    precision = sigma**2 * (y + 0.5)
    mode = lax.fori_loop(
        0, 12, toward_mode, (jnp.log(y + 0.5) - mean) / sigma * precision / (1 + precision)
    )
    top, _, curvature = shape(mode)

    def end(sign: int) -> Array:
        # Newton's method on the root of the fall, which is linear for a normal shape.
        def step(_: Array, distance: Array) -> Array:
            value, first, _ = shape(mode + sign * distance)
            fall = jnp.maximum(top - value, 1e-6)
            move = 2 * (jnp.sqrt(22 * fall) - fall) / jnp.maximum(-sign * first, 1e-6)
            return jnp.clip(distance + move, distance / 4, jnp.minimum(4 * distance, 6.7))

        return mode + sign * lax.fori_loop(0, 5, step, 4 / jnp.sqrt(curvature))

    return end(-1), mode, end(1)
