"""Matching estimators of treatment effects on a one-dimensional score.

Every method is the same weighted contrast. Each seeker (the treated, for the ATT) is compared
with a weighted mean of the other group, its pool. The ATE does this in both directions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from heckjax.causal.arrays import add_at, least_squares, namespace, ratio
from heckjax.causal.kernels import kernel_sums, smoother
from heckjax.causal.neighbours import Group, Windows, distance_to, greedy, within
from heckjax.models.family import AnyArray

METHODS = ("nearest", "radius", "kernel", "local_linear")
ESTIMANDS = {"att": (1,), "atc": (0,), "ate": (1, 0)}


@dataclass(frozen=True)
class Options:
    estimand: str = "att"
    method: str = "nearest"
    neighbors: int = 1
    replace: bool = True
    caliper: float | None = None
    """In standard deviations of the score, as is the bandwidth."""
    bandwidth: float | None = None
    common_support: bool = False
    population_share: float | None = None
    variance_neighbors: int = 2
    sample_variance: bool = False

    @property
    def smooths(self) -> bool:
        return self.method in ("kernel", "local_linear")


class Direction(NamedTuple):
    """The seekers of one group, matched into the other. Arrays are in each group's own order."""

    side: int
    """1 if the treated seek."""
    eligible: AnyArray
    weights: AnyArray
    """Each seeker's weight in the estimate: zero if it was trimmed or found no match."""
    pool_weights: AnyArray
    pool_squares: AnyArray
    """For each unit of the pool, the sum of squares of the weights that make up `pool_weights`."""
    outcome: AnyArray
    """For every row, less the bias adjustment's regression if there is one."""
    differences: AnyArray
    """Each seeker's estimated effect."""
    pair_squares: AnyArray
    """Each seeker's mean squared deviation of its matches' outcomes from their mean."""
    windows: list[Windows]
    bandwidth: AnyArray

    @property
    def effect(self) -> AnyArray:
        return ratio(self.weights @ self.differences, self.weights.sum())


class Matched(NamedTuple):
    estimate: AnyArray
    groups: tuple[Group, Group]
    directions: list[Direction]
    spread: AnyArray
    """The score's standard deviation."""
    tie: AnyArray


class _Imputer(NamedTuple):
    found: AnyArray
    """How far each seeker counts: 1, 0, or its share of what equal seekers found."""
    mean: Callable[[AnyArray], AnyArray]
    spread: Callable[[AnyArray], tuple[AnyArray, AnyArray]]
    windows: list[Windows]


def _by_windows(
    windows: list[Windows], seekers: Group, pool: Group, equals: Windows | None
) -> _Imputer:
    """`equals` groups the seekers of equal score, who then share what they found."""
    xp, length = namespace(pool.score), len(pool.score)
    rounds = sum((w.sizes > 0) * xp.ones_like(seekers.score) for w in windows)
    found = xp.minimum(rounds, 1)
    share = found if equals is None else equals.means(found)

    def mean(values: AnyArray) -> AnyArray:
        own = ratio(sum(w.means(values) for w in windows), rounds)
        return own if equals is None else ratio(equals.means(own), share)

    def spread(weights: AnyArray) -> tuple[AnyArray, AnyArray]:
        each = [ratio(ratio(weights, share), rounds * w.sizes) for w in windows]
        squares = [e**2 if equals is None else ratio(e**2, equals.sizes) for e in each]
        first, second = (
            sum(w.spread(p, length) for w, p in zip(windows, parts, strict=True))
            for parts in (each, squares)
        )
        return first, second

    return _Imputer(share, mean, spread, windows)


def _by_kernel(seekers: Group, pool: Group, bandwidth: AnyArray, linear: bool) -> _Imputer:
    level, slope = smoother(pool, seekers.score, bandwidth, linear)

    def mean(values: AnyArray) -> AnyArray:
        sums = kernel_sums(pool, values, seekers.score, bandwidth, int(linear))
        return level * sums[0] + slope * sums[-1]

    def spread(weights: AnyArray) -> tuple[AnyArray, AnyArray]:
        # Seen from the pool, u changes sign.
        total = kernel_sums(seekers, weights * level, pool.score, bandwidth, 0)[0]
        if linear:
            total -= kernel_sums(seekers, weights * slope, pool.score, bandwidth, 1)[1]
        return total * pool.real, 0 * total

    return _Imputer((level != 0) * namespace(level).ones_like(level), mean, spread, [])


