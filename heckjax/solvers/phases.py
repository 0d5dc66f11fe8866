"""The solver's phases: when each is over, what it finds, and which comes next.

START --> WALK, a node at a time --> CLIMB, for each peak --> DONE
            ^                          |
            +--------- FOOT <----------+   with several dependence coordinates
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from heckjax.numerics.trees import choose, row_of
from heckjax.solvers import climb, lines, start, walk
from heckjax.solvers.ascent import Iterate
from heckjax.solvers.climb import Climbs
from heckjax.solvers.lines import Lines
from heckjax.solvers.problem import Problem
from heckjax.solvers.profile import Node
from heckjax.solvers.start import Origin
from heckjax.solvers.status import Status
from heckjax.solvers.walk import Bar, Sighting, Walk

# Room for the climbs along one line and along many, and for the lines through the climbs' ends.
_CLIMBS_ON_A_LINE, _CLIMBS_ON_LINES, _FURTHER_LINES = 6, 63, 24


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


class Goal(NamedTuple):
    """A maximisation to make."""

    phase: Array
    point: Array
    free: Array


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


def _origin_itself(it: Iterate) -> tuple[Array, Array]:
    return it.best_point, jnp.array(True)


@dataclass(frozen=True)
class Phases:
    """The rules for one problem and one search."""

    problem: Problem
    search: Search
    start_within: float = 0.0
    """The decrement at which the start is near enough. Zero asks for full precision."""
    local_start: Callable[[Iterate], tuple[Array, Array]] = _origin_itself
    """The two-step estimate from the start's last pass, and whether it exists."""

    def begin(self, first: Phase) -> tuple[Goal, Findings]:
        """`first` is START, or CLIMB to go straight up from the problem's own start."""
        problem, point = self.problem, self.problem.start
        nothing = Sighting(point, jnp.array(-jnp.inf, point.dtype))
        direction, queue, room = jnp.zeros_like(point), None, 0
        if self._walks:
            direction, room = jnp.asarray(lines.axes(problem)[0]), _CLIMBS_ON_A_LINE
        if self._has_lines:
            queue = Lines.empty(len(lines.rays(problem)) + _FURTHER_LINES, point)
            room = _CLIMBS_ON_LINES
        return Goal(jnp.int32(first), point, self._inner), Findings(
            origin=Origin(*nothing, jnp.zeros_like(point), problem.status),
            has_twostep=jnp.array(True),
            walk=walk.idle(direction),
            lines=queue,
            climbs=Climbs.empty(1 + room, point).with_local(point, jnp.array(first == Phase.CLIMB)),
            best=nothing,
            whitener=jnp.zeros((len(point), len(point)), point.dtype),
            edge=nothing,
        )

    def progress(
        self, phase: Array, found: Findings, it: Iterate, node: Node, improved: Array
    ) -> tuple[Array, Array]:
        """Whether the maximisation has arrived, and how many passes it is allowed."""
        problem, bar = self.problem, self._bar(found)
        at_node = walk.arrived(problem, found.walk, it, node, bar)
        rules: list[tuple[Array, Any]] = [
            (start.arrived(problem, it, self.start_within), start.MOST_PASSES),
            (climb.arrived(problem, it, improved), climb.MOST_PASSES),
            (at_node, walk.most_passes(found.walk, bar)),
            (at_node, start.MOST_PASSES),
        ]
        rule = rules[Phase.START]
        for other in range(1, self._count):
            rule = choose(phase == other, rules[other], rule)
        return rule[0] & jnp.isfinite(it.at.value), jnp.where(problem.status == 0, rule[1], 1)

    def end(
        self, phase: Array, found: Findings, it: Iterate, node: Node, arrived: Array
    ) -> Findings:
        """Take in a maximisation's last iterate."""
        ends = [self._end_start, self._end_climb, self._end_node, self._end_foot]
        return lax.switch(phase, ends[: self._count], found, it, node, arrived)

    def next(self, found: Findings) -> tuple[Goal, Findings]:
        """Go on with a walk; or else make the next climb; or else take the next line."""
        walking, climbing = found.walk.ways_left > 0, found.climbs.next < found.climbs.filled
        goal = Goal(jnp.int32(Phase.DONE), found.origin.point, self._inner)
        if (queue := found.lines) is not None:
            taken = ~walking & ~climbing & (queue.next < queue.filled)
            foot, direction = row_of((queue.feet, queue.directions), queue.next)
            goal = choose(taken, Goal(jnp.int32(Phase.FOOT), foot, self._inner), goal)
            found = found._replace(
                walk=choose(taken, walk.idle(direction), found.walk),
                lines=queue._replace(next=queue.next + taken),
            )
        if self._count > Phase.CLIMB:
            point, free = climb.next_start(self.problem, found.climbs)
            goal = choose(climbing, Goal(jnp.int32(Phase.CLIMB), point, free), goal)
        if self._count > Phase.WALK:
            point = walk.next_point(self.problem, found.walk, self._bar(found))
            goal = choose(walking, Goal(jnp.int32(Phase.WALK), point, self._inner), goal)
        return goal, found

    def _end_start(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        origin = start.origin_at(self.problem, it, arrived)
        found = found._replace(origin=origin, whitener=it.curvature.whitener)
        usable = origin.status == Status.CONVERGED
        walks = usable & self.search.walk
        if self.search.local is not False:
            point, exists = self.local_start(it)
            climbs = found.climbs.with_local(point, usable & self.search.local)
            found = found._replace(climbs=climbs, has_twostep=exists)
        if found.lines is not None:
            queue = lines.from_origin(self.problem, found.lines, origin.point, walks)
            found = found._replace(lines=queue)
        # The origin is the first line's foot.
        return self._end_foot(found, it, node, walks) if self._walks else found

    def _end_foot(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        return found._replace(walk=walk.begin(self.problem, found.walk.direction, node, arrived))

    def _end_node(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        bar = self._bar(found)
        onward, peak, edge = walk.advance(self.problem, found.walk, it, node, arrived, bar)
        if self._has_lines:
            # An edge is climbed too, since the other dependence coordinates have yet to move.
            peak = climb.unless_known(self.problem, found.climbs, _higher(edge, peak))
        climbs = found.climbs.with_start(peak)
        return found._replace(walk=onward, climbs=climbs, edge=_higher(edge, found.edge))

    def _end_climb(self, found: Findings, it: Iterate, node: Node, arrived: Array) -> Findings:
        may_stall = ~found.has_twostep & (found.climbs.next == 0)
        end, status = climb.end_at(self.problem, it, arrived, may_stall)
        # Of climbs to the same maximum the first is kept, so that rounding does not choose.
        is_higher = end.value > found.best.value + self.problem.tolerance
        as_best = found._replace(best=end, whitener=it.curvature.whitener)
        found = choose((status == Status.CONVERGED) & is_higher, as_best, found)
        edge = choose(status == Status.BOUNDARY, _higher(end, found.edge), found.edge)
        found = found._replace(climbs=found.climbs.with_end(end, status), edge=edge)
        if found.lines is None:
            return found
        bar = self._bar(found)
        promising = self.search.walk & (end.value > bar.best - bar.margin)
        return found._replace(lines=lines.through(self.problem, found.lines, end.point, promising))

    def _bar(self, found: Findings) -> Bar:
        margin = jnp.asarray(self.search.margin, self.problem.start.dtype)
        if not self._has_lines:
            return Bar(found.climbs.floors.max(), margin)
        # A peak on one line of many need not be a maximum, and a line may pass some way below a
        # maximum beside it. But the lines are too many to walk to their ends.
        return Bar(found.best.value, jnp.minimum(margin, walk.NEAR) + 5)

    @property
    def _inner(self) -> Array:
        return jnp.asarray(~self.problem.geometry.searched)

    @property
    def _walks(self) -> bool:
        return self.search.walk is not False and bool(self.problem.geometry.searched.any())

    @property
    def _has_lines(self) -> bool:
        return self._walks and int(self.problem.geometry.searched.sum()) > 1

    @property
    def _count(self) -> int:
        """How many of the phases can occur. The rest are left out of the program."""
        climbs = self._walks or self.search.local is not False
        return 1 + climbs + self._walks + self._has_lines


def _higher(one: Sighting, other: Sighting) -> Sighting:
    return choose(one.value > other.value, one, other)
