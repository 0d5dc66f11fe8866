"""Linear algebra for the small symmetric matrices of a fit."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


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


def einsum(subscripts: str, *operands: Array) -> Array:
    return _at_full_precision(partial(jnp.einsum, subscripts), *operands)


def factor(a: Array) -> Factor:
    """Factor a symmetric matrix, replacing each pivot by its size, kept away from zero.

    The repair turns an indefinite Hessian into an ascent direction, and carries a singular Gram
    matrix through, where LAPACK would give NaN. At these sizes the loop is also faster.
    """
    size = len(a)
    diagonal = jnp.abs(jnp.diagonal(a))
    floor = jnp.where(diagonal > 0, 500 * jnp.finfo(a.dtype).eps * diagonal, 1)
    i, j = jnp.arange(size)[:, None], jnp.arange(size)[None, :]

    def eliminate(k: Array, work: Array) -> Array:
        # Row operations leave D L' above the diagonal, and the inverse of the unit L below.
        row = lax.dynamic_index_in_dim(work, k, keepdims=False)
        pivot = jnp.maximum(jnp.abs(row[k]), floor[k])
        multiple = row[:, None] / pivot
        return jnp.where(i > k, jnp.where(j == k, -multiple, work - multiple * row[None]), work)

    work = lax.fori_loop(0, size - 1, eliminate, a) if size > 1 else a
    pivots = jnp.diagonal(work)
    root = jnp.sqrt(jnp.maximum(jnp.abs(pivots), floor))
    lower = jnp.where(i > j, work.T / root[None], jnp.where(i == j, root[None], 0))
    whitener = jnp.where(i > j, work, (i == j).astype(a.dtype)) / root[:, None]
    return Factor(lower, whitener, pivots)


def restrict(a: Array, free: Array) -> Array:
    """A with the identity in the rows and columns that are not free."""
    return jnp.where(free[:, None] & free[None, :], a, jnp.eye(len(a), dtype=a.dtype))


class Whitened(NamedTuple):
    columns: Array
    whitener: Array
    """Lower triangular; the new columns are the old ones times its transpose."""
    independent: Array
    """Which columns the earlier ones do not explain. The others are set to zero."""


def whiten(columns: Array, weigh: Callable[[Array], Array]) -> Whitened:
    """Make columns orthonormal in the inner product a' weigh(b), by Cholesky QR done twice."""
    first = factor(matmul(columns.T, weigh(columns)))
    once = matmul(columns, first.whitener.T)
    second = factor(matmul(once.T, weigh(once)))
    # A column is collinear if only rounding is left of it, or a millionth of what the first
    # column (the intercept) leaves. The latter catches sums stored in single precision.
    left = second.pivots * jnp.diagonal(first.lower) ** 2
    centred = (first.lower[:, 1:] ** 2).sum(1)
    independent = (second.pivots > jnp.finfo(once.dtype).eps ** 0.5) & (left > 1e-12 * centred)
    correction = jnp.where(independent[:, None] & independent[None, :], second.whitener, 0)
    return Whitened(matmul(once, correction.T), matmul(correction, first.whitener), independent)
