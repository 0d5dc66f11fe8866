"""Sums over the rows of each regime (d = 0 and d = 1): where a Gaussian fit spends its time.

Three layouts give the same sums. On a CPU, a small data set keeps each row's outer product, so
that a weighted Gram matrix is one matrix-vector product, and a large one is sorted by regime into
blocks that fit the cache. An accelerator is short of memory traffic, not of arithmetic, so it
keeps the bare columns and multiplies as it reads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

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


def _widened(sums: Array, shape: tuple[int, ...]) -> Array:
    """Sums over the leading columns, with zeros for the rest."""
    spare = [(0, full - short, 0) for short, full in zip(sums.shape, shape, strict=True)]
    return lax.pad(sums, jnp.zeros((), sums.dtype), spare)


class Products(NamedTuple):
    bases: tuple[Array, Array]
    """The columns that each regime uses, on every row."""
    products: tuple[Array, Array]
    """Of each pair of those."""
    d: Array
    weights: Array
    """A row for each regime, zero outside it."""

    @property
    def basis(self) -> Array:
        return self.bases[1]

    @staticmethod
    def of(basis: Array, narrow: int, d: Array, weights: Array) -> "Products":
        i, j = np.tril_indices(len(basis))
        # The barriers stop XLA from recomputing these arrays inside each of their readers.
        basis = lax.optimization_barrier(basis)
        products = lax.optimization_barrier(basis[i] * basis[j])
        leading = lax.optimization_barrier((basis[:narrow], products[: narrow * (narrow + 1) // 2]))
        return Products((leading[0], basis), (leading[1], products), d, weights)

    def transformed(self, matrices: Array) -> "Products":
        # Written out, this is one kernel. As two small products it would take twice as long.
        parts = (
            jnp.where(self.d[None], matrices[1, :, j, None], matrices[0, :, j, None]) * row[None]
            for j, row in enumerate(self.basis)
        )
        return Products.of(reduce(jnp.add, parts), len(self.bases[0]), self.d, self.weights)

    def sums(self, coefficients: Array, terms: Terms) -> Sums:
        unselected, selected = (
            matmul(u[: len(basis)].astype(basis.dtype), basis)
            for u, basis in zip(coefficients, self.bases, strict=True)
        )
        factors = terms(jnp.where(self.d, selected, unselected))

        def of_regime(basis: Array, products: Array, w: Array) -> Sums:
            i, j = np.indices((len(basis),) * 2)
            packed = np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j)
            return Sums(
                vectors=tuple(matmul(basis, w * f) for f in factors.vectors),
                matrices=tuple(matmul(products, w * f)[packed] for f in factors.matrices),
            )

        sums = jax.tree.map(
            lambda narrow, full: jnp.stack([_widened(narrow, full.shape), full]),
            *map(of_regime, self.bases, self.products, self.weights),
        )
        return sums._replace(scalars=tuple(matmul(self.weights, f) for f in factors.scalars))


@register_dataclass
@dataclass(frozen=True)
class Blocks:
    """The unselected rows' blocks, then the selected rows', then spare ones that are never read."""

    basis: Array
    weights: Array
    ends: Array
    """Where each regime's blocks end."""
    narrow: int = field(metadata={"static": True})
    """How many leading columns the unselected rows use."""

    def _runs(self) -> list[tuple[Array, Array, int]]:
        """The first block, the end and the columns of each run of blocks that are equally wide."""
        (middle, end), m = self.ends, self.basis.shape[1]
        if self.narrow == m:
            return [(jnp.zeros_like(end), end, m)]
        return [(jnp.zeros_like(end), middle, self.narrow), (middle, end, m)]

    def _own(self, by_regime: Array, number: Array) -> Array:
        return jnp.where(number >= self.ends[0], by_regime[1], by_regime[0])

    def _rewritten(self, block_for: Callable[["Blocks", Array, int], Array]) -> "Blocks":
        def in_place(width: int, number: Array, basis: Array) -> Array:
            return set_row(basis, number, block_for(replace(self, basis=basis), number, width))

        basis = self.basis
        for first, end, width in self._runs():
            basis = lax.fori_loop(first, end, partial(in_place, width), basis)
        return replace(self, basis=basis)

    @staticmethod
    def of(parts: Sequence[Array], used: Array, narrow: int, d: Array, weights: Array) -> "Blocks":
        """Rows of weight zero get no place, so padding and a bootstrap's absentees cost nothing."""
        n, m = len(d), used.shape[1]
        length = min(BLOCK, -(-n // 128) * 16)
        count = -(-n // length) + 1
        members = jnp.stack([~d, d]) & (weights != 0)[None]
        ranks = jnp.cumsum(members, 1, jnp.uint32)
        filled = (ranks[:, -1] + (length - 1)) // length
        slot = jnp.where(d, filled[0] * length + ranks[1], ranks[0]) - 1
        slot = jnp.where(weights != 0, slot, count * length)
        source = jnp.full(count * length, n, jnp.uint32)
        source = source.at[slot].set(jnp.arange(n, dtype=jnp.uint32), mode="drop")
        source = source.reshape(count, length)
        placed = weights.at[source].get(mode="fill", fill_value=0)

        def gather(blocks: Blocks, number: Array, width: int) -> Array:
            keep = blocks._own(used, number)[:width, None] & (row_of(placed, number) > 0)[None]
            columns = [part.at[row_of(source, number)].get(mode="clip").T for part in parts]
            return jnp.where(keep, jnp.concatenate(columns)[:width], 0)

        empty = jnp.zeros((count, m, length), parts[0].dtype)
        return Blocks(empty, placed, jnp.cumsum(filled), narrow)._rewritten(gather)

    def transformed(self, matrices: Array) -> "Blocks":
        def product(blocks: Blocks, number: Array, width: int) -> Array:
            matrix = self._own(matrices, number)[:width, :width]
            return matmul(matrix, row_of(blocks.basis, number)[:width])

        return self._rewritten(product)

    def sums(self, coefficients: Array, terms: Terms) -> Sums:
        @jax.jit  # so as to be traced once
        def of_block(u: Array, basis: Array, w: Array) -> Sums:
            factors = terms(matmul(u.astype(basis.dtype), basis))
            sums = Sums(
                tuple(matmul(w, f) for f in factors.scalars),
                tuple(matmul(basis, w * f) for f in factors.vectors),
                tuple(cross_products(basis, basis * (w * f)[None]) for f in factors.matrices),
            )
            return jax.tree.map(lambda total: total.astype(u.dtype), sums)

        def block(number: Array, width: int) -> tuple[Array, Array, Array]:
            basis, w = row_of((self.basis, self.weights), number)
            return self._own(coefficients, number)[:width], basis[:width], w

        def add(width: int, number: Array, totals: Sums) -> Sums:
            def to_its_regime(total: Array, part: Array) -> Array:
                is_second = lax.broadcasted_iota(jnp.int32, total.shape, 0) == 1
                own = is_second == (number >= self.ends[0])
                return total + jnp.where(own, _widened(part, total.shape[1:])[None], 0)

            return jax.tree.map(to_its_regime, totals, of_block(*block(number, width)))

        shapes = of_block.eval_shape(*block(self.ends[0], self.basis.shape[1]))
        totals = jax.tree.map(lambda s: jnp.zeros((2, *s.shape), s.dtype), shapes)
        for first, end, width in self._runs():
            totals = lax.fori_loop(first, end, partial(add, width), totals)
        return totals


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

        scalars = tuple(jnp.where(in_regime, f[None], 0).sum(1) for f in factors.scalars)
        vectors = [(split * f[None, None]).sum(2) for f in factors.vectors]
        (weight,) = factors.matrices
        if 3 <= len(basis) <= _MOST_FUSED_COLUMNS:
            vectors[0], gram = _in_one_reading(split, basis, factors.vectors[0], weight)
        else:
            gram = matmul(split * weight[None, None], basis.T)
        return Sums(scalars, tuple(vectors), (gram,))


def _in_one_reading(split: Array, basis: Array, f: Array, g: Array) -> tuple[Array, Array]:
    """The sums of f b and of g b b', as one kernel.

    The second is symmetric, so the first can borrow one place from each of its rows. Every product
    is taken at the full shape, since XLA would write a smaller one to memory.
    """
    borrowed = np.roll(np.eye(len(basis), dtype=bool), 1, 1)[None]
    column = jnp.where(borrowed[..., None], 1, basis[None, None])
    factor = jnp.where(borrowed[..., None], f[None, None, None], g[None, None, None])
    both = (split[:, :, None] * column * factor).sum(3)
    return jnp.where(borrowed, both, 0).sum(2), jnp.where(borrowed, both.mT, both)


Rows = Products | Blocks | Columns


def arrange(
    parts: Sequence[Array], used: Array, d: Array, weights: Array | None, plan: Plan
) -> Rows:
    """Lay out the columns of `parts` for fast sums, zeroing those that a regime does not use."""
    n, m = len(d), used.shape[1]
    narrow = plan.selection_width or m
    counted = jnp.ones(n, parts[0].dtype) if weights is None else weights
    is_small = plan.products and n * m * (m + 1) // 2 <= _MOST_PRODUCTS
    if not (plan.lockstep or is_small):
        return Blocks.of(parts, used, narrow, d, counted)
    keep = jnp.where(d[None], used[1, :, None], used[0, :, None]) & (counted > 0)[None]
    basis = jnp.where(keep, jnp.concatenate(parts, 1).T, 0)
    if plan.lockstep:
        return Columns(basis, d, weights)
    by_regime = jnp.stack([jnp.where(d, 0, counted), jnp.where(d, counted, 0)])
    return Products.of(basis, narrow, d, by_regime)


def in_float32(rows: Rows) -> Rows:
    def rounded(array: Array) -> Array:
        return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(rounded, rows)
