"""The logarithm of the bivariate normal CDF, accurate far into the tails."""

import numpy as np
from scipy.special import log_ndtr

NODES, WEIGHTS = np.polynomial.legendre.leggauss(32)
# The integrand is dropped where its logarithm has fallen by this much.
DEPTH = 28.0


def log_density_in_a(h, k, a):
    """The logarithm of the CDF's derivative in a = atanh(rho)."""
    exponent = ((h + k) ** 2 * (1 + np.exp(-2 * a)) + (h - k) ** 2 * (1 + np.exp(2 * a))) / 8
    return -exponent - np.log(2 * np.pi * np.cosh(a))


def log_cdf(h, k, a):
    """log P(U < h, V < k) at correlation tanh(a).

    It is the value at rho = -1 plus the integral of the derivative in a. Nothing cancels.
    """
    low, high = np.minimum(h, k), np.maximum(h, k)
    upper = log_ndtr(low)
    with np.errstate(divide="ignore"):
        at_minus_one = upper + np.log(-np.expm1(np.minimum(log_ndtr(-high) - upper, 0)))
    return np.logaddexp(at_minus_one, _log_integral(h, k, a))


def _log_integral(h, k, a):
    """Up to a constant, the integrand is exp(-plus / v - minus * v) / cosh(u), with v = e^2u."""
    plus, minus = (h + k) ** 2 / 8 + 1e-30, (h - k) ** 2 / 8 + 1e-30
    # It is log-concave, so one panel on each side of a point near its mode covers it.
    middle = np.minimum(np.log((plus + 1 / 8) / (minus + 1 / 8)) / 4, a)
    level = plus * np.exp(-2 * middle) + minus * np.exp(2 * middle)
    cutoff = level + DEPTH
    root = cutoff + np.sqrt(cutoff**2 - 4 * plus * minus)
    left, right = np.log(2 * plus / root) / 2, np.minimum(np.log(root / (2 * minus)) / 2, a)
    total = 0
    for half in ((left - middle) / 2, (right - middle) / 2):
        root_v = np.exp(middle[..., None] + half[..., None] * (1 + NODES))
        v = root_v**2
        height = np.exp(level[..., None] - plus[..., None] / v - minus[..., None] * v)
        total = total + np.abs(half) * ((height * root_v / (1 + v)) @ WEIGHTS)
    with np.errstate(divide="ignore"):
        return np.log(total / np.pi) - level - plus - minus
