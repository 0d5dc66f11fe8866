"""Applying an estimator to a batch of data sets."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from heckjax import runtime
from heckjax.estimation.estimators import Estimate, Estimator
from heckjax.models.likelihood import Data
from heckjax.numerics.trees import head
from heckjax.runtime import Plan, as_key, plan_for
from heckjax.runtime.batches import Batch
from heckjax.runtime.layout import over_batch

MOST_SMALL_ROWS = 32_768
"""Up to here, a single fit spends more on compiling than on its rows."""


class Arrays(NamedTuple):
    """A data set, or a batch of them along a leading axis."""

    X: Any
    Z: Any
    D: Any
    y: Any


class Sharing(NamedTuple):
    """Which columns of X repeat columns of Z. Working on each column once halves a fit's cost."""

    own: NDArray[np.int32]
    """The columns of X that are not in Z."""
    source: NDArray[np.int32]
    """Where each column of X is, among Z's and then its own."""

    @staticmethod
    def of(repeats: NDArray[np.bool_]) -> "Sharing":
        own = np.flatnonzero(~repeats.any(1)).astype(np.int32)
        source = repeats.argmax(1).astype(np.int32)
        source[own] = repeats.shape[1] + np.arange(len(own))
        return Sharing(own, source)


def guess_sharing(sample: Arrays, selected_only: bool = False) -> Sharing:
    """From a few hundred rows of a few data sets. `fit_batch` checks the guess on every row."""
    step = -(-sample.D.shape[1] // 256)
    X, Z, D = (np.asarray(array[:5])[:, ::step] for array in sample[:3])
    ignored = (D == 0)[..., None] & (selected_only | ~np.isfinite(X))
    votes = [
        ((x[..., None] == Z) | skip[..., None]).all(1).mean(0)
        for x, skip in zip(np.moveaxis(X, 2, 0), np.moveaxis(ignored, 2, 0), strict=True)
    ]
    return Sharing.of(np.array(votes) > 0.5)


def is_large(data: Data) -> bool:
    """Whether a fit's arithmetic, which goes as rows times columns squared, outweighs all else."""
    rows, columns = data.columns.shape
    return rows > MOST_SMALL_ROWS or rows * columns**2 > 2e7


def plan_for_one(data: Data) -> Plan:
    """For a single fit, where mixed precision repays its longer compilation only if it is large."""
    with runtime.precision():
        return Plan(runtime.in_lockstep(), mixed=is_large(data))


def estimate_batch(
    estimator: Estimator,
    lockstep: bool,
    keys: Array,
    arrays: Arrays,
    sharing: Sharing,
    count: Array,
) -> tuple[Estimate, Array]:
    """The estimates, and for which data sets the sharing held. `keys` are raw key data."""
    plan = plan_for(arrays.D.shape[1], lockstep)._replace(selection_width=arrays.Z.shape[2])

    def one(item: tuple[Array, Arrays]) -> tuple[Estimate, Array]:
        key, (X, Z, D, y) = item
        columns = jnp.concatenate([Z, X[:, sharing.own]], axis=1)
        picks = {"selection": jnp.arange(Z.shape[1]), "outcome": jnp.asarray(sharing.source)}
        weights = None
        if D.dtype != bool:
            weights = jnp.where((D == 0) | (D == 1), 1, jnp.nan).astype(y.dtype)
        data = Data(columns, picks, D != 0, y, weights)
        shared = (sharing.source < Z.shape[1])[None]
        differs = (shared & (Z[:, jnp.minimum(sharing.source, Z.shape[1] - 1)] != X)).any(1)
        if family := getattr(estimator, "family", None):
            differs &= family.rows_used("y", data.d)
        estimate = estimator(as_key(key), data, plan)
        return estimate._replace(status=jnp.asarray(estimate.status, jnp.int32)), ~differs.any()

    return over_batch(one, lockstep, (keys, arrays), count)


def fit_batch(
    estimator: Estimator, keys: Any, arrays: Arrays, sharing: Sharing, batch: Batch
) -> Estimate:
    """Estimate on a batch's data sets. The result holds NumPy arrays."""

    def attempt(sharing: Sharing) -> tuple[Estimate, Any]:
        return head(batch.run(estimate_batch, (estimator,), keys, arrays, sharing), batch.length)

    estimate, held = attempt(sharing)
    if held.all():
        return estimate
    plain, _ = attempt(Sharing.of(np.zeros((arrays.X.shape[2], arrays.Z.shape[2]), bool)))
    return jax.tree.map(lambda a, b: np.where(held, a.T, b.T).T, estimate, plain)
