"""Data-generating designs. A design is a JAX function from a key and some values to a `Draw`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax.checks import check_choice, check_count, check_number, check_vector
from heckjax.errors import DataError
from heckjax.numerics.linalg import index_of
from heckjax.simulation.laws import LAWS

MOST_ROWS = 50_000_000


class Draw(NamedTuple):
    """One simulated data set."""

    X: Array
    Z: Array
    D: Array
    y: Array
    truth: Mapping[str, Any] | None = None
    """The true values, named as an `Estimate` names them: "outcome", "rho" and so on."""


class Design(NamedTuple):
    """A design function, with the values of one cell."""

    draw: Callable[..., Draw]
    values: Mapping[str, Any]
    """Floats, and lists of them, are traced. Anything else is part of the compiled program."""
    terms: Mapping[str, Sequence[str]] | None = None
    """The names of the columns of X ("outcome") and Z ("selection")."""


def heckman_design(
    n: int = 1000,
    beta: Sequence[float] = (1.0, 1.0, -0.5),
    gamma: Sequence[float] = (0.25, 0.5, -0.5, 1.0),
    sigma: float = 1.0,
    rho: float = 0.5,
    share: float | None = None,
    exclusion: float | None = None,
    correlation: float = 0.0,
    regressors: str = "redrawn",
    errors: str = "normal",
    df: float | None = None,
    contamination: float | None = None,
    outlier_scale: float | None = None,
) -> Design:
    """Heckman's model on standard normal regressors; docs/simulation.md explains each value.

    X is a constant and x1, x2, ... Z is X followed by the excluded z1, z2, ..., as many as
    `gamma` is longer than `beta`.
    """
    beta, gamma = check_vector("beta", beta), check_vector("gamma", gamma)
    kx, kz = len(beta), len(gamma)
    if exclusion is not None:
        if kz <= kx:
            raise DataError(
                "exclusion needs an excluded variable, so gamma must be longer than beta."
            )
        gamma[kx:] = [check_number("exclusion", exclusion, lambda _: True, "a number")] * (kz - kx)
    correlation = check_number("correlation", correlation, lambda c: 0 <= c < 1, "in [0, 1)")
    law = LAWS[check_choice("errors", errors, list(LAWS))]
    least_df = 2 if errors == "t" else 0
    rules: dict[str, tuple[Any, Callable[[float], bool], str]] = {
        "df": (df, lambda v: v > least_df, f"above {least_df}"),
        "contamination": (contamination, lambda v: 0 <= v <= 1, "in [0, 1]"),
        "outlier_scale": (outlier_scale, lambda v: v > 0, "positive"),
    }
    shape = dict(law.defaults)
    for name, (value, holds, wanted) in rules.items():
        if value is not None and name not in shape:
            raise DataError(f"{name} does not apply to errors = {errors!r}.")
        if value is not None:
            shape[name] = check_number(name, value, holds, wanted)
    if share is not None:
        share = check_number("share", share, lambda s: 1e-6 <= s <= 1 - 1e-6, "between 0 and 1")
        slopes = np.array(gamma[1:])
        variance = (1 - correlation) * slopes @ slopes + correlation * slopes.sum() ** 2
        gamma[0] = intercept_for(share, math.sqrt(variance), lambda x: law.cdf(x, shape))
    values = {
        "n": check_count("n", n, max(kx, kz) + 3, MOST_ROWS),
        "beta": beta,
        "gamma": gamma,
        "sigma": check_number("sigma", sigma, lambda s: s > 0, "positive"),
        "rho": check_number("rho", rho, lambda r: -1 <= r <= 1, "in [-1, 1]"),
        "correlation": correlation,
        "fixed": check_choice("regressors", regressors, ["redrawn", "fixed"]) == "fixed",
        "errors": errors,
    }
    return Design(_draw_heckman, values | shape, term_names(kx, kz))


def normal_rows(key: Array, n: int, k: int) -> Array:
    """`jax.random.normal(key, (n, k))`, drawn flat: XLA would not vectorise over a short k."""
    return lax.optimization_barrier(jax.random.normal(key, (n * k,))).reshape(n, k)


def with_intercept(columns: Array) -> Array:
    return jnp.pad(columns, ((0, 0), (1, 0)), constant_values=1)


def term_names(kx: int, kz: int) -> dict[str, list[str]]:
    names = [
        "Intercept",
        *(f"x{j}" for j in range(1, kx)),
        *(f"z{j}" for j in range(1, kz - kx + 1)),
    ]
    return {"outcome": names[:kx], "selection": names[:kz]}


def intercept_for(share: float, spread: float, cdf: Callable[[Any], Any]) -> float:
    """The c at which c + spread * normal + u is positive with probability `share`."""
    from scipy.optimize import brentq  # slow to import, and seldom needed

    grid = np.linspace(-8, 8, 20_001)
    weights = np.exp(-(grid**2) / 2)
    limit = 1e3 * (1 + spread)
    root = brentq(
        lambda c: 1 - np.average(cdf(-c - spread * grid), weights=weights) - share, -limit, limit
    )
    return round(float(root), 8)  # keys depend on it, so it must not vary between machines


def _draw_heckman(
    key: Array,
    *,
    cell_key: Array,
    n: int,
    beta: Array,
    gamma: Array,
    sigma: Array,
    rho: Array,
    correlation: Array,
    fixed: bool,
    errors: str,
    **shape: Array,
) -> Draw:
    for_regressors, for_errors = jax.random.split(key)
    k = max(len(beta), len(gamma)) - 1
    normals = normal_rows(cell_key if fixed else for_regressors, n, k)
    # The symmetric square root of the equicorrelation matrix.
    own, common = jnp.sqrt(1 - correlation), jnp.sqrt(1 + (k - 1) * correlation)
    normals = own * normals + (common - own) * normals.sum(1, keepdims=True) / max(k, 1)
    columns = with_intercept(normals)
    X, Z = columns[:, : len(beta)], columns[:, : len(gamma)]
    u, v = LAWS[errors].draw(for_errors, n, shape)
    D = index_of(Z, gamma) + u > 0
    y = index_of(X, beta) + sigma * (rho * u + jnp.sqrt((1 - rho) * (1 + rho)) * v)
    truth = {"outcome": beta, "selection": gamma, "sigma": sigma, "rho": rho, "lambda": rho * sigma}
    return Draw(X, Z, D, jnp.where(D, y, jnp.nan), truth)
