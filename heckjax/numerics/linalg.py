"""Linear algebra for the symmetric matrices of a fit."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A larger matrix is factored this many rows at a time, so that most of the work is products.
_PANEL = 64
_UNROLLED = 16


class Factor(NamedTuple):
    """A Cholesky factorisation of A, or of a positive definite matrix near it."""

    lower: Array
    """L, with A = L L'."""
    whitener: Array
    """The inverse of L."""
    pivots: Array
    """Each pivot before its repair: what earlier columns leave of a column's diagonal."""

    def solve(self, b: Array) -> Array:
        return matmul(self.whitener.T, matmul(self.whitener, b))

    def inverse(self) -> Array:
        return matmul(self.whitener.T, self.whitener)


def _at_full_precision(product: Callable[..., Array], *operands: Array) -> Array:
    # GPUs and TPUs round float32 operands unless told not to. A CPU never rounds, and telling it
    # makes its matrix-vector product nine times slower.
    if jnp.result_type(*operands) == jnp.float64:
        return product(*operands)
    return lax.platform_dependent(
        *operands, cpu=product, default=partial(product, precision="highest")
    )


def matmul(a: Array, b: Array) -> Array:
    return _at_full_precision(jnp.matmul, a, b)


def index_of(design: Array, coefficients: Array) -> Array:
    """`matmul` for a narrow design. As a sum, an accelerator can fuse it with its readers."""
    return lax.platform_dependent(
        design, coefficients, cpu=jnp.matmul, default=lambda x, b: (x * b[None]).sum(1)
    )


def cross_products(a: Array, b: Array) -> Array:
    """a b', for long rows. If they are few, matrix-vector products are twice as fast."""
    return jnp.stack([matmul(b, row) for row in a]) if len(a) < 8 else matmul(a, b.T)


def einsum(subscripts: str, *operands: Array) -> Array:
    return _at_full_precision(partial(jnp.einsum, subscripts), *operands)


def _grid(a: Array) -> tuple[Array, Array]:
    return lax.broadcasted_iota(jnp.int32, a.shape, 0), lax.broadcasted_iota(jnp.int32, a.shape, 1)


def diagonal(a: Array) -> Array:
    """As a strided slice, which XLA fuses. `jnp.diagonal` is a gather, and compiles to three."""
    return lax.slice(a.ravel(), (0,), (a.size,), (len(a) + 1,))


@jax.jit
def factor(a: Array) -> Factor:
    """Factor a symmetric matrix, replacing each pivot by its size, kept away from zero.

    The repair turns an indefinite Hessian into an ascent direction, and carries a singular Gram
    matrix through, where LAPACK would give NaN. For a small matrix the loop is also faster.
    """
    sizes = jnp.abs(diagonal(a))
    floor = jnp.where(sizes > 0, 500 * jnp.finfo(a.dtype).eps * sizes, 1)
    return _by_rows(a, floor) if len(a) <= _PANEL else _by_panels(a, floor)


def _by_rows(a: Array, floor: Array) -> Factor:
    def eliminate(k: Array, work: Array) -> Array:
        # Row operations leave D L' above the diagonal, and the inverse of the unit L below.
        i, j = _grid(work)
        row = lax.dynamic_index_in_dim(work, k, keepdims=False)
        multiple = row[:, None] / jnp.maximum(jnp.abs(row[k]), floor[k])
        return jnp.where(i > k, jnp.where(j == k, -multiple, work - multiple * row[None]), work)

    loop = partial(lax.fori_loop, np.uint32(0), np.uint32(len(a) - 1), eliminate)
    # An accelerator pays for each round of a loop, and can fuse rounds that are written out.
    work = lax.platform_dependent(a, cpu=loop, default=partial(loop, unroll=len(a) <= _UNROLLED))
    i, j = _grid(work)
    pivots = diagonal(work)
    root = jnp.sqrt(jnp.maximum(jnp.abs(pivots), floor))
    lower = jnp.where(i > j, work.T / root[None], jnp.where(i == j, root[None], 0))
    whitener = jnp.where(i > j, work, (i == j).astype(a.dtype)) / root[:, None]
    return Factor(lower, whitener, pivots)


def _by_panels(a: Array, floor: Array) -> Factor:
    size, count = len(a), -(-len(a) // _PANEL)
    height = -(-size // count)
    spare = count * height - size
    a, floor = jnp.pad(a, (0, spare)), jnp.pad(floor, (0, spare), constant_values=1)

    def eliminate(work: Array, first: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        # Left of the panel, `work` holds the inverse so far. Right of it is what is left of A.
        rows = lax.dynamic_slice_in_dim(work, first, height)
        corner = _by_rows(
            lax.dynamic_slice_in_dim(rows, first, height, 1),
            lax.dynamic_slice_in_dim(floor, first, height),
        )
        rows = matmul(corner.whitener, rows)
        rows = lax.dynamic_update_slice_in_dim(rows, corner.whitener, first, 1)
        column = jnp.arange(len(work))[None]
        beyond = column >= first + height
        upper = jnp.where(beyond, rows, 0)
        work = jnp.where((column >= first) & ~beyond, 0, work) - matmul(upper.T, rows)
        upper = lax.dynamic_update_slice_in_dim(upper, corner.lower.T, first, 1)
        return work, (upper, jnp.where(beyond, 0, rows), corner.pivots)

    upper, whitener, pivots = lax.scan(eliminate, a, height * jnp.arange(count))[1]
    upper, whitener = (rows.reshape(a.shape)[:size, :size] for rows in (upper, whitener))
    return Factor(upper.T, whitener, pivots.ravel()[:size])


def restrict(a: Array, free: Array) -> Array:
    """A with the identity in the rows and columns that are not free."""
    return jnp.where(free[:, None] & free[None, :], a, jnp.eye(len(a), dtype=a.dtype))


class Whitened(NamedTuple):
    columns: Array
    whitener: Array
    """Lower triangular; the new columns are the old ones times its transpose."""
    independent: Array
    """Which columns the earlier ones do not explain. The others are set to zero."""


def whiten(
    columns: Array, weigh: Callable[[Array], Array], groups: np.ndarray | None = None
) -> Whitened:
    """Make columns orthonormal in the inner product a' weigh(b), by Cholesky QR done twice.

    `groups` labels the columns. Each group is whitened as if it stood alone.
    """
    groups = np.zeros(columns.shape[1], int) if groups is None else groups
    together = jnp.equal(groups[:, None], groups[None, :])

    def gram_factor(columns: Array) -> Factor:
        return factor(jnp.where(together, matmul(columns.T, weigh(columns)), 0))

    first = gram_factor(columns)
    once = matmul(columns, first.whitener.T)
    second = gram_factor(once)
    # A column is collinear if only rounding is left of it, or a millionth of what its group's
    # first column (the intercept) leaves. The latter catches sums stored in single precision.
    leads = np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])
    left = second.pivots * diagonal(first.lower) ** 2
    centred = (jnp.where(leads[None], 0, first.lower) ** 2).sum(1)
    independent = (second.pivots > jnp.finfo(once.dtype).eps ** 0.5) & (left > 1e-12 * centred)
    correction = jnp.where(independent[:, None] & independent[None, :], second.whitener, 0)
    return Whitened(matmul(once, correction.T), matmul(correction, first.whitener), independent)
