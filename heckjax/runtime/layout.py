"""The two ways to lay out a batch of data sets. They differ in speed, and by rounding alone.

A CPU takes the data sets in turn, so that each stays in cache and none waits for another. An
accelerator steps them all together, in lockstep.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax.errors import DataError
from heckjax.numerics.trees import row_of, set_row
from heckjax.runtime.devices import on_cpu


class Plan(NamedTuple):
    """How to lay out the work on one data set."""

    lockstep: bool = False
    """Whether it is one lane of many. Both sides of a branch then run, and no loop ends early."""
    mixed: bool = False
    """Whether to travel in float32 and arrive in float64."""
    products: bool = True
    """Whether a small data set on a CPU keeps its rows' outer products. Hessians repay them."""
    selection_width: int | None = None
    """If the selection equation uses only the data's leading columns, how many."""


def in_lockstep() -> bool:
    """Whether to use the accelerator's layout. HECKJAX_LAYOUT overrides the device's own."""
    layout = os.environ.get("HECKJAX_LAYOUT") or ("cpu" if on_cpu() else "accelerator")
    if layout not in ("cpu", "accelerator"):
        raise DataError(f"HECKJAX_LAYOUT must be 'cpu' or 'accelerator'; got {layout!r}.")
    return layout == "accelerator"


def plan_for(rows: int, lockstep: bool) -> Plan:
    """With few rows, a second precision costs more than it saves."""
    return Plan(lockstep, mixed=rows >= 600)


def over_batch(one: Callable[[Any], Any], lockstep: bool, batch: Any, count: Array) -> Any:
    """Map over the first `count` items of a batch, at least."""
    if lockstep:
        return jax.vmap(one)(batch)
    size, item = len(jax.tree.leaves(batch)[0]), jax.jit(one)
    if size == 1:
        return jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], batch)))

    def body(i: Array, results: Any) -> Any:
        return set_row(results, i, item(row_of(batch, i)))

    shapes = item.eval_shape(jax.tree.map(lambda x: x[0], batch))
    blank = jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), shapes)
    return lax.fori_loop(np.uint32(0), count.astype(np.uint32), body, blank)
