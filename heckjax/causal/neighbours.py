"""Nearest neighbours on a line. In a sorted pool, each unit's matches are one window."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax import runtime
from heckjax.causal.arrays import add_at, namespace, prefix_sums, ratio
from heckjax.models.family import AnyArray


class Group(NamedTuple):
    """The treated or the controls, in order of score.

    Under `jit`, padded to the sample's length.
    """

    rows: AnyArray
    score: AnyArray
    """Padding repeats the largest score."""
    real: AnyArray
    size: AnyArray

    @staticmethod
    def of(order: AnyArray, member: AnyArray, score: AnyArray) -> "Group":
        inside, size = member[order], member.sum()
        if namespace(score) is np:
            rows = order[inside]
            return Group(rows, score[rows], np.ones(size, bool), size)
        place = jnp.arange(len(order))
        rows = order[jnp.nonzero(inside, size=len(order))[0][jnp.minimum(place, size - 1)]]
        return Group(rows, score[rows], place < size, size)

    def place_of(self, score: AnyArray, side: str = "left") -> AnyArray:
        xp = namespace(score)
        return xp.minimum(xp.searchsorted(self.score, score, side=side), self.size)


class Windows(NamedTuple):
    """For each seeker, the places [low, high) in the pool."""

    low: AnyArray
    high: AnyArray

    @property
    def sizes(self) -> AnyArray:
        return self.high - self.low

    def sums(self, values: AnyArray) -> AnyArray:
        prefix = prefix_sums(values)
        return prefix[..., self.high] - prefix[..., self.low]

    def means(self, values: AnyArray) -> AnyArray:
        return ratio(self.sums(values), self.sizes)

    def spread(self, weights: AnyArray, length: int) -> AnyArray:
        """For each unit of the pool, the total of `weights` over the windows that hold it."""
        xp = namespace(weights)

        def total(values: AnyArray) -> AnyArray:
            return xp.cumsum(
                add_at(self.low, values, length + 1) - add_at(self.high, values, length + 1)
            )[:-1]

        # Counting is exact, so a unit that no window holds gets zero and not rounding error.
        return total(weights) * (total((weights != 0) * xp.ones_like(weights)) > 0)


def within(pool: Group, score: AnyArray, distance: AnyArray) -> Windows:
    return Windows(pool.place_of(score - distance), pool.place_of(score + distance, "right"))


def distance_to(pool: Group, score: AnyArray, count: int, place: AnyArray = None) -> AnyArray:
    """To the `count`-th nearest of the pool, or the farthest if it has fewer."""
    xp, reach = namespace(score), namespace(score).minimum(count, pool.size)
    place = pool.place_of(score) if place is None else place
    # Bisect for the start of the nearest run of `reach` units.
    low, high = xp.maximum(place - reach, 0), xp.minimum(place, pool.size - reach)
    for _ in range(count.bit_length()):
        middle = (low + high) // 2
        beyond = pool.score[xp.minimum(middle + reach, pool.size - 1)]
        move_up = (low < high) & (score - pool.score[middle] > beyond - score)
        low, high = xp.where(move_up, middle + 1, low), xp.where(move_up, high, middle)
    return xp.maximum(score - pool.score[low], pool.score[low + reach - 1] - score)


def around(group: Group, count: int, tie: AnyArray) -> Windows:
    """Each member, with its `count` nearest in its own group and their ties."""
    xp = namespace(group.score)
    place = xp.minimum(xp.arange(len(group.score)), group.size - 1)
    return within(group, group.score, distance_to(group, group.score, count + 1, place) + tie)


def _take_in_turn(
    scores: Array, seeking: Array, pool: Array, free: Array, caliper: Array, tie: Array
) -> Array:
    """Seekers, from the highest score down, each take the nearest free unit. -1 where none is.

    The free units above the current seeker form a stack, and those below lie in order under a
    pointer. Each step pushes one unit or serves one seeker, so the whole takes linear time.
    """

    def step(state: Any) -> Any:
        seeker, below, depth, stack, taken = state
        score, above = scores[seeker], stack[depth - 1]
        skip = (below >= 0) & ~free[below]
        push = (below >= 0) & ~skip & (pool[below] >= score)
        serve = ~skip & ~push
        up = jnp.where(depth > 0, pool[above] - score, jnp.inf)
        down = jnp.where(below >= 0, score - pool[below], jnp.inf)
        upward = up < down - tie
        distance = jnp.where(upward, up, down)
        takes = serve & seeking[seeker] & (distance <= caliper) & (distance < jnp.inf)
        choice = jnp.where(takes, jnp.where(upward, above, below), -1)
        return (
            seeker - serve,
            below - (skip | push | (takes & ~upward)),
            depth + push - (takes & upward),
            stack.at[depth].set(below),
            taken.at[seeker].set(choice),
        )

    start = jnp.int32(len(scores) - 1), jnp.int32(len(pool) - 1), jnp.int32(0)
    tables = jnp.zeros(len(pool) + 1, jnp.int32), jnp.full(len(scores), -1, jnp.int32)
    return lax.while_loop(lambda state: state[0] >= 0, step, (*start, *tables))[-1]


def greedy(
    seekers: Group, seeking: AnyArray, pool: Group, rounds: int, caliper: AnyArray, tie: AnyArray
) -> list[Windows]:
    """Matching without replacement: each round's window holds the unit taken and its ties."""
    xp, free, found = namespace(pool.score), pool.real, []
    for _ in range(rounds):
        taken: Any
        arrays: list[Any] = [seekers.score, seeking, pool.score, free]
        if xp is np:
            length = 1 << max(len(seeking), len(free), 4096).bit_length()
            padded = [
                np.pad(a, (0, length - len(a)), "constant" if a.dtype == bool else "edge")
                for a in arrays
            ]
            limits = np.float64(caliper), np.float64(tie)
            taken = runtime.compute(_take_in_turn, (), *padded, *limits)[: len(seeking)]
        else:
            taken = _take_in_turn(*arrays, caliper, tie)  # type: ignore[call-arg]
        free = free & (add_at(xp.maximum(taken, 0), (taken >= 0) * 1.0, len(free)) == 0)
        ties = within(pool, pool.score, tie)
        found.append(Windows(ties.low[taken] * (taken >= 0), ties.high[taken] * (taken >= 0)))
    return found
