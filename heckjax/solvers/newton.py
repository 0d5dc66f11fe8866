"""A safeguarded Newton method for Optax."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from heckjax.numerics.linalg import factor


class NewtonState(NamedTuple):
    anchor: Array
    """The last point accepted."""
    value: Array
    step: Array


def newton() -> optax.GradientTransformationExtraArgs:
    """Newton's method on a flat vector; `update` takes `value=` and `hessian=`.

    An indefinite Hessian is repaired and a long step is shortened. A step that raised the value
    is cut back by the next update, so there is one evaluation an update and no inner loop.
    A caller who has solved for the Newton step already can pass it as `newton_step=`.
    """

    def init(params: Array) -> NewtonState:
        return NewtonState(params, jnp.array(jnp.inf, params.dtype), jnp.zeros_like(params))

    def update(
        updates: Array,
        state: NewtonState,
        params: Array,
        *,
        value: Array,
        hessian: Array,
        newton_step: Array | None = None,
        **_: Any,
    ) -> tuple[Array, NewtonState]:
        step = -factor(hessian).solve(updates) if newton_step is None else newton_step
        reach = 1 + jnp.abs(params).max() / 2
        step *= reach / jnp.maximum(jnp.abs(step).max(), reach)
        # The slack covers values summed in float32. NaN fails the test.
        accepted = value <= state.value + 1e-6 * jnp.abs(state.value)
        state = NewtonState(
            jnp.where(accepted, params, state.anchor),
            jnp.where(accepted, value, state.value),
            jnp.where(accepted, step, 0.4 * state.step),
        )
        return state.anchor - params + state.step, state

    return optax.GradientTransformationExtraArgs(init, update)
