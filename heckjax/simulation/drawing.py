"""Drawing data sets on the device, each from a key of its own."""

import hashlib
import inspect
import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.runtime import as_key
from heckjax.runtime.batches import Batch
from heckjax.runtime.layout import over_batch
from heckjax.simulation.designs import Design, Draw


def cell_key(seed: int, values: Mapping[str, Any]) -> NDArray[np.uint32]:
    """Key data that depend on the seed and a cell's values, and on nothing else."""
    digest = hashlib.sha256(json.dumps([seed, values], sort_keys=True).encode()).digest()
    return np.frombuffer(digest[:8], "<u4")


def split_values(design: Design) -> tuple[tuple[tuple[str, Hashable], ...], dict[str, Any]]:
    """The values that shape the program, and those that are only its arguments."""
    dtype = jnp.result_type(float)
    traced = {
        k: np.asarray(v, dtype) for k, v in design.values.items() if isinstance(v, float | list)
    }
    return tuple(sorted((k, v) for k, v in design.values.items() if k not in traced)), traced


def draw_one(
    draw: Callable[..., Draw],
    static: tuple[tuple[str, Hashable], ...],
    traced: dict[str, Array],
    cell: Array,
    replication: Array,
) -> tuple[Draw, Array]:
    """A replication's data, and key data for its estimators."""
    shared, stream = jax.random.split(as_key(cell))
    for_data, for_estimators = jax.random.split(jax.random.fold_in(stream, replication))
    extra = {"cell_key": shared} if "cell_key" in inspect.signature(draw).parameters else {}
    result = draw(for_data, **extra, **dict(static), **traced)
    if not (isinstance(result, tuple) and len(result) in (4, 5)):
        raise DataError("A design must return heckjax.Draw(X, Z, D, y, truth).")
    X, Z, D, y, truth = Draw(*result)
    X, Z, y = (jnp.asarray(array, float) for array in (X, Z, y))
    if X.ndim != 2 or Z.ndim != 2 or not X.shape[:1] == Z.shape[:1] == D.shape == y.shape:
        raise DataError(
            "A design must return matrices X and Z, and vectors D and y, all of N rows; "
            f"got shapes {X.shape}, {Z.shape}, {D.shape} and {y.shape}."
        )
    truth = {name: jnp.asarray(value, float) for name, value in (truth or {}).items()}
    return Draw(X, Z, D, y, truth), jax.random.key_data(for_estimators)


def _draw_batch(
    draw: Callable[..., Draw],
    static: tuple[tuple[str, Hashable], ...],
    lockstep: bool,
    traced: dict[str, Array],
    cell: Array,
    replications: Array,
    count: Array,
) -> tuple[Draw, Array]:
    return over_batch(
        lambda r: draw_one(draw, static, traced, cell, r), lockstep, replications, count
    )


def draw_batch(design: Design, cell: NDArray[np.uint32], batch: Batch) -> tuple[Draw, Array]:
    """A batch's replications, on the device, and key data for their estimators."""
    static, traced = split_values(design)
    return batch.run(_draw_batch, (design.draw, static), traced, cell, batch.numbers)
