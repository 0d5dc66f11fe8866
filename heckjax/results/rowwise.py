"""A family's row-level functions, applied to NumPy arrays of any length."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import NDArray

from heckjax import runtime
from heckjax.errors import did_you_mean
from heckjax.frames.columns import take
from heckjax.frames.sample import Sample
from heckjax.models import Family, Index
from heckjax.runtime import KEY_IMPL

Floats = NDArray[np.float64]


def rowwise(function: Callable[..., Any], static: tuple[Hashable, ...], *rows: Any) -> Any:
    """`function(*static, *rows)` in pieces of two fixed lengths, to compile twice at most."""
    total = len(jax.tree.leaves(rows)[0])
    size = 4096 if total <= 65_536 else 32_768

    def piece(first: int) -> Any:
        part = jax.tree.map(
            lambda a: np.resize(a[first : first + size], (size, *a.shape[1:])), rows
        )
        return jax.device_get(runtime.run(function, static, *part))

    with runtime.precision():
        pieces = [piece(first) for first in range(0, max(total, 1), size)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *pieces)


def prediction(family: Family, kind: str, index: Index) -> Array:
    return family.predictions()[kind](index)


def log_density(family: Family, index: Index, d: Array, y: Array) -> Array:
    return family.logpdf(index, d, y)


def drawn(family: Family, index: Index, key: Array, number: Array) -> tuple[Array, Array]:
    """`key` repeats one key's data on every row, and `number` tells the pieces apart."""
    return family.sample(
        jax.random.fold_in(jax.random.wrap_key_data(key[0], impl=KEY_IMPL), number[0]), index
    )


def index_scores(family: Family, index: Index, d: Array, y: Array) -> Index:
    """Each row's derivative of its log-density in each index."""
    return jax.grad(lambda index: family.logpdf(index, d, y).sum())(index)


def equations_behind(family: Family, kind: str) -> list[str]:
    """The equations that a prediction reads, so that new data need only their variables."""
    if kind not in (kinds := family.predictions()):
        raise ValueError(f"kind must be one of {', '.join(kinds)}.{did_you_mean(str(kind), kinds)}")
    read: list[str] = []

    class Recorder(dict[str, Array]):
        def __getitem__(self, name: str) -> Array:
            read.append(name)
            return super().__getitem__(name)

    def trace(index: Mapping[str, Array]) -> Array:
        return prediction(family, kind, Recorder(index))

    jax.eval_shape(trace, dict.fromkeys(family.equations, np.zeros(1, np.float32)))
    return list(dict.fromkeys(read))


def designs_on(
    sample: Sample, equations: Sequence[str], data: Any
) -> tuple[pd.Index, dict[str, Floats]]:
    """The row labels and the designs of `data`, or of all the rows that the fit was given."""
    regressors = {name: sample.regressors[name] for name in equations if name in sample.regressors}
    frame = sample.frame
    if data is not None:
        frame = take(data, (v for each in regressors.values() for v in each.expression.variables))
    return frame.index, {
        name: regressors[name].matrix(frame, strict=data is not None)
        if name in regressors
        else np.ones((len(frame), 1))
        for name in equations
    }
