"""A safeguarded Newton method for Optax, and the loop that runs it or any other optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from heckjax.estimation.problem import Derivatives, Problem, differentiable
from heckjax.numerics.linalg import Factor, factor, matmul, restrict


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


class Iterate(NamedTuple):
    """A point, and the quadratic model of the likelihood there."""

    point: Array
    at: Derivatives
    curvature: Factor
    """Of the information in the free coordinates."""
    step: Array
    """The Newton step."""
    decrement: Array
    """Twice the gain that the step promises: its squared length in standard errors."""
    exact: Array

    @property
    def best_point(self) -> Array:
        return self.point + self.step

    @property
    def best_value(self) -> Array:
        return self.at.value + self.decrement / 2


def maximise(
    problem: Problem,
    start: Array,
    free: Array,
    done: Callable[[Iterate], Array],
    *,
    limit: int | Array,
    exact_below: float = 0.0,
    optimizer: optax.GradientTransformation | None = None,
) -> tuple[Iterate, Array]:
    """Climb in the `free` coordinates until `done`; returns the last iterate and whether it was.

    Derivatives may be rough until the decrement per row has fallen under `exact_below`.
    """
    transformation = optax.with_extra_args_support(optimizer or newton())

    @jax.jit  # so as to be traced once
    def look(point: Array, exact: Array) -> Iterate:
        at = problem.derivatives(point, exact | (optimizer is not None))
        score = jnp.where(free, at.score, 0)
        curvature = factor(restrict(at.information, free))
        step = curvature.solve(score)
        return Iterate(point, at, curvature, step, matmul(score, step), exact)

    # Optax's line searches insist that this take every extra argument by name.
    def loss(point: Array, hessian: Any = None, newton_step: Any = None) -> Array:
        return -differentiable(problem, exact=True)(point) / problem.size

    class Carry(NamedTuple):
        point: Array
        state: optax.OptState
        last: Iterate
        exact: Array
        finished: Array
        steps: Array

    def body(carry: Carry) -> Carry:
        it = look(carry.point, carry.exact)
        # Per row, the Hessian is near the identity, which suits first-order methods' defaults.
        grad = -jnp.where(free, it.at.score, 0) / problem.size
        updates, state = transformation.update(
            grad, carry.state, it.point, value=-it.at.value / problem.size, grad=grad,
            value_fn=loss, hessian=it.at.information / problem.size, newton_step=it.step,
        )  # fmt: skip
        finished = done(it) & jnp.isfinite(it.at.value)
        exact = carry.exact | (it.decrement < exact_below * problem.size)
        return Carry(it.point + updates, state, it, exact, finished, carry.steps + 1)

    no = jnp.array(False)
    blank = jax.tree.map(jnp.zeros_like, look.eval_shape(start, no))
    carry = Carry(start, transformation.init(start), blank, no, no, jnp.int32(0))
    carry = lax.while_loop(lambda c: ~c.finished & (c.steps < limit), body, carry)
    return carry.last, carry.finished
