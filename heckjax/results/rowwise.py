"""A family's row-level functions, applied to NumPy arrays of any length."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from heckjax import runtime
from heckjax.models import Family, Index

Floats = NDArray[np.float64]


def rowwise(function: Callable[..., Any], static: tuple[Hashable, ...], *rows: Any) -> Any:
    """`function(*static, *rows)` in pieces of two fixed lengths, to compile twice at most."""
    total = len(jax.tree.leaves(rows)[0])
    size = 4096 if total <= 65_536 else 32_768

    def piece(first: int) -> Any:
        part = jax.tree.map(lambda a: np.resize(a[first : first + size], size), rows)
        return jax.device_get(runtime.run(function, static, *part))

    with runtime.precision():
        pieces = [piece(first) for first in range(0, max(total, 1), size)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *pieces)


def prediction(family: Family, kind: str, index: Index) -> Array:
    return family.predictions()[kind](index)


def index_scores(family: Family, index: Index, d: Array, y: Array) -> Index:
    """Each row's derivative of its log-density in each index."""
    return jax.grad(lambda index: family.logpdf(index, d, y).sum())(index)


def equations_behind(family: Family, kind: str) -> list[str]:
    """The equations that a prediction reads, so that new data need only their variables."""
    read: list[str] = []

    class Recorder(dict[str, Array]):
        def __getitem__(self, name: str) -> Array:
            read.append(name)
            return super().__getitem__(name)

    def trace(index: Mapping[str, Array]) -> Array:
        return prediction(family, kind, Recorder(index))

    jax.eval_shape(trace, dict.fromkeys(family.equations, np.zeros(1, np.float32)))
    return list(dict.fromkeys(read))
