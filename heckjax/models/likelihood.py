"""A family's log-likelihood on a data set."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from heckjax.models.family import Family, Index
from heckjax.models.heckman import Heckman
from heckjax.numerics.linalg import matmul


class Data(NamedTuple):
    """One data set. Equations mostly share their regressors, so each is stored once."""

    columns: Array
    """The distinct regressors, a row for each observation."""
    picks: Mapping[str, Array]
    """The columns of each equation; -1 pads with zeros. A constant parameter has no entry."""
    d: Array
    y: Array
    weights: Array | None = None
    """Rows of weight zero are ignored, whatever they hold."""

    @staticmethod
    def of(X: Array, Z: Array, D: Array, y: Array) -> "Data":
        order = jnp.arange(Z.shape[1] + X.shape[1])
        picks = {"selection": order[: Z.shape[1]], "outcome": order[Z.shape[1] :]}
        return Data(jnp.concatenate([Z, X], axis=1), picks, D.astype(bool), y)

    @property
    def row_weights(self) -> Array:
        return jnp.ones_like(self.y) if self.weights is None else self.weights

    def for_all(self, family: Family) -> "Data":
        """With the one outcome design serving each outcome equation that has none."""
        shared = {
            o.name: self.picks["outcome"] for o in family.outcomes if o.name not in self.picks
        }
        return self._replace(picks={**self.picks, **shared})

    def width(self, equation: str) -> int:
        return len(self.picks[equation]) if equation in self.picks else 1


def blocks(family: Family, data: Data) -> dict[str, slice]:
    """Where each equation's coefficients lie in theta."""
    ends = np.cumsum([data.width(name) for name in family.equations]).tolist()
    return {
        name: slice(end - data.width(name), end)
        for name, end in zip(family.equations, ends, strict=True)
    }


def designs(family: Family, data: Data, everywhere: bool = False) -> dict[str, Array]:
    """Each equation's design, zeroed where unused so that NaN reaches no value or gradient."""
    counted = data.row_weights > 0
    found = {}
    for name in filter(data.picks.__contains__, family.equations):
        pick = data.picks[name]
        rows = (family.rows_used(name, data.d) | everywhere) & counted
        keep = rows[:, None] & (pick >= 0)[None, :]
        found[name] = jnp.where(keep, data.columns[:, pick], 0)
    return found


def observed_outcome(family: Family, data: Data) -> Array:
    return jnp.where(family.rows_used("y", data.d) & (data.row_weights > 0), data.y, 0)


def indices(family: Family, theta: Array, data: Data, everywhere: bool = False) -> Index:
    matrices = designs(family, data, everywhere)
    return {
        name: matmul(matrices[name], theta[block]) if name in matrices else theta[block.start]
        for name, block in blocks(family, data).items()
    }


def pointwise(family: Family, theta: Array, data: Data) -> Array:
    """Each row's weighted term of the log-likelihood."""
    terms = family.logpdf(indices(family, theta, data), data.d, observed_outcome(family, data))
    return data.row_weights * terms


def loglik(theta: ArrayLike, X: ArrayLike, Z: ArrayLike, D: ArrayLike, y: ArrayLike) -> Array:
    """The Heckman log-likelihood, with all constants.

    `theta` is flat: beta, gamma, log(sigma), atanh(rho). `X` and `y` have all N rows, and are
    ignored where `D` is 0. The function is pure and follows its inputs' dtype.
    """
    dtype = jnp.result_type(theta, X, Z, y, float)
    theta, X, Z, y = (jnp.asarray(array, dtype) for array in (theta, X, Z, y))
    D = jnp.asarray(D)
    if X.ndim != 2 or Z.ndim != 2 or not X.shape[:1] == Z.shape[:1] == D.shape == y.shape:
        raise ValueError(
            "X and Z must be matrices, and D and y vectors, all of N rows; "
            f"got shapes {X.shape}, {Z.shape}, {D.shape} and {y.shape}"
        )
    if theta.shape != (X.shape[1] + Z.shape[1] + 2,):
        raise ValueError(
            f"theta must hold {X.shape[1]} betas, {Z.shape[1]} gammas, log(sigma) and "
            f"atanh(rho); got shape {theta.shape}"
        )
    return pointwise(Heckman(), theta, Data.of(X, Z, D, y)).sum()
