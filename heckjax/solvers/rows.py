"""Sums over the rows of each regime (d = 0 and d = 1): where a Gaussian fit spends its time.

Three layouts give the same sums. On a CPU, a small data set keeps each row's outer product, so
that a weighted Gram matrix is one matrix-vector product, and a large one is sorted by regime into
blocks that fit the cache. An accelerator is short of memory traffic, not of arithmetic, so it
keeps the bare columns and multiplies as it reads.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax.numerics.linalg import cross_products, matmul
from heckjax.numerics.trees import row_of, set_row
from heckjax.runtime import Plan

# Past this many stored products the outer-product layout falls out of a CPU's cache.
_MOST_PRODUCTS = 120_000
BLOCK = 512
"""The rows that a CPU sums at a time in a large data set."""
# A fused sum reads each column again, from cache, for each other column. Past this many, a real
# matrix product repays the weighted copy that it needs.
_MOST_FUSED_COLUMNS = 8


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
        # Written out, this is one kernel. As two small products it would take twice as long.
        parts = (
            jnp.where(self.d[None], matrices[1, :, j, None], matrices[0, :, j, None]) * row[None]
            for j, row in enumerate(self.basis)
        )
        return Products.of(reduce(jnp.add, parts), self.d, self.weights)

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
    """The unselected rows' blocks, then the selected rows', then spare ones that are never read."""

    basis: Array
    weights: Array
    first_selected: Array
    total: Array

    def _block(self, number: Array) -> tuple[Array, Array, Array]:
        basis, weights = row_of((self.basis, self.weights), number)
        return basis, weights, number >= self.first_selected

    def _rewritten(self, block_for: Callable[["Blocks", Array], Array]) -> "Blocks":
        def in_place(number: Array, basis: Array) -> Array:
            return set_row(basis, number, block_for(self._replace(basis=basis), number))

        return self._replace(basis=lax.fori_loop(np.uint32(0), self.total, in_place, self.basis))

    @staticmethod
    def of(parts: Sequence[Array], used: Array, d: Array, weights: Array, length: int) -> "Blocks":
        """Rows of weight zero get no place, so padding and a bootstrap's absentees cost nothing."""
        n, m = len(d), used.shape[1]
        count = -(-n // length) + 1
        members = jnp.stack([~d, d]) & (weights != 0)[None]
        ranks = jnp.cumsum(members, 1, jnp.uint32)
        filled = (ranks[:, -1] + (length - 1)) // length
        slot = jnp.where(d, filled[0] * length + ranks[1], ranks[0]) - 1
        slot = jnp.where(weights != 0, slot, count * length)
        source = jnp.full(count * length, n, jnp.uint32)
        source = source.at[slot].set(jnp.arange(n, dtype=jnp.uint32), mode="drop")
        source = source.reshape(count, length)

        def gather(blocks: Blocks, number: Array) -> Array:
            _, w, selected = blocks._block(number)
            keep = jnp.where(selected, used[1], used[0])[:, None] & (w > 0)[None]
            columns = [part.at[row_of(source, number)].get(mode="clip").T for part in parts]
            return jnp.where(keep, jnp.concatenate(columns), 0)

        placed = weights.at[source].get(mode="fill", fill_value=0)
        empty = jnp.zeros((count, m, length), parts[0].dtype)
        return Blocks(empty, placed, filled[0], filled[0] + filled[1])._rewritten(gather)

    def transformed(self, matrices: Array) -> "Blocks":
        def product(blocks: Blocks, number: Array) -> Array:
            basis, _, selected = blocks._block(number)
            return matmul(jnp.where(selected, matrices[1], matrices[0]), basis)

        return self._rewritten(product)

    def sums(self, coefficients: Array, terms: Terms) -> Sums:
        @jax.jit  # so as to be traced once
        def of_block(basis: Array, w: Array, selected: Array) -> Sums:
            u = jnp.where(selected, coefficients[1], coefficients[0])
            factors = terms(matmul(u.astype(basis.dtype), basis))
            return Sums(
                tuple(matmul(w, f) for f in factors.scalars),
                tuple(matmul(basis, w * f) for f in factors.vectors),
                tuple(cross_products(basis, basis * (w * f)[None]) for f in factors.matrices),
            )

        def add(number: Array, totals: Sums) -> Sums:
            *_, selected = block = self._block(number)

            def to_its_regime(total: Array, part: Array) -> Array:
                own = lax.broadcasted_iota(jnp.int32, total.shape, 0) == selected.astype(jnp.int32)
                return total + jnp.where(own, part[None].astype(total.dtype), 0)

            return jax.tree.map(to_its_regime, totals, of_block(*block))

        shapes = of_block.eval_shape(*self._block(self.first_selected))
        zeros = jax.tree.map(lambda s: jnp.zeros((2, *s.shape), coefficients.dtype), shapes)
        return lax.fori_loop(np.uint32(0), self.total, add, zeros)


class Columns(NamedTuple):
    basis: Array
    d: Array
    weights: Array | None

    def _own(self, by_regime: Array) -> Array:
        """Each row's own regime's entry, along a new last axis."""
        d = jnp.expand_dims(self.d, range(by_regime.ndim - 1))
        return jnp.where(d, by_regime[1, ..., None], by_regime[0, ..., None])

    def transformed(self, matrices: Array) -> "Columns":
        if len(self.basis) > _MOST_FUSED_COLUMNS:
            unselected, selected = (matmul(matrix, self.basis) for matrix in matrices)
            return self._replace(basis=jnp.where(self.d[None], selected, unselected))
        return self._replace(basis=(self._own(matrices) * self.basis[None]).sum(1))

    def sums(self, coefficients: Array, terms: Terms) -> Sums:
        basis = self.basis
        factors = terms((self._own(coefficients.astype(basis.dtype)) * basis).sum(0))
        if self.weights is not None:
            factors = jax.tree.map(partial(jnp.multiply, self.weights), factors)
        in_regime = self.d[None] == np.array([[False], [True]])
        # Masked before it is multiplied, the basis is never written out for each regime.
        split = jnp.where(in_regime[:, None], basis[None], 0)

        def gram(f: Array) -> Array:
            if len(basis) > _MOST_FUSED_COLUMNS:
                return matmul(split * f[None, None], basis.T)
            return (split[:, :, None] * basis[None, None] * f[None, None, None]).sum(3)

        return Sums(
            tuple(jnp.where(in_regime, f[None], 0).sum(1) for f in factors.scalars),
            tuple((split * f[None, None]).sum(2) for f in factors.vectors),
            tuple(map(gram, factors.matrices)),
        )


Rows = Products | Blocks | Columns


def arrange(
    parts: Sequence[Array], used: Array, d: Array, weights: Array | None, plan: Plan
) -> Rows:
    """Lay out the columns of `parts` for fast sums, zeroing those that a regime does not use."""
    n, m = len(d), used.shape[1]
    counted = jnp.ones(n, parts[0].dtype) if weights is None else weights
    is_small = plan.products and n * m * (m + 1) // 2 <= _MOST_PRODUCTS
    if not (plan.lockstep or is_small):
        return Blocks.of(parts, used, d, counted, min(BLOCK, -(-n // 128) * 16))
    keep = jnp.where(d[None], used[1, :, None], used[0, :, None]) & (counted > 0)[None]
    basis = jnp.where(keep, jnp.concatenate(parts, 1).T, 0)
    if plan.lockstep:
        return Columns(basis, d, weights)
    return Products.of(basis, d, jnp.stack([jnp.where(d, 0, counted), jnp.where(d, counted, 0)]))


def in_float32(rows: Rows) -> Rows:
    def rounded(array: Array) -> Array:
        return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(rounded, rows)