def match(
    options: Options,
    score: AnyArray,
    d: AnyArray,
    y: AnyArray,
    adjust: AnyArray = None,
    eligible: AnyArray = None,
    weigh_pool: bool = True,
) -> Matched:
    """Match on `score`. `adjust` has the bias adjustment's regressors, and `eligible` who may seek.

    Without `weigh_pool`, the estimate alone is wanted, as in a bootstrap.
    """
    xp = namespace(score)
    score, y = score - score.mean(), y - y.mean()
    order, spread = xp.argsort(score, stable=False), score.std(ddof=1)
    groups = Group.of(order, ~d, score), Group.of(order, d, score)
    # Distances this close are equal but for rounding, which varies with row order and platform.
    tie = spread * xp.finfo(score.dtype).eps ** 0.7
    caliper = xp.inf if options.caliper is None else options.caliper * spread

    imputers = {}
    for side in ESTIMANDS[options.estimand]:
        seekers, pool = groups[side], groups[1 - side]
        seeking = seekers.real if eligible is None else seekers.real & eligible[seekers.rows]
        if options.common_support:
            low, high = pool.score[0] - tie, pool.score[-1] + tie
            seeking = seeking & (seekers.score >= low) & (seekers.score <= high)
        # Narrower than a curve would want, so that the bias vanishes faster than the error.
        linear = options.method == "local_linear"
        usual = (3.5 if linear else 1.2) * (1.0 * pool.size) ** (-1 / 3)
        bandwidth = spread * (options.bandwidth or usual)
        if options.smooths:
            imputer = _by_kernel(seekers, pool, bandwidth, linear)
        elif options.method == "radius":
            imputer = _by_windows([within(pool, seekers.score, caliper)], seekers, pool, None)
        elif options.replace:
            distance = xp.minimum(
                distance_to(pool, seekers.score, options.neighbors) + tie, caliper
            )
            imputer = _by_windows([within(pool, seekers.score, distance)], seekers, pool, None)
        else:
            windows = greedy(seekers, seeking, pool, options.neighbors, caliper, tie)
            imputer = _by_windows(windows, seekers, pool, within(seekers, seekers.score, tie))
        imputers[side] = seeking, seeking * imputer.found, imputer, bandwidth

    directions, total = [], sum(counted.sum() for _, counted, _, _ in imputers.values())
    for side, (seeking, counted, imputer, bandwidth) in imputers.items():
        seekers, pool, weights = groups[side], groups[1 - side], ratio(counted, total)
        if options.population_share is not None and len(imputers) == 2:
            shares = (1 - options.population_share, options.population_share)
            mass = {s: shares[s] * imputers[s][1].sum() / groups[s].size for s in imputers}
            weights = ratio(counted, counted.sum()) * ratio(mass[side], mass[0] + mass[1])
        pool_weights, pool_squares = (
            imputer.spread(weights) if weigh_pool or adjust is not None else (None, None)
        )
        outcome = y
        if adjust is not None:
            on_rows = add_at(pool.rows, xp.maximum(pool_weights, 0), len(y))
            outcome = y - least_squares(adjust, y, on_rows + (on_rows.sum() == 0))
        values = outcome[pool.rows] * pool.real
        imputed = imputer.mean(values)
        homoskedastic = options.variance_neighbors == 0 and not options.smooths
        pair_squares = imputer.mean(values**2) - imputed**2 if homoskedastic else None
        differences = (2 * side - 1) * (outcome[seekers.rows] - imputed)
        direction = Direction(
            side=side,
            eligible=seeking,
            weights=weights,
            pool_weights=pool_weights,
            pool_squares=pool_squares,
            outcome=outcome,
            differences=differences,
            pair_squares=pair_squares,
            windows=imputer.windows,
            bandwidth=bandwidth / spread,
        )
        directions.append(direction)
    estimate = sum(each.weights @ each.differences for each in directions)
    return Matched(xp.where(total > 0, estimate, xp.nan), groups, directions, spread, tie)
