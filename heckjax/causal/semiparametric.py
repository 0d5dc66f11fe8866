"""The outcome's slopes with no law assumed for the errors, given a single selection index.

Among the selected, y = x'beta + g(v) + noise, where v is the log-odds and g is unknown. Shifting v
only shifts g, so a choice-based sample needs no weights. g also absorbs the intercept.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from heckjax.causal.kernels import kernel_sums
from heckjax.causal.neighbours import Group
from heckjax.models import Heckman
from heckjax.models.likelihood import Data, designs, observed_outcome
from heckjax.numerics.linalg import factor, matmul, whiten
from heckjax.solvers.status import Status, first_of

CONTROLS = ("series", "pairwise")
MOST_ORDER = 7


class Slopes(NamedTuple):
    beta: Array
    """NaN for the intercept."""
    influence: Array
    """Of each row on beta, for a unit of its weight, through both steps."""
    order: Array
    bandwidth: Array
    collinear: Array
    status: Array


def fit_slopes(
    control: str, data: Data, gamma: Array, gamma_influence: Array, order: Array, bandwidth: Array
) -> Slopes:
    """Newey's series, or Ahn and Powell's pairwise differences.

    Zero leaves a setting to the data.
    """
    matrices, y = designs(Heckman(), data), observed_outcome(Heckman(), data)
    X, Z, k = matrices["outcome"], matrices["selection"], data.width("outcome")
    weights = jnp.where(data.d, data.row_weights, 0)
    share = weights / weights.sum()
    index = matmul(Z, gamma)
    spread = jnp.sqrt(matmul(share, (index - matmul(share, index)) ** 2))
    v = jnp.where(weights > 0, (index - matmul(share, index)) / spread, 0)

    # The orders are nested, so one orthonormal basis holds every fit and its leverages.
    degrees = jnp.arange(1, MOST_ORDER + 1)
    columns = jnp.column_stack([jnp.ones_like(v), X, v[:, None] ** degrees])
    basis, whitener, independent = whiten(columns, lambda c: share[:, None] * c)
    loadings = matmul(share * y, basis)
    residuals = (y[:, None] - jnp.cumsum(basis * loadings, 1))[:, k + 1 :]
    leverages = (share[:, None] * jnp.cumsum(basis**2, 1))[:, k + 1 :]
    # A row that a dummy fits exactly has no left-out residual.
    left_out = residuals / jnp.maximum(1 - leverages, 1e-6)
    # A line can win for prediction while its bias in the slopes still matters.
    losses = jnp.where(degrees > 1, matmul(share, left_out**2), jnp.inf)
    order = jnp.where(order > 0, order, degrees[jnp.argmin(losses)])
    kept = jnp.arange(len(loadings)) <= k + order
    coefficients = matmul(loadings * kept, whitener)
    derivative = matmul(degrees * v[:, None] ** (degrees - 1), coefficients[k + 1 :]) / spread

    if control == "series":
        pick = matmul(basis * kept, whitener[:, 1 : k + 1]) / weights.sum()
        beta = coefficients[1 : k + 1]
        adjusted = residuals[:, order - 1] / jnp.sqrt(
            jnp.maximum(1 - leverages[:, order - 1], 1e-6)
        )
        own = pick * jnp.where(weights > 0, adjusted, 0)[:, None]
        sensitivity = -matmul(pick.T * weights * derivative, Z)
    else:
        bandwidth = jnp.where(bandwidth > 0, bandwidth, 1.5 * jnp.sum(weights > 0) ** (-1 / 3))
        x, back = basis[:, 1 : k + 1], whitener[1 : k + 1, 1 : k + 1]
        slopes, own, sensitivity = _pairwise(
            v, share, x, y - matmul(share, y), Z, derivative, bandwidth
        )
        beta = matmul(slopes, back)
        own = matmul(own, back) / weights.sum()
        sensitivity = matmul(back.T, sensitivity)

    real = data.picks["outcome"] >= 0
    constant = real & (jnp.abs(X - X[jnp.argmax(weights)]) * weights[:, None] == 0).all(0)
    intercept = constant & (jnp.cumsum(constant) == 1)
    collinear = real & ~independent[1 : k + 1] & ~intercept
    status = first_of(
        (~jnp.isfinite(X.sum() + y.sum()), Status.INVALID_DATA),
        (collinear.any(), Status.RANK_DEFICIENT),
        (~independent[k + 1], Status.NOT_IDENTIFIED),
    )
    influence = own + matmul(gamma_influence, sensitivity.T)
    return Slopes(
        jnp.where(intercept, jnp.nan, beta), influence, order, bandwidth, collinear, status
    )


def _pairwise(
    v: Array, share: Array, x: Array, y: Array, Z: Array, derivative: Array, bandwidth: Array
) -> tuple[Array, Array, Array]:
    """Regress differences in y on differences in x, over pairs weighted by nearness in v."""
    group = Group.of(jnp.argsort(v), share > 0, v)
    w = share[group.rows] * group.real
    x, y, z, derivative = (array[group.rows] for array in (x, y, Z - matmul(share, Z), derivative))

    def near(values: Array) -> Array:
        return kernel_sums(group, values.T * w, group.score, bandwidth, 0)[0].T

    mass = near(jnp.ones_like(w))[:, None]
    # Row i's sum over j of kernel weight times (x_i - x_j).
    contrast = mass * x - near(x)
    bread = factor(matmul(contrast.T * w, x))
    slopes = bread.solve(matmul(contrast.T, w * y))
    e = (y - matmul(x, slopes))[:, None]
    scores = contrast * e - x * near(e) + near(x * e)
    own = jnp.zeros_like(scores).at[group.rows].add(scores * group.real[:, None])
    moved = matmul(contrast.T * w * derivative, z)
    return slopes, matmul(own, bread.inverse()), -bread.solve(moved)
