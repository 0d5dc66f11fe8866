"""Least squares on the selected rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from heckjax.models import Linear
from heckjax.models.likelihood import Data, designs, observed_outcome
from heckjax.numerics import normal
from heckjax.numerics.linalg import whiten
from heckjax.solvers.problem import data_status


class OLSFit(NamedTuple):
    theta: Array
    """The coefficients and log(s), where s has the usual degrees-of-freedom correction."""
    root: Array
    loglik: Array
    status: Array
    collinear: Array


def fit_ols(data: Data) -> OLSFit:
    columns = jnp.column_stack(
        [designs(Linear(), data)["outcome"], observed_outcome(Linear(), data)]
    )
    weights = jnp.where(data.d, data.row_weights, 0)
    _, whitener, independent = whiten(columns, lambda c: weights[:, None] * c)
    n, real = weights.sum(), data.picks["outcome"] >= 0
    # The last whitened column is the residual, scaled to unit length.
    length = 1 / whitener[-1, -1]
    s = length / jnp.sqrt(n - real.sum().astype(n.dtype))
    collinear = jnp.append(real & ~independent[:-1], False)
    counts = jnp.stack([jnp.ones_like(n), n])
    return OLSFit(
        jnp.append(-whitener[-1, :-1] * length, jnp.log(s)),
        block_diag(s * whitener[:-1, :-1].T, (length / s * 2**0.5) ** -1),
        -n * (0.5 + normal.LOG_SQRT_2PI + jnp.log(length / jnp.sqrt(n))),
        data_status(counts, jnp.isfinite(columns).all(), collinear, independent[-1]),
        collinear,
    )
