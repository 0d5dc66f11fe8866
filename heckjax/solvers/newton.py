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
    radius: Array
    """The longest step that it trusts. A failed step shrinks it, and a good one lets it grow."""

    def accepts(self, value: Array) -> Array:
        # The slack covers values summed in float32. NaN fails the test.
        return value <= self.value + 1e-6 * jnp.abs(self.value)


def newton() -> optax.GradientTransformationExtraArgs:
    """Newton's method on a flat vector; `update` takes `value=` and `hessian=`.

    An indefinite Hessian is repaired and a long step is shortened. A step that raised the value
    is cut back by the next update, so there is one evaluation an update and no inner loop.
    A caller who has solved for the Newton step already can pass it as `newton_step=`.
    """

    def init(params: Array) -> NewtonState:
        infinity = jnp.array(jnp.inf, params.dtype)
        return NewtonState(params, infinity, jnp.zeros_like(params), infinity)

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
        reach = jnp.minimum(1 + jnp.abs(params).max() / 2, state.radius)
        step *= reach / jnp.maximum(jnp.abs(step).max(), reach)
        accepted = state.accepts(value)
        state = NewtonState(
            jnp.where(accepted, params, state.anchor),
            jnp.where(accepted, value, state.value),
            jnp.where(accepted, step, 0.4 * state.step),
            jnp.where(accepted, 2 * state.radius, 0.4 * jnp.abs(state.step).max()),
        )
        return state.anchor - params + state.step, state

    return optax.GradientTransformationExtraArgs(init, update)
