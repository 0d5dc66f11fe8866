"""A family's row-level functions, applied to NumPy arrays of any length."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import NDArray

from heckjax import runtime
from heckjax.errors import DataError, did_you_mean
from heckjax.frames.columns import take
from heckjax.frames.regressors import Regressors
from heckjax.frames.sample import Sample
from heckjax.models import Family, Index
from heckjax.models.family import by_index
from heckjax.numerics.trees import head, joined
from heckjax.runtime import as_key

Floats = NDArray[np.float64]


def rowwise(function: Callable[..., Any], static: tuple[Hashable, ...], *rows: Any) -> Any:
    """`function(*static, *rows)` in pieces of two fixed lengths, to compile twice at most."""
    total = len(jax.tree.leaves(rows)[0])
    size = 4096 if total <= 65_536 else 32_768

    def piece(first: int) -> Any:
        part = jax.tree.map(lambda a: a[first : first + size], rows)
        if first + size > total:
            part = jax.tree.map(lambda a: np.resize(a, (size, *a.shape[1:])), part)
        return jax.device_get(runtime.run(function, static, *part))

    with runtime.precision():
        pieces = [piece(first) for first in range(0, max(total, 1), size)]
    return head(joined(pieces), total)


def prediction(family: Family, kind: str, index: Index) -> Array:
    return family.predictions()[kind](index)


def prediction_slopes(family: Family, kind: str, index: Index) -> tuple[Array, Index]:
    values, pull = jax.vjp(lambda index: prediction(family, kind, index), index)
    return values, pull(jnp.ones_like(values))[0]


def prediction_curvature(family: Family, kind: str, index: Index) -> tuple[Array, Index, Any]:
    (values, first), moved = by_index(lambda index: prediction_slopes(family, kind, index), index)
    return values, first, {name: second for name, (_, second) in moved.items()}


def base_of(index: str) -> str:
    """The equation behind an index. "outcome|1" is the outcome's, were everyone treated."""
    return index.partition("|")[0]


def log_density(family: Family, index: Index, d: Array, y: Array) -> Array:
    return family.logpdf(index, d, y)


def drawn(family: Family, index: Index, key: Array, number: Array) -> tuple[Array, Array]:
    """`key` repeats one key's data on every row, and `number` tells the pieces apart."""
    return family.sample(jax.random.fold_in(as_key(key[0]), number[0]), index)


def index_scores(family: Family, index: Index, d: Array, y: Array) -> Index:
    """Each row's derivative of its log-density in each index."""
    return jax.grad(lambda index: family.logpdf(index, d, y).sum())(index)


@lru_cache(maxsize=256)
def _equations_read(family: Family, kind: str) -> tuple[str, ...]:
    read: list[str] = []

    class Recorder(dict[str, Array]):
        def __getitem__(self, name: str) -> Array:
            read.append(name)
            return super().__getitem__(base_of(name))

    def trace(index: Mapping[str, Array]) -> Array:
        return prediction(family, kind, Recorder(index))

    jax.eval_shape(trace, dict.fromkeys(family.equations, np.zeros(1, np.float32)))
    return tuple(dict.fromkeys(read))


def equations_behind(family: Family, kind: str) -> tuple[str, ...]:
    """The equations that a prediction reads, so that new data need only their variables."""
    if kind not in (kinds := family.predictions()):
        raise ValueError(f"kind must be one of {', '.join(kinds)}.{did_you_mean(str(kind), kinds)}")
    if reason := family.refusal(kind):
        raise DataError(reason)
    return _equations_read(family, kind)


def regressors_behind(sample: Sample, indices: Sequence[str]) -> dict[str, Regressors]:
    """A constant parameter has none."""
    known = sample.regressors
    return {name: known[base_of(name)] for name in indices if base_of(name) in known}


def frame_for(sample: Sample, index: str, frame: pd.DataFrame) -> pd.DataFrame:
    """With the treatment set, for an index such as "outcome|1"."""
    _, is_set, value = index.partition("|")
    return frame.assign(**{sample.responses["selection"]: float(value)}) if is_set else frame


def designs_on(
    sample: Sample, equations: Sequence[str], data: Any, strict: bool = True
) -> tuple[pd.Index, dict[str, Floats]]:
    """The row labels and the designs of `data`, or of all the rows that the fit was given."""
    regressors, frame = regressors_behind(sample, equations), sample.frame
    if data is not None:
        needed = (
            variable
            for name, each in regressors.items()
            for variable in each.expression.variables
            if variable != sample.responses["selection"] or name == base_of(name)
        )
        frame = take(data, needed)

    def design(name: str) -> Floats:
        if name not in regressors:
            return np.ones((len(frame), 1))
        return regressors[name].matrix(frame_for(sample, name, frame), strict and data is not None)

    return frame.index, {name: design(name) for name in equations}


def indices_of(designs: Mapping[str, Floats], theta: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: design @ theta[base_of(name)] for name, design in designs.items()}
