"""Copulas' conditional distributions, as log-odds that stay finite in the tails.

Each function takes the normal scores of u and v, and gives log((1 - h) / h) for h = dC(u, v)/dv.
Probabilities near one are carried as log(-log p).
"""

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.numerics import normal
from heckjax.numerics.quadrature import log1mexp, nodes_between
from heckjax.numerics.smooth import log_expm1_exp, log_softplus, logaddexp


def _loglog(score: Array) -> Array:
    """log(-log Phi(score))."""
    # Far to the right, -log Phi is the upper tail's mass, which would underflow.
    far = score > 8.5
    log_cdf = normal.log_cdf(jnp.where(far, -score, score))
    return jnp.where(far, log_cdf, jnp.log(-log_cdf))


def _log_exprel(x: Array) -> Array:
    """log((exp(x) - 1) / x)."""
    small = jnp.abs(x) < 0.03
    size = jnp.where(small, 1, jnp.abs(x))
    return x / 2 + jnp.where(
        small, x**2 / 24 - x**4 / 2880 + x**6 / 181440, size / 2 + log1mexp(-size) - jnp.log(size)
    )


def gaussian(u: Array, v: Array, theta: Array) -> Array:
    score = (u - theta * v) / jnp.sqrt((1 - theta) * (1 + theta))
    return normal.log_cdf(-score) - normal.log_cdf(score)


def frank(u: Array, v: Array, theta: Array) -> Array:
    below, above = normal.log_cdf(u), normal.log_cdf(-u)
    rest = _log_exprel(-theta * jnp.exp(above)) - _log_exprel(-theta * jnp.exp(below))
    return above - below + theta * (normal.cdf(v) - jnp.exp(below)) + rest


def clayton(u: Array, v: Array, theta: Array) -> Array:
    inner = theta * normal.log_cdf(v) + log_expm1_exp(jnp.log(theta) + _loglog(u))
    return log_expm1_exp(jnp.log1p(1 / theta) + log_softplus(inner))


def gumbel(u: Array, v: Array, theta: Array) -> Array:
    y = _loglog(v)
    inner = log_softplus(theta * (_loglog(u) - y)) - jnp.log(theta)
    return log_expm1_exp(logaddexp(y + log_expm1_exp(inner), jnp.log(theta - 1) + inner))


def joe(u: Array, v: Array, theta: Array) -> Array:
    inner = theta * normal.log_cdf(-u) + log_expm1_exp(jnp.log(theta) + _loglog(-v))
    margin = log_softplus(-log_expm1_exp(jnp.log(theta) + _loglog(-u)))
    return log_expm1_exp(logaddexp(jnp.log1p(-1 / theta) + log_softplus(inner), margin))


def fgm(u: Array, v: Array, theta: Array) -> Array:
    tilt, below, above = theta * (1 - 2 * normal.cdf(v)), normal.log_cdf(u), normal.log_cdf(-u)
    return above - below + jnp.log1p(-tilt * jnp.exp(below)) - jnp.log1p(tilt * jnp.exp(above))


def amh(u: Array, v: Array, theta: Array) -> Array:
    below, above, beyond = normal.log_cdf(u), normal.log_cdf(-u), theta * normal.cdf(-v)
    top = (1 - beyond) ** 2 + (theta - beyond**2) * jnp.exp(below)
    return above - below + jnp.log(top) - jnp.log1p(-theta * jnp.exp(above))


def frank_tau(theta: Array) -> Array:
    # 1 - 4 (1 - Debye(theta)) / theta, with the part that cancels near zero taken out.
    size = jnp.abs(theta)
    x, log_weights = nodes_between(jnp.zeros_like(size), jnp.minimum(size, 40), 48)
    integral = jnp.exp(log_weights - _log_exprel(x)).sum(0)
    small = size < 0.03
    size = jnp.where(small, 1, size)
    return jnp.where(
        small, theta / 9 - theta**3 / 900, jnp.sign(theta) * (1 - 4 / size + 4 * integral / size**2)
    )


def joe_tau(theta: Array) -> Array:
    # The slope of the digamma function from 2 to 2/theta + 1, which has no pole at theta = 2.
    f, log_weights = nodes_between(jnp.zeros_like(theta), jnp.ones_like(theta), 12)
    return 1 - 2 / theta * (
        jnp.exp(log_weights) * jax.scipy.special.polygamma(1, 2 + f * (2 / theta - 1))
    ).sum(0)


def amh_tau(theta: Array) -> Array:
    small = jnp.abs(theta) < 0.01
    t = jnp.where(small, 0.5, theta)
    exact = 1 - 2 * (t + jax.scipy.special.xlog1py((1 - t) ** 2, -t)) / (3 * t**2)
    return jnp.where(
        small, theta * (2 / 9 + theta * (1 / 18 + theta * (1 / 45 + theta / 90))), exact
    )
