"""Gauss-Legendre quadrature in log space, elementwise over arrays of intervals."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp
from numpy.polynomial.legendre import leggauss


def nodes_between(low: Array, high: Array, count: int) -> tuple[Array, Array]:
    """Nodes, and the logs of their weights, along a new first axis."""
    nodes, weights = (
        jnp.asarray(x, low.dtype).reshape(-1, *[1] * low.ndim) for x in leggauss(count)
    )
    half = jnp.maximum((high - low) / 2, jnp.finfo(low.dtype).tiny ** 0.25)[None]
    return high[None] - half + half * nodes, jnp.log(weights) + jnp.log(half)


def log_integral(
    log_integrand: Callable[[Array], Array], low: Array, high: Array, count: int
) -> Array:
    """The limits count as constants: the integrand must vanish there, or go on in another piece."""
    nodes, log_weights = nodes_between(lax.stop_gradient(low), lax.stop_gradient(high), count)
    return logsumexp(log_integrand(nodes) + log_weights, axis=0)


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)), for x < 0."""
    near = x > -0.7
    return jnp.where(
        near,
        jnp.log(-jnp.expm1(jnp.where(near, x, -1))),
        jnp.log1p(-jnp.exp(jnp.where(near, -1, x))),
    )
