"""Applying an estimator to a batch of data sets, in the way that suits the device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from heckjax import runtime
from heckjax.estimation.estimators import Estimate, Estimator
from heckjax.estimation.problem import Plan
from heckjax.models.likelihood import Data
from heckjax.numerics.trees import head, joined, row_of, set_row
from heckjax.runtime import as_key

# A CPU's batch stays in cache, and is long enough to hide the cost of a call. An accelerator's
# is as wide as about 4 GB of working memory allows.
_BATCH_BYTES = {True: 8 << 20, False: 256 << 20}
_MOST_IN_A_BATCH = {True: 256, False: 32_768}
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


def plan_for(rows: int, cpu: bool) -> Plan:
    return Plan(block=512, mixed=rows >= 600) if cpu else Plan(block=1 << 16)


def is_large(data: Data) -> bool:
    """Whether a fit's arithmetic, which goes as rows times columns squared, outweighs all else."""
    rows, columns = data.columns.shape
    return rows > MOST_SMALL_ROWS or rows * columns**2 > 2e7


def plan_for_one(data: Data) -> Plan:
    """For a single fit, where mixed precision repays its longer compilation only if it is large."""
    plan = plan_for(len(data.d), runtime.on_cpu())
    return plan._replace(mixed=plan.mixed and is_large(data))


def batch_size(rows: int, columns: int) -> int:
    cpu = runtime.on_cpu()
    fitting = _BATCH_BYTES[cpu] // (8 * rows * (columns + 2))
    return min(1 << max(fitting.bit_length() - 1, 0), _MOST_IN_A_BATCH[cpu])


def in_batches(work: Callable[[int, int], Any], total: int, size: int, dtype: Any = float) -> Any:
    """`work(first, count)` on every core, for each batch of `total` items, joined."""

    def batch(first: int) -> Any:
        count = min(size, total - first)
        return head(work(first, count), count)

    return joined(runtime.in_parallel(batch, range(0, total, size), dtype))


def over_batch(one: Callable[[Any], Any], cpu: bool, batch: Any, count: Array) -> Any:
    """Map over the first `count` items. A CPU takes them in turn, so none waits for another."""
    if not cpu:
        return jax.vmap(one)(batch)
    size, item = len(jax.tree.leaves(batch)[0]), jax.jit(one)
    if size == 1:
        return jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], batch)))

    def body(i: Array, results: Any) -> Any:
        return set_row(results, i, item(row_of(batch, i)))

    shapes = item.eval_shape(jax.tree.map(lambda x: x[0], batch))
    blank = jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), shapes)
    return lax.fori_loop(np.uint32(0), count.astype(np.uint32), body, blank)


def estimate_batch(
    estimator: Estimator, cpu: bool, keys: Array, batch: Arrays, sharing: Sharing, count: Array
) -> tuple[Estimate, Array]:
    """The estimates, and for which data sets the sharing held. `keys` are raw key data."""
    plan = plan_for(batch.D.shape[1], cpu)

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

    return over_batch(one, cpu, (keys, batch), count)


def fit_batch(
    estimator: Estimator, keys: Any, batch: Arrays, sharing: Sharing, count: int
) -> Estimate:
    """Estimate on the first `count` data sets of a batch. The result holds NumPy arrays."""

    def attempt(sharing: Sharing) -> tuple[Estimate, Any]:
        static = (estimator, runtime.on_cpu())
        found = runtime.run(estimate_batch, static, keys, batch, sharing, np.int32(count))
        return head(found, count)

    estimate, held = attempt(sharing)
    if held.all():
        return estimate
    plain, _ = attempt(Sharing.of(np.zeros((batch.X.shape[2], batch.Z.shape[2]), bool)))
    return jax.tree.map(lambda a, b: np.where(held, a.T, b.T).T, estimate, plain)
