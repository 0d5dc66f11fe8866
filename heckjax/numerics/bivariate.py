"""The bivariate normal log-CDF, accurate in the tails to second order.

Owen's T identity cancels there. Instead the errors are rotated into independent parts, and the
narrower is integrated out. The integrand is then positive and smooth for any correlation. The
derivatives have closed forms.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from heckjax.numerics import normal
from heckjax.numerics.quadrature import log1mexp, nodes_between

_NODES = 28


def _range_of(end: Array, intercept: Array, slope: Array) -> tuple[Array, Array]:
    """Where phi(x) Phi(intercept + slope x), of log-curvature 1 to 2, has mass below `end`."""
    mode = -slope * jnp.minimum(intercept, 0) / (1 + slope**2)
    for _ in range(2):
        _, mills, delta = normal.tail(intercept + slope * mode)
        mode += (slope * mills - mode) / (1 + slope**2 * delta)
    top = jnp.minimum(mode, end)
    rise = jnp.maximum(slope * normal.mills(intercept + slope * top) - top, 0)
    low, high = top - 56 / (rise + jnp.sqrt(rise**2 + 56)), jnp.minimum(end, mode + 7.5)
    return low, high


@jax.custom_jvp
def _log_cdf(h: Array, k: Array, a: Array) -> Array:
    h, k = jnp.minimum(h, k), jnp.maximum(h, k)
    positive = a >= 0
    wide, slope = jnp.sqrt(jax.nn.sigmoid(2 * jnp.abs(a))), jnp.exp(-jnp.abs(a))
    end = jnp.where(positive, h - k, h + k) / (2 * wide * slope)
    # With positive correlation, each limit binds on one side of `end`. With negative, both bind
    # below it, and the two pieces are the halves of that one range.
    ends = jnp.stack([end, jnp.where(positive, -end, end)])
    intercepts = jnp.stack([jnp.where(positive, k, h), h]) / wide
    slope = jnp.where(positive, slope, -slope)
    low, high = _range_of(ends, intercepts, slope[None])
    middle = (low + high) / 2
    low = low.at[1].set(jnp.where(positive, low[1], middle[1]))
    high = high.at[0].set(jnp.where(positive, high[0], middle[0]))
    x, log_weights = nodes_between(low, high, _NODES)
    inside = normal.log_cdf(intercepts[None] + slope[None, None] * x)
    outside = normal.log_cdf(-(k / wide)[None, None] - slope[None, None] * x)
    between = log1mexp(jnp.minimum(outside - inside, -jnp.finfo(h.dtype).tiny))
    terms = normal.log_pdf(x) + inside + jnp.where(positive[None, None], 0, between) + log_weights
    return jnp.minimum(logsumexp(terms, axis=(0, 1)), 0)


@_log_cdf.defjvp
def _log_cdf_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    (h, k, a), value = primals, _log_cdf(*primals)
    given_h, given_k = jnp.cosh(a) * k - jnp.sinh(a) * h, jnp.cosh(a) * h - jnp.sinh(a) * k
    slopes = (
        jnp.exp(normal.log_pdf(h) + normal.log_cdf(given_h) - value),
        jnp.exp(normal.log_pdf(k) + normal.log_cdf(given_k) - value),
        jnp.exp(normal.log_pdf(h) + normal.log_pdf(given_h) - value) / jnp.cosh(a),
    )
    return value, slopes[0] * tangents[0] + slopes[1] * tangents[1] + slopes[2] * tangents[2]


def log_cdf(h: Array, k: Array, a: Array) -> Array:
    """log P(U < h, V < k) for standard normals with correlation tanh(a)."""
    return _log_cdf(*jnp.broadcast_arrays(h, k, a))


def log_band(h: Array, low: Array, high: Array, a: Array, has_low: Array, has_high: Array) -> Array:
    """log P(U < h, low < V < high). An end that is absent is infinite, whatever its value."""
    # Take the difference in the nearer tail of V given U < h, so that it does not cancel.
    above = has_low & (~has_high | (low + high > -2 * jnp.tanh(a) * normal.mills(h)))
    near = jnp.where(above, -low, high)
    far = jnp.where(above, -high, low)
    a = jnp.where(above, -a, a)
    both = has_low & has_high
    larger, smaller = log_cdf(h[None], jnp.stack([near, jnp.where(both, far, near - 1)]), a[None])
    gap = jnp.minimum(smaller - larger, -jnp.finfo(h.dtype).eps)
    return larger + jnp.where(both, log1mexp(jnp.where(both, gap, -1)), 0)
