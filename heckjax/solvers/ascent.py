"""One maximisation, a pass at a time: `look` at a point, then `move`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from heckjax.numerics.linalg import Factor, factor, matmul, restrict
from heckjax.solvers.newton import newton
from heckjax.solvers.problem import Derivatives, Objective, differentiable

NEWTON = newton()


class Iterate(NamedTuple):
    """A point, and the quadratic model of the likelihood there."""

    point: Array
    free: Array
    """Marks the coordinates that may move."""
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


def look(objective: Objective, point: Array, free: Array, exact: Array | bool) -> Iterate:
    """The one pass over the rows that a step takes."""
    at = objective.derivatives(point, exact)
    score = jnp.where(free, at.score, 0)
    curvature = factor(restrict(at.information, free))
    step = curvature.solve(score)
    return Iterate(point, free, at, curvature, step, matmul(score, step), jnp.asarray(exact))


def move(
    objective: Objective, optimizer: optax.GradientTransformation, memory: Any, it: Iterate
) -> tuple[Array, Any]:
    """The optimiser's next point, and its new state."""

    # Optax's line searches insist that this take every extra argument by name.
    def loss(point: Array, hessian: Any = None, newton_step: Any = None) -> Array:
        point = jnp.where(it.free, point, it.point)
        return -differentiable(objective, exact=True)(point) / objective.size

    # Per row, the Hessian is near the identity, which suits first-order methods' defaults.
    grad = -jnp.where(it.free, it.at.score, 0) / objective.size
    updates, memory = optax.with_extra_args_support(optimizer).update(
        grad, memory, it.point, value=-it.at.value / objective.size, grad=grad, value_fn=loss,
        hessian=it.at.information / objective.size, newton_step=it.step,
    )  # fmt: skip
    return it.point + updates, memory


def maximise(
    objective: Objective,
    start: Array,
    free: Array,
    arrived: Callable[[Iterate], Array],
    limit: int | Array,
) -> tuple[Iterate, Array]:
    """Newton's method until it has `arrived`. Returns the last iterate, and whether it had."""
    look_at = jax.jit(lambda point: look(objective, point, free, True))  # so as to be traced once

    class Carry(NamedTuple):
        point: Array
        memory: Any
        last: Iterate
        finished: Array
        passes: Array

    def one_pass(carry: Carry) -> Carry:
        it = look_at(carry.point)
        finished = arrived(it) & jnp.isfinite(it.at.value)
        return Carry(*move(objective, NEWTON, carry.memory, it), it, finished, carry.passes + 1)

    blank = jax.tree.map(jnp.zeros_like, look_at.eval_shape(start))
    carry = Carry(start, NEWTON.init(start), blank, jnp.array(False), jnp.int32(0))
    carry = lax.while_loop(lambda c: ~c.finished & (c.passes < limit), one_pass, carry)
    return carry.last, carry.finished
