"""Choice-based sampling, and a treatment design for Heckman and Todd's (2008) proposition."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from heckjax.checks import check_count, check_number
from heckjax.numerics.linalg import matmul
from heckjax.simulation.designs import (
    MOST_ROWS,
    Design,
    Draw,
    intercept_for,
    normal_rows,
    with_intercept,
)

_MOST_ROUNDS = 100_000
_SLOPES = np.array([0.6, 0.4, -0.8])
_UNTREATED, _TREATED = np.array([0.0, 0.5, 0.5]), np.array([1.0, 1.5, 0.5])


def choice_based(draw: Callable[[Array], Draw], key: Array, share: Array | float) -> Draw:
    """A sample of the same size as `draw(key)`, in which `share` of the rows have D = 1.

    It draws from the population until both quotas are full; the treated come first. If a group is
    too rare to fill its quota in 100,000 draws, the rest is NaN.
    """
    blank = jax.eval_shape(lambda key: Draw(*draw(key)), key)
    n = len(blank.D)
    quota = jnp.round(share * n).astype(jnp.int32)

    def more(state: tuple[Array, Array, Array, Any]) -> tuple[Array, Array, Array, Any]:
        round_, treated, controls, kept = state
        X, Z, D, y, _ = Draw(*draw(jax.random.fold_in(key, round_)))
        d = D != 0
        ones, zeros = (jnp.cumsum(group, dtype=jnp.int32) for group in (d, ~d))
        in_quota = jnp.where(treated + ones <= quota, treated + ones, n + 1)
        slot = jnp.where(d, in_quota, controls + zeros) - 1
        kept = jax.tree.map(
            lambda table, new: table.at[slot].set(new, mode="drop"), kept, (X, Z, y)
        )
        return round_ + 1, treated + ones[-1], controls + zeros[-1], kept

    def short(state: tuple[Array, Array, Array, Any]) -> Array:
        return (state[0] < _MOST_ROUNDS) & ((state[1] < quota) | (state[2] < n))

    empty = tuple(jnp.full(a.shape, jnp.nan, a.dtype) for a in (blank.X, blank.Z, blank.y))
    X, Z, y = lax.while_loop(short, more, (jnp.int32(0), jnp.int32(0), quota, empty))[3]
    return Draw(X, Z, jnp.arange(n) < quota, y, Draw(*draw(key)).truth)


def treatment_design(
    n: int = 1000,
    population_share: float = 0.2,
    sample_share: float | None = None,
    rho: float = 0.0,
) -> Design:
    """Logit selection into a treatment whose effect varies; docs/matching.md gives the equations.

    Without `sample_share` the sample is random. `rho` ties the gain from treatment to selection.
    """
    population_share, share = (
        check_number(name, value, lambda p: 0.001 <= p <= 0.999, "from 0.001 to 0.999")
        for name, value in (
            ("population_share", population_share),
            ("sample_share", sample_share or population_share),
        )
    )
    values = {
        "n": check_count("n", n, 20, MOST_ROWS),
        "intercept": intercept_for(population_share, float(np.linalg.norm(_SLOPES)), special.expit),
        "share": share,
        "stratified": sample_share is not None,
        "rho": check_number("rho", rho, lambda r: -1 < r < 1, "in (-1, 1)"),
    }
    names = ["Intercept", "x1", "x2", "z1"]
    return Design(_draw_treatment, values, {"outcome": names[:3], "selection": names})


def _draw_treatment(
    key: Array, *, n: int, intercept: Array, share: Array, stratified: bool, rho: Array
) -> Draw:
    def logistic(normal: Array) -> Array:
        return jnp.log(
            jax.scipy.special.erfc(-normal / 2**0.5) / jax.scipy.special.erfc(normal / 2**0.5)
        )

    # The effects by quadrature: over the index for x1's part, and over u's normal score for rho's.
    spread, grid = float(np.linalg.norm(_SLOPES)), jnp.linspace(-7, 7, 141)
    mass = jax.nn.softmax(-(grid**2) / 2)
    by_index = jax.nn.sigmoid(intercept + spread * grid)
    by_error = jax.scipy.special.ndtr((intercept + logistic(grid)) / spread)
    treated = matmul(mass, by_index)
    gain = matmul(mass * grid, float(_SLOPES[0]) / spread * by_index + rho * by_error)
    truth = {"att": 1 + gain / treated, "atc": 1 - gain / (1 - treated), "ate": 1.0}
    truth |= {"outcome": jnp.asarray(_TREATED), "sigma": 1.0, "rho": rho, "lambda": rho}

    def population(key: Array) -> Draw:
        normals = normal_rows(key, n, 5)
        Z, u, noise = with_intercept(normals[:, :3]), *normals[:, 3:].T
        D = intercept + matmul(Z[:, 1:], jnp.asarray(_SLOPES)) + logistic(u) > 0
        y0, y1 = (matmul(Z[:, :3], jnp.asarray(beta)) for beta in (_UNTREATED, _TREATED))
        y = jnp.where(D, y1 + rho * u + jnp.sqrt(1 - rho**2) * noise, y0 + noise)
        return Draw(Z[:, :3], Z, D, y, truth)

    return choice_based(population, key, share) if stratified else population(key)
