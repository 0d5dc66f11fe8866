"""Sums over the rows of each regime (d = 0 and d = 1): where a Gaussian fit spends its time.

Two layouts give the same sums. A small data set keeps each row's outer product, so that a
weighted Gram matrix is one matrix-vector product. A large one is sorted by regime into blocks
that fit the cache.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax.numerics.linalg import matmul

# Past this many stored products the outer-product layout falls out of a CPU's cache.
_MOST_PRODUCTS = 120_000


class Sums(NamedTuple):
    """Per-row factors f, or else their sums by regime: of f, of f b, and of f b b'."""

    scalars: tuple[Array, ...] = ()
    vectors: tuple[Array, ...] = ()
    matrices: tuple[Array, ...] = ()


Terms = Callable[[Array], Sums]


class Products(NamedTuple):
    basis: Array
    products: Array
    d: Array
    weights: Array
    """A row for each regime, zero outside it."""

    @staticmethod
    def of(basis: Array, d: Array, weights: Array) -> "Products":
        i, j = np.tril_indices(len(basis))
        # The barriers stop XLA from recomputing these arrays inside each of their readers.
        basis = lax.optimization_barrier(basis)
        return Products(basis, lax.optimization_barrier(basis[i] * basis[j]), d, weights)

    def transformed(self, matrices: Array) -> "Products":
        basis = jnp.where(
            self.d[None], matmul(matrices[1], self.basis), matmul(matrices[0], self.basis)
        )
        return Products.of(basis, self.d, self.weights)

    def sums(self, coefficients: Array, terms: Terms) -> Sums:
        unselected, selected = (
            matmul(u, self.basis) for u in coefficients.astype(self.basis.dtype)
        )
        factors = terms(jnp.where(self.d, selected, unselected))
        i, j = np.indices((len(self.basis),) * 2)
        packed = np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j)

        def by_regime(matrix: Array, f: Array) -> Array:
            return jnp.stack([matmul(matrix, w * f) for w in self.weights])

        return Sums(
            tuple(matmul(self.weights, f) for f in factors.scalars),
            tuple(by_regime(self.basis, f) for f in factors.vectors),
            tuple(by_regime(self.products, f)[:, packed] for f in factors.matrices),
        )


class Blocks(NamedTuple):
    basis: Array
    regime: Array
    weights: Array

    def transformed(self, matrices: Array) -> "Blocks":
        def in_place(b: Array, basis: Array) -> Array:
            return basis.at[b].set(matmul(matrices[self.regime[b]], basis[b]))

        return self._replace(basis=lax.fori_loop(0, len(self.basis), in_place, self.basis))

    def sums(self, coefficients: Array, terms: Terms) -> Sums:
        def of_block(block: Blocks) -> Sums:
            basis, w = block.basis, block.weights
            factors = terms(matmul(coefficients[block.regime].astype(basis.dtype), basis))
            return Sums(
                tuple(matmul(w, f) for f in factors.scalars),
                tuple(matmul(basis, w * f) for f in factors.vectors),
                tuple(matmul(basis * (w * f)[None], basis.T) for f in factors.matrices),
            )

        def add(total: Sums, block: Blocks) -> tuple[Sums, None]:
            return jax.tree.map(
                lambda t, s: t.at[block.regime].add(s.astype(t.dtype)), total, of_block(block)
            ), None

        shapes = jax.eval_shape(of_block, jax.tree.map(lambda a: a[0], self))
        zeros = jax.tree.map(lambda s: jnp.zeros((2, *s.shape), coefficients.dtype), shapes)
        return lax.scan(add, zeros, self)[0]


Rows = Products | Blocks


def arrange(columns: Array, used: Array, d: Array, weights: Array, block: int) -> Rows:
    """Lay out `columns` for fast sums, zeroing those that a row's regime does not use."""
    n, m = columns.shape
    if n * m * (m + 1) // 2 <= _MOST_PRODUCTS:
        keep = jnp.where(d[None], used[1, :, None], used[0, :, None]) & (weights > 0)[None]
        by_regime = jnp.stack([jnp.where(d, 0, weights), jnp.where(d, weights, 0)])
        return Products.of(jnp.where(keep, columns.T, 0), d, by_regime)
    block = min(block, -(-n // 64) * 16)
    count = -(-n // block) + 1
    # Unselected rows fill the slots from the front and selected rows from the back. The spare
    # block keeps the two apart.
    selected = jnp.cumsum(d, dtype=jnp.int32)
    row = jnp.arange(n, dtype=jnp.int32)
    slot = jnp.where(d, count * block - selected, row - selected)
    source = jnp.full(count * block, n, jnp.int32).at[slot].set(row, unique_indices=True)
    source = source.reshape(count, block)
    regime = (jnp.arange(count, dtype=jnp.int32) * block >= n - selected[-1]).astype(jnp.int32)
    weights = weights.at[source].get(mode="fill", fill_value=0)

    def gather(block: Blocks) -> Array:
        keep = used[block.regime][:, None] & (block.weights > 0)[None]
        return jnp.where(keep, columns.at[block.basis].get(mode="clip").T, 0)

    return Blocks(lax.map(gather, Blocks(source, regime, weights)), regime, weights)


def in_float32(rows: Rows) -> Rows:
    def rounded(array: Array) -> Array:
        return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(rounded, rows)
