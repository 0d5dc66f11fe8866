"""The standard normal distribution, accurate in both tails to second order."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# Minimax rational fits to phi(x)/Phi(-x) - x on [0, inf), highest power first, by bytes per
# float. Their relative errors are 3e-17 and 9e-8, and positive terms cannot cancel.
# The third entry keeps the powers from overflowing; past it the function is 1/x.
# fmt: off
_GAP = {
    8: (
        (1.0, 30.792317808347594, 476.1336503877862, 4782.784497607867, 34250.29459611325,
         181881.43748737065, 724488.468091099, 2141519.9376083356, 4520092.636677447,
         6216278.554647049, 4315282.75956953),
        (1.0, 30.792317808347658, 478.1336503877406, 4844.369133235323, 35196.561895614796,
         191262.25266561037, 790174.2512017486, 2477879.519925069, 5783148.100973924,
         9596220.168815719, 10254097.342273973, 5408404.889082337),
        1e12,
    ),
    4: (
        (1.0, 9.913796808076096, 48.22730571743204, 130.2942693021243, 173.75553268999855),
        (1.0, 9.913827170995994, 50.22422430223412, 150.226173500348, 262.4795802750976,
         217.77024657965987),
        1e5,
    ),
}
# fmt: on


class Tail(NamedTuple):
    """log Phi(t) with its first two derivatives, which share nearly all their work."""

    log_cdf: Array
    mills: Array
    """phi(t) / Phi(t), the first derivative."""
    delta: Array
    """mills * (mills + t), minus the second derivative."""


def _horner(coefficients: tuple[float, ...], x: Array) -> Array:
    total = x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
def _tail(t: Array) -> tuple[Array, Array, Array]:
    """log Phi(t), the Mills ratio, and mills + t, which cancels if formed on the left."""
    numerator, denominator, cap = _GAP[max(t.dtype.itemsize, 4)]
    x = jnp.abs(t)
    capped = jnp.minimum(x, cap)
    gap = _horner(numerator, capped) / (_horner(denominator, capped) * jnp.maximum(x / cap, 1))
    hazard = x + gap
    log_density = log_pdf(x)
    density = jnp.exp(log_density)
    beyond = density / hazard
    left = t < 0
    log = jnp.log1p(jnp.where(left, hazard - 1, -beyond))
    mills = jnp.where(left, hazard, density / (1 - beyond))
    return jnp.where(left, log_density - log, log), mills, jnp.where(left, gap, mills + t)


@_tail.defjvp
def _tail_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
    (t,), (dt,) = primals, tangents
    value, mills, gap = _tail(t)
    delta = mills * gap
    return (value, mills, gap), (mills * dt, -delta * dt, (1 - delta) * dt)


def tail(t: Array) -> Tail:
    value, mills, gap = _tail(jnp.asarray(t))
    return Tail(value, mills, mills * gap)


def log_pdf(t: Array) -> Array:
    return -0.5 * t * t - LOG_SQRT_2PI


def log_cdf(t: Array) -> Array:
    return tail(t).log_cdf


def cdf(t: Array) -> Array:
    return jnp.exp(log_cdf(t))


def mills(t: Array) -> Array:
    return tail(t).mills
