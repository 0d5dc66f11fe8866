"""Functions with their first two derivatives in closed form.

Autodiff through their guards and quotients would cost several times as much as the values do.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# Below this, exp(x) is lost beside one.
_TINY = -36.0


def closed_form(
    function: Callable[[Array], tuple[Array, Array, Array]],
    times: Callable[[Array, Array], Array] = jnp.multiply,
) -> Callable[[Array], Array]:
    """From a function that gives its value, slope and curvature, one that autodiff can use.

    `times` applies a derivative to a tangent. For a function of a vector, it is `matmul`.
    """

    @jax.custom_jvp
    def value_and_slope(x: Array) -> tuple[Array, Array]:
        return function(x)[:2]

    @value_and_slope.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
        value, slope, curvature = function(*primals)
        return (value, slope), (times(slope, *tangents), times(curvature, *tangents))

    @jax.custom_jvp
    @wraps(function)
    def value(x: Array) -> Array:
        return function(x)[0]

    @value.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        found, slope = value_and_slope(*primals)
        return found, times(slope, *tangents)

    return value


def three_orders(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """An elementwise function's value, slope and curvature, by autodiff."""
    ones = jnp.ones_like(x)
    (value, slope), (_, curvature) = jax.jvp(
        lambda x: jax.jvp(function, (x,), (ones,)), (x,), (ones,)
    )
    return value, slope, curvature


def _softplus(x: Array) -> tuple[Array, Array, Array]:
    """log(1 + exp(x)), its slope, and one minus that."""
    positive = x > 0
    small = jnp.exp(jnp.where(positive, -x, x))
    larger = 1 / (1 + small)
    slope, rest = (jnp.where(side, larger, small * larger) for side in (positive, ~positive))
    return jnp.where(positive, x, 0) + jnp.log1p(small), slope, rest


@closed_form
def log_sigmoid(x: Array) -> tuple[Array, Array, Array]:
    value, slope, rest = _softplus(-x)
    return -value, slope, -slope * rest


def logaddexp(a: Array, b: Array) -> Array:
    first = a > b
    return jnp.where(first, a, b) - log_sigmoid(jnp.where(first, a - b, b - a))


@closed_form
def log_softplus(x: Array) -> tuple[Array, Array, Array]:
    value, rise, rest = _softplus(jnp.maximum(x, _TINY))
    slope = rise / value
    return jnp.where(x < _TINY, x, jnp.log(value)), slope, slope * (rest - slope)


@closed_form
def log_expm1_exp(x: Array) -> tuple[Array, Array, Array]:
    """The inverse of `log_softplus`."""
    size = jnp.exp(jnp.maximum(x, _TINY))
    share = -jnp.expm1(-size)
    slope = size / share
    value = jnp.where(x < _TINY, x, size + jnp.log(share))
    return value, slope, slope * (1 + size - slope)
