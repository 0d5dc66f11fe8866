"""Laws for the errors (u, e). Each has unit variances and correlation rho."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy import special

Values = Mapping[str, Array]


class Law(NamedTuple):
    draw: Callable[[Array, int, Values], Array]
    """Two uncorrelated rows of errors, which `rho` then mixes."""
    cdf: Callable[[NDArray[np.float64], Mapping[str, float]], NDArray[np.float64]]
    """Of u, for finding the intercept that selects a given share."""
    defaults: Mapping[str, float]


def _normal(key: Array, n: int, values: Values) -> Array:
    # Without the barrier, XLA draws each row again in each kernel that reads it.
    return lax.optimization_barrier(jax.random.normal(key, (2, n)))


def _t(key: Array, n: int, values: Values) -> Array:
    first, second = jax.random.split(key)
    df = values["df"]
    return _normal(first, n, values) * jnp.sqrt((df - 2) / jax.random.chisquare(second, df, (n,)))


def _skewed(key: Array, n: int, values: Values) -> Array:
    df = values["df"]
    return (jax.random.chisquare(key, df, (2, n)) - df) / jnp.sqrt(2 * df)


def _contaminated(key: Array, n: int, values: Values) -> Array:
    first, second = jax.random.split(key)
    share, scale = values["contamination"], values["outlier_scale"]
    spread = jnp.where(jax.random.uniform(second, (n,)) < share, scale, 1)
    return _normal(first, n, values) * spread / jnp.sqrt(1 - share + share * scale**2)


def _normal_cdf(x: NDArray[np.float64], values: Mapping[str, float]) -> NDArray[np.float64]:
    return special.ndtr(x)


def _t_cdf(x: NDArray[np.float64], values: Mapping[str, float]) -> NDArray[np.float64]:
    return special.stdtr(values["df"], x * np.sqrt(values["df"] / (values["df"] - 2)))


def _skewed_cdf(x: NDArray[np.float64], values: Mapping[str, float]) -> NDArray[np.float64]:
    return special.chdtr(values["df"], np.maximum(values["df"] + x * np.sqrt(2 * values["df"]), 0))


def _contaminated_cdf(x: NDArray[np.float64], values: Mapping[str, float]) -> NDArray[np.float64]:
    share, scale = values["contamination"], values["outlier_scale"]
    x = x * np.sqrt(1 - share + share * scale**2)
    return (1 - share) * special.ndtr(x) + share * special.ndtr(x / scale)


LAWS = {
    "normal": Law(_normal, _normal_cdf, {}),
    "t": Law(_t, _t_cdf, {"df": 5.0}),
    "skewed": Law(_skewed, _skewed_cdf, {"df": 5.0}),
    "contaminated": Law(
        _contaminated, _contaminated_cdf, {"contamination": 0.05, "outlier_scale": 3.0}
    ),
}
