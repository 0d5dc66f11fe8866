"""The solver: one flat state machine for the start, the search and the climbs.

Every step makes one pass over the rows. If that shows the present maximisation to be over, its
phase takes in the result and the next one is set up. Otherwise the optimiser moves on. The phase
is data, so the lanes of a batch can each be in a different one.

    START --> WALK, a node at a time --> CLIMB, for each peak --> DONE
                ^                          |
                +--------- FOOT <----------+   with several dependence coordinates
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from heckjax.numerics.trees import choose, row_of
from heckjax.runtime.lanes import while_lanes
from heckjax.runtime.programs import as_one_kernel
from heckjax.solvers import climb, lines, start, walk
from heckjax.solvers.ascent import NEWTON, Iterate, look, move
from heckjax.solvers.climb import Climbs
from heckjax.solvers.lines import Lines
from heckjax.solvers.problem import Problem, either
from heckjax.solvers.profile import Node, node_at
from heckjax.solvers.start import Origin
from heckjax.solvers.status import Status
from heckjax.solvers.walk import Bar, Sighting, Walk


class Phase(IntEnum):
    START = 0
    """Fit with every dependence parameter at zero."""
    CLIMB = 1
    """Maximise in every coordinate."""
    WALK = 2
    """Settle on the next node of the profile."""
    FOOT = 3
    """Settle on the first node of a further line."""
    DONE = 4


class Search(NamedTuple):
    """Where to look. A flag may be traced, so that one compilation serves every choice."""

    walk: Array | bool = True
    """Along the whole profile of the dependence parameters."""
    local: Array | bool = False
    """From the two-step estimate, as other programs do."""
    margin: Array | float = 0.5
    """The walk may skip maxima that are provably this far below the best."""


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


class Findings(NamedTuple):
    """What the maximisations so far have shown, and what is left to do."""

    origin: Origin
    has_twostep: Array
    walk: Walk
    lines: Lines | None
    climbs: Climbs
    best: Sighting
    """The highest interior maximum."""
    whitener: Array
    """Of the information there, or until there is one, at the origin."""
    edge: Sighting
    """The highest boundary that the likelihood rises toward."""


class State(NamedTuple):
    task: Task
    found: Findings


def _origin_itself(it: Iterate) -> tuple[Array, Array]:
    return it.best_point, jnp.array(True)


@dataclass(frozen=True)
class Solver:
    problem: Problem
    search: Search
    start_within: float = 0.0
    """The decrement at which the start is near enough. Zero asks for full precision."""
    optimizer: optax.GradientTransformation | None = None
    """For the climbs, in place of Newton's method."""
    local_start: Callable[[Iterate], tuple[Array, Array]] = _origin_itself
    """The two-step estimate from the start's last pass, and whether it exists."""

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

    def init(self, first: Phase = Phase.START) -> State:
        """`first` is START, or CLIMB to go straight up from the problem's own start."""
        point, searched = self.problem.start, self.problem.geometry.searched
        nothing = Sighting(point, jnp.array(-jnp.inf, point.dtype))
        slots = 1 + 6 * int(searched.sum() > 0) + 57 * self._has_lines
        direction = lines.axes(self.problem)[0] if searched.any() else jnp.zeros_like(point)
        found = Findings(
            origin=Origin(*nothing, jnp.zeros_like(point), self.problem.status),
            has_twostep=jnp.array(True),
            walk=walk.idle(jnp.asarray(direction)),
            lines=Lines.empty(24 + len(lines.rays(self.problem)), point)
            if self._has_lines
            else None,
            climbs=Climbs.empty(slots, point).with_local(point, jnp.array(first == Phase.CLIMB)),
            best=nothing,
            whitener=jnp.zeros((len(point), len(point)), point.dtype),
            edge=nothing,
        )
        return State(self._task(first, point, jnp.asarray(~searched)), found)

    def step(self, state: State, exact: bool | None = None) -> State:
        """One pass over the rows, in the precision that the task needs unless told which."""
        task, found = state
        needed = self._needs_float64(task) if exact is None else exact
        it = look(self.problem, task.point, task.free, needed)
        node = node_at(it, found.walk.direction)
        arrived, most_passes = self._progress(state, it, node)

        def go_on() -> State:
            return State(self._moved(task, it), found)

        def finish() -> State:
            ends = [self._end_start, self._end_climb, self._end_node, self._end_foot]
            now = lax.switch(task.phase, ends[: self._phases], found, it, node, arrived)
            return self._next(now)

        return lax.cond(arrived | (task.passes + 1 >= most_passes), finish, go_on)

    # What this problem and search call for, as known before the run.

    @property
    def _walks(self) -> bool:
        return self.search.walk is not False and bool(self.problem.geometry.searched.any())

    @property
    def _has_lines(self) -> bool:
        return self._walks and int(self.problem.geometry.searched.sum()) > 1

    @property
    def _phases(self) -> int:
        """How many of the phases can occur. The others are left out of the program."""
        return (
            2 + self._walks + self._has_lines
            if self._walks or self.search.local is not False
            else 1
        )

    def _bar(self, found: Findings) -> Bar:
        margin = jnp.asarray(self.search.margin, self.problem.start.dtype)
        if not self._has_lines:
            return Bar(found.climbs.floors.max(), margin)
        # A peak on one line of many need not be a maximum, and a line may pass some way below a
        # maximum beside it. But the lines are too many to walk to their ends.
        return Bar(found.best.value, jnp.minimum(margin, walk.NEAR) + 5)

    # Within a maximisation.

    def _needs_float64(self, task: Task) -> Array | bool:
        by_user = self.optimizer is not None and task.phase == Phase.CLIMB
        return either(self.problem.needs_float64(task.point), task.close | by_user)

    def _is_rough(self, state: State) -> Array:
        return _is_unfinished(state) & ~jnp.asarray(self._needs_float64(state.task))

    def _progress(self, state: State, it: Iterate, node: Node) -> tuple[Array, Array]:
        """Whether the maximisation has arrived, and how many passes it is allowed."""
        problem, found = self.problem, state.found
        at_node = walk.arrived(problem, found.walk, it, node, self._bar(found))
        improved = state.task.newton.accepts(-it.at.value / problem.size)
        by_phase: list[tuple[Array, Any]] = [
            (start.arrived(problem, it, self.start_within), start.MOST_PASSES),
            (
                climb.arrived(problem, it, improved),
                climb.MOST_PASSES * (100 if self.optimizer else 1),
            ),
            (at_node, walk.most_passes(found.walk, self._bar(found))),
            (at_node, start.MOST_PASSES),
        ][: self._phases]
        arrived, most_passes = by_phase[0]
        for phase, rule in enumerate(by_phase[1:], 1):
            arrived, most_passes = choose(state.task.phase == phase, rule, (arrived, most_passes))
        return arrived & jnp.isfinite(it.at.value), jnp.where(problem.status == 0, most_passes, 1)

    def _moved(self, task: Task, it: Iterate) -> Task:
        # Only the sign of a node's slope matters, so the walk never needs to be exact.
        close = (it.decrement < 2e-7 * self.problem.size) & (task.phase < Phase.WALK)
        task = task._replace(passes=task.passes + 1, close=task.close | close)

        def by_newton() -> Task:
            point, memory = move(self.problem, NEWTON, task.newton, it)
            return task._replace(point=point, newton=memory)

        def by_optimizer() -> Task:
            point, memory = move(self.problem, self.optimizer, task.optimizer, it)
            return task._replace(point=point, optimizer=memory)

        if self.optimizer is None:
            return by_newton()
        return lax.cond(task.phase == Phase.CLIMB, by_optimizer, by_newton)

    # At the end of a maximisation.

    def _end_start(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        origin = start.origin_at(self.problem, it, arrived)
        found = found._replace(origin=origin, whitener=it.curvature.whitener)
        usable = origin.status == Status.CONVERGED
        if self.search.local is not False:
            point, exists = self.local_start(it)
            climbs = found.climbs.with_local(point, usable & self.search.local)
            found = found._replace(climbs=climbs, has_twostep=exists)
        if found.lines is not None:
            queue = lines.from_origin(
                self.problem, found.lines, origin.point, usable & self.search.walk
            )
            found = found._replace(lines=queue)
        return self._end_foot(found, it, node, usable & self.search.walk) if self._walks else found

    def _end_foot(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        return found._replace(walk=walk.begin(self.problem, found.walk.direction, node, arrived))

    def _end_node(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        onward, peak, edge = walk.advance(
            self.problem, found.walk, it, node, arrived, self._bar(found)
        )
        found = found._replace(walk=onward, edge=_higher(edge, found.edge))
        if self._has_lines:
            # An edge is climbed too, since the other dependence coordinates have yet to move.
            peak = climb.unless_known(self.problem, found.climbs, _higher(edge, peak))
        return found._replace(climbs=found.climbs.with_start(peak))

    def _end_climb(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        may_stall = ~found.has_twostep & (found.climbs.next == 0)
        end, status = climb.end_at(self.problem, it, arrived, may_stall)
        # Of climbs to the same maximum the first is kept, so that rounding does not choose.
        is_best = (status == Status.CONVERGED) & (
            end.value > found.best.value + self.problem.tolerance
        )
        best, whitener = choose(is_best, (end, it.curvature.whitener), (found.best, found.whitener))
        edge = choose(status == Status.BOUNDARY, _higher(end, found.edge), found.edge)
        climbs = found.climbs.with_end(end, status)
        found = found._replace(climbs=climbs, best=best, whitener=whitener, edge=edge)
        if found.lines is None:
            return found
        promising = self.search.walk & (end.value > best.value - self._bar(found).margin)
        return found._replace(lines=lines.through(self.problem, found.lines, end.point, promising))

    def _next(self, found: Findings) -> State:
        """Go on with a walk; or else make the next climb; or else take the next line."""
        problem, held = self.problem, jnp.asarray(~self.problem.geometry.searched)
        walking, climbing = found.walk.ways_left > 0, found.climbs.next < found.climbs.filled
        goal = jnp.int32(Phase.DONE), found.origin.point, held
        if (queue := found.lines) is not None:
            taken = ~walking & ~climbing & (queue.next < queue.filled)
            foot, direction = row_of((queue.feet, queue.directions), queue.next)
            goal = choose(taken, (jnp.int32(Phase.FOOT), foot, held), goal)
            found = found._replace(
                walk=choose(taken, walk.idle(direction), found.walk),
                lines=queue._replace(next=queue.next + taken),
            )
        if self._phases > Phase.CLIMB:
            ahead = jnp.int32(Phase.CLIMB), *climb.next_start(problem, found.climbs)
            goal = choose(climbing, ahead, goal)
        if self._walks:
            point = walk.next_point(problem, found.walk, self._bar(found))
            goal = choose(walking, (jnp.int32(Phase.WALK), point, held), goal)
        return State(self._task(*goal), found)

    def _task(self, phase: Array | Phase, point: Array, free: Array) -> Task:
        memories = NEWTON.init(point), self.optimizer and self.optimizer.init(point)
        return Task(jnp.int32(phase), point, free, jnp.int32(0), jnp.array(False), *memories)


def _is_unfinished(state: State) -> Array:
    return state.task.phase != Phase.DONE


def _higher(one: Sighting, other: Sighting) -> Sighting:
    return choose(one.value > other.value, one, other)


def fit_independent(problem: Problem, lockstep: bool) -> Findings:
    """The start alone, to full precision."""
    return Solver(problem, Search(walk=False, local=False)).run(lockstep)
