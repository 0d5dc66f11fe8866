"""Records of arrays, treated leaf by leaf."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

Tree = TypeVar("Tree")


def choose(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def row_of(tables: Tree, number: Array) -> Tree:
    return jax.tree.map(lambda t: lax.dynamic_index_in_dim(t, number, keepdims=False), tables)


def set_row(tables: Tree, number: Array, rows: Tree) -> Tree:
    """`table.at[number].set(row)`, without the kernels that XLA spends on checking bounds."""

    def put(table: Array, row: Array) -> Array:
        return lax.dynamic_update_index_in_dim(table, jnp.asarray(row, table.dtype), number, 0)

    return jax.tree.map(put, tables, rows)


def head(tree: Tree, count: int) -> Tree:
    """The first `count` rows, as NumPy arrays."""
    return jax.tree.map(lambda array: np.asarray(array)[:count], tree)


def joined(parts: Iterable[Tree]) -> Tree:
    """End to end, as NumPy arrays."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def padded(array: NDArray[Any], length: int, fill: int = 0) -> Any:
    """With more rows, so that it has the shape of a compiled program's argument."""
    full = np.zeros((length, *array.shape[1:]), array.dtype)
    full[: len(array)] = array
    if fill:  # spare rows of zeros stay untouched, and so cost no memory
        full[len(array) :] = fill
    return full
