"""The solver: one flat state machine for the start, the search and the climbs.

Every step makes one pass over the rows. If that shows the present maximisation to be over, its
phase takes in the result and sets the next goal. Otherwise the optimiser moves on. The phase is
data, so the lanes of a batch can each be in a different one.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from heckjax.runtime.lanes import while_lanes
from heckjax.runtime.programs import as_one_kernel
from heckjax.solvers.ascent import NEWTON, Iterate, look, move
from heckjax.solvers.phases import Findings, Goal, Phase, Phases, Search
from heckjax.solvers.problem import Problem, either
from heckjax.solvers.profile import node_at

# The decrement per row from which one Newton step reaches float64's tolerance.
_CLOSE = 2e-7
# A user's optimiser may be of first order, and so gets this many passes for each of Newton's.
_PATIENCE = 100


class Task(NamedTuple):
    """The maximisation under way."""

    phase: Array
    point: Array
    free: Array
    passes: Array
    close: Array
    """Whether it is so near its end that derivatives must be exact."""
    newton: Any
    optimizer: Any
    """The states of Newton's method and of a user's optimiser."""


class State(NamedTuple):
    task: Task
    found: Findings


@dataclass(frozen=True)
class Solver:
    phases: Phases
    optimizer: optax.GradientTransformation | None = None
    """For the climbs, in place of Newton's method."""

    @property
    def problem(self) -> Problem:
        return self.phases.problem

    def init(self, first: Phase = Phase.START) -> State:
        return self._set_out(*self.phases.begin(first))

    def step(self, state: State, exact: bool | None = None) -> State:
        """One pass over the rows, in the precision that the task needs unless told which."""
        task, found = state
        needed = self._needs_float64(task) if exact is None else exact
        it = look(self.problem, task.point, task.free, needed)
        node = node_at(it, found.walk.direction)
        improved = task.newton.accepts(-it.at.value / self.problem.size)
        arrived, most_passes = self.phases.progress(task.phase, found, it, node, improved)
        most_passes *= jnp.where(self._is_users(task), _PATIENCE, 1)

        def finish() -> State:
            ended = self.phases.end(task.phase, found, it, node, arrived)
            return self._set_out(*self.phases.next(ended))

        def go_on() -> State:
            return State(self._moved(task, it), found)

        return lax.cond(arrived | (task.passes + 1 >= most_passes), finish, go_on)

    def run(self, lockstep: bool, first: Phase = Phase.START) -> Findings:
        state = self.init(first)
        if not lockstep:
            loop = partial(lax.while_loop, _is_unfinished, self.step, state)
            is_tiny = self.problem.is_tiny and self.optimizer is None
            return (as_one_kernel(loop) if is_tiny else loop()).found
        # Lanes cannot branch apart, so each takes its float32 steps first, and then the rest.
        if self.problem.needs_float64(self.problem.start) is not True:
            state = while_lanes(self._is_rough, partial(self.step, exact=False), state)
        return while_lanes(_is_unfinished, partial(self.step, exact=True), state).found

    def _set_out(self, goal: Goal, found: Findings) -> State:
        memories = NEWTON.init(goal.point), self.optimizer and self.optimizer.init(goal.point)
        return State(Task(*goal, jnp.int32(0), jnp.array(False), *memories), found)

    def _moved(self, task: Task, it: Iterate) -> Task:
        # Only the sign of a node's slope matters, so the walk never needs to be exact.
        close = (it.decrement < _CLOSE * self.problem.size) & (task.phase < int(Phase.WALK))
        task = task._replace(passes=task.passes + 1, close=task.close | close)

        def by_newton() -> Task:
            point, memory = move(self.problem, NEWTON, task.newton, it)
            return task._replace(point=point, newton=memory)

        def by_optimizer() -> Task:
            point, memory = move(self.problem, self.optimizer, task.optimizer, it)
            return task._replace(point=point, optimizer=memory)

        if self.optimizer is None:
            return by_newton()
        return lax.cond(self._is_users(task), by_optimizer, by_newton)

    def _is_users(self, task: Task) -> Array | bool:
        return self.optimizer is not None and task.phase == int(Phase.CLIMB)

    def _needs_float64(self, task: Task) -> Array | bool:
        return either(self.problem.needs_float64(task.point), task.close | self._is_users(task))

    def _is_rough(self, state: State) -> Array:
        return _is_unfinished(state) & ~jnp.asarray(self._needs_float64(state.task))


def _is_unfinished(state: State) -> Array:
    return state.task.phase != int(Phase.DONE)


def fit_independent(problem: Problem, lockstep: bool) -> Findings:
    """The start alone, to full precision."""
    return Solver(Phases(problem, Search(walk=False, local=False))).run(lockstep)
