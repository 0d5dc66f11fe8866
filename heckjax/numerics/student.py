"""Student's t distribution, differentiable in its degrees of freedom, which `betainc` is not.

With t = sqrt(df) sinh(w), the tail beyond t is a constant times the integral of cosh(w)^-df. Its
derivatives in df are the moments of log cosh(w), so one quadrature gives them all.
"""

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.numerics.quadrature import nodes_between

_NODES = 36


def _log_cosh(w: Array) -> Array:
    return w + jnp.log1p(jnp.expm1(-2 * w) / 2)


def _moments(start: Array, df: Array) -> tuple[Array, Array, Array]:
    """The log of the integral from `start`, and the mean and variance of log cosh's rise."""
    base = _log_cosh(start)
    far = base + 34 / df
    w, log_weights = nodes_between(start, far + jnp.log1p(jnp.sqrt(-jnp.expm1(-2 * far))), _NODES)
    excess = _log_cosh(w) - base[None]
    mass = jnp.exp(log_weights - df[None] * excess)
    total = mass.sum(0)
    mean = (mass * excess).sum(0) / total
    return jnp.log(total) - df * base, mean, (mass * excess**2).sum(0) / total - mean**2


@jax.custom_jvp
def _tail(start: Array, df: Array) -> tuple[Array, Array]:
    return _moments(start, df)[:2]


@_tail.defjvp
def _tail_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (start, df), (d_start, d_df) = primals, tangents
    log_total, mean, variance = _moments(start, df)
    hazard = jnp.exp(-df * _log_cosh(start) - log_total)
    slopes = (
        -hazard * d_start - (mean + _log_cosh(start)) * d_df,
        (hazard * mean - jnp.tanh(start)) * d_start - variance * d_df,
    )
    return (log_total, mean), slopes


@jax.custom_jvp
def _log_tail(start: Array, df: Array) -> Array:
    return _tail(start, df)[0]


@_log_tail.defjvp
def _log_tail_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (start, df), (log_total, mean) = primals, _tail(*primals)
    base = _log_cosh(start)
    return log_total, -jnp.exp(-df * base - log_total) * tangents[0] - (mean + base) * tangents[1]


def _log_constant(df: Array) -> Array:
    """log Gamma((df + 1)/2) - log Gamma(df/2) - log(pi)/2, by Stirling's series after ten steps up.

    It is cheaper than two log-gammas and their derivatives on each row, and does not cancel.
    """
    x, product = df / 2, jnp.ones_like(df)
    for step in range(10):
        product *= (x + step) / (x + step + 0.5)
    r = 1 / (x + 10)
    series = r * (
        -1 / 8 + r**2 * (1 / 192 + r**2 * (-1 / 640 + r**2 * (17 / 14336 - r**2 * 31 / 18432)))
    )
    return jnp.log(product) - jnp.log(r * jnp.pi) / 2 + series


def log_pdf(t: Array, df: Array) -> Array:
    return _log_constant(df) - jnp.log(df) / 2 - (df + 1) / 2 * jnp.log1p(t**2 / df)


def log_cdf(t: Array, df: Array) -> Array:
    t, df = jnp.broadcast_arrays(t, df)
    left = t < 0
    tail = _log_constant(df) + _log_tail(jnp.arcsinh(jnp.where(left, -t, t) / jnp.sqrt(df)), df)
    return jnp.where(left, tail, jnp.log1p(-jnp.exp(tail)))
