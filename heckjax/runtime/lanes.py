"""A loop that, under `vmap`, does not make every data set wait for the slowest.

Each data set of a batch runs in a lane. `vmap` of a plain `while_loop` steps all the lanes until
the last has finished. This loop gathers the unfinished ones into a narrower batch as they thin
out. Each lane takes the same steps either way, so no result depends on its neighbours.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

State = TypeVar("State")

# Each width is compiled apart, so there are few. Under a few thousand lanes, a GPU's step costs
# what its kernels take to launch, and narrowing gains nothing more.
_RATIO, _MOST_NARROWINGS, _NARROWEST = 4, 3, 8


def while_lanes(
    unfinished: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop`. Only `step` may close over traced arrays."""
    # What `step` closes over is each lane's data, which must be gathered along with its state.
    traced = jax.make_jaxpr(step)(state)
    tree = jax.tree.structure(state)

    def step_on(data: list[Array], state: State) -> State:
        leaves = jax.core.eval_jaxpr(traced.jaxpr, data, *jax.tree.leaves(state))
        return jax.tree.unflatten(tree, leaves)

    @custom_vmap
    def loop(data: list[Array], state: State) -> State:
        return lax.while_loop(unfinished, lambda state: step_on(data, state), state)

    @loop.def_vmap
    def _(width: int, batched: Any, data: list[Array], state: State) -> tuple[State, Any]:
        def in_every_lane(leaf: Array, is_batched: bool) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (width, *jnp.shape(leaf)))

        axes = [0 if is_batched else None for is_batched in batched[0]]
        state = jax.tree.map(in_every_lane, state, batched[1])
        steps = jax.vmap(step_on, (axes, 0))
        state = _narrowing(jax.vmap(unfinished), steps, axes, data, state, _widths(width))
        return state, jax.tree.map(lambda _: True, state)

    return loop([jnp.asarray(array) for array in traced.consts], state)


def _widths(width: int) -> list[int]:
    """The narrower batches that follow one of this width."""
    narrower = (width // _RATIO**times for times in range(1, _MOST_NARROWINGS + 1))
    return [each for each in narrower if each >= _NARROWEST]


def _narrowing(
    unfinished: Callable[[State], Array],
    steps: Callable[[list[Array], State], State],
    axes: list[int | None],
    data: list[Array],
    state: State,
    widths: list[int],
) -> State:
    """Step all the lanes until those left fit the next width, and go on with those alone."""

    def step_the_unfinished(state: State) -> State:
        def of_leaf(new: Array, old: Array) -> Array:
            return jnp.where(jnp.expand_dims(moving, range(1, new.ndim)), new, old)

        moving = unfinished(state)
        return jax.tree.map(of_leaf, steps(data, state), state)

    room = widths[0] if widths else 0
    state = lax.while_loop(lambda s: unfinished(s).sum() > room, step_the_unfinished, state)
    if not widths:
        return state
    lanes = jnp.argsort(~unfinished(state))[:room]

    def gather(array: Array) -> Array:
        return array.at[lanes].get(unique_indices=True, mode="promise_in_bounds")

    def put_back(whole: Array, part: Array) -> Array:
        return whole.at[lanes].set(part, unique_indices=True, mode="promise_in_bounds")

    data = [
        array if axis is None else gather(array) for array, axis in zip(data, axes, strict=True)
    ]
    # Without the barrier, XLA would gather each narrower batch from the widest.
    data = lax.optimization_barrier(data)
    rest = _narrowing(unfinished, steps, axes, data, jax.tree.map(gather, state), widths[1:])
    return jax.tree.map(put_back, state, rest)
