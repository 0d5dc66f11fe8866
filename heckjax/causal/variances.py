"""Standard errors for matching: Abadie and Imbens (2006), and their 2016 correction."""

from typing import NamedTuple

from heckjax.causal.arrays import add_at, least_squares, namespace, ratio
from heckjax.causal.matching import Direction, Matched, Options
from heckjax.causal.neighbours import Group, Windows, around
from heckjax.models.family import AnyArray


class FirstStep(NamedTuple):
    """The logit behind the score."""

    design: AnyArray
    residuals: AnyArray
    """Treatment less its fitted probability."""
    root: AnyArray
    """R, where R R' is the inverse information."""


def _centre(options: Options, matched: Matched, direction: Direction) -> AnyArray:
    # With the population share given, the groups' shares add no variance.
    return matched.estimate if options.population_share is None else direction.effect


def _known_score_variance(options: Options, matched: Matched, y: AnyArray = None) -> AnyArray:
    """Abadie and Imbens (2006). Conditional variances are of `y`, or of the adjusted outcome."""
    seeking = {each.side: each.weights for each in matched.directions}
    deviations = [
        (each.differences - _centre(options, matched, each)) ** 2 for each in matched.directions
    ]
    between = sum(
        each.weights**2 @ d for each, d in zip(matched.directions, deviations, strict=True)
    )
    outcomes = {
        1 - each.side: each.outcome if y is None else y - y.mean() for each in matched.directions
    }

    def conditional(side: int) -> AnyArray:
        if options.variance_neighbors == 0:
            pairs = zip(matched.directions, deviations, strict=True)
            return sum(each.weights @ (d + each.pair_squares) for each, d in pairs) / 2
        group = matched.groups[side]
        values = outcomes.get(side, outcomes.get(1 - side))[group.rows] * group.real  # type: ignore[index]
        near = around(group, options.variance_neighbors, matched.tie)
        return ratio(near.sums(values**2) - near.sums(values) ** 2 / near.sizes, near.sizes - 1)

    pools = {1 - each.side: each for each in matched.directions}
    if options.sample_variance:
        weights = {
            s: seeking.get(s, 0) + (pools[s].pool_weights if s in pools else 0) for s in (0, 1)
        }
        return sum((weights[side] ** 2 * conditional(side)).sum() for side in (0, 1))
    for side, each in pools.items():
        reuse = (
            each.pool_weights * (each.pool_weights + 2 * seeking.get(side, 0)) - each.pool_squares
        )
        between += (reuse * conditional(side)).sum()
    return between


def _regression_on_score(
    group: Group, values: AnyArray, score: AnyArray, place: AnyArray, tie: AnyArray
) -> AnyArray:
    """A group's mean of `values` at scores that fall at `place` among its own.

    A line takes out the trend, so that windows of root N units can be wide in the tails too.
    """
    xp, share = namespace(values), group.real / group.size
    mean = share @ group.score
    centred = group.score - mean
    slope = ratio((share * centred) @ values, share @ centred**2)
    half = xp.ceil(xp.sqrt(1.0 * group.size) / 2).astype(place.dtype)
    # Widening to whole runs of ties makes the result the same in any row order.
    ends = (
        group.score[xp.maximum(place - half, 0)],
        group.score[xp.minimum(place + half, group.size - 1)],
    )
    windows = Windows(group.place_of(ends[0] - tie), group.place_of(ends[1] + tie, "right"))
    return windows.means((values - slope * centred) * group.real) + slope * (score - mean)


def _estimated_score_factor(options: Options, matched: Matched, first: FirstStep) -> AnyArray:
    """What estimating the score multiplies the variance by: Abadie and Imbens (2016).

    Their formula is the variance of each row's influence on the estimate, directly and through the
    logit. Taken as a ratio of two sums of squares it cannot go negative, as a difference can.
    """
    xp, n = namespace(first.residuals), len(first.residuals)
    direct, pull = xp.zeros_like(first.residuals), 0
    for each in matched.directions:
        seekers = matched.groups[each.side]
        pool = matched.groups[1 - each.side]
        sign = 2 * each.side - 1
        values = each.outcome[pool.rows]
        fitted_own, fitted_seekers = (
            _regression_on_score(
                pool, values, group.score, pool.place_of(group.score - matched.tie), matched.tie
            )
            for group in (pool, seekers)
        )
        surprise = add_at(pool.rows, each.pool_weights * (values - fitted_own), n)
        own = sign * (each.outcome[seekers.rows] - fitted_seekers) - _centre(options, matched, each)
        direct = direct - sign * surprise + add_at(seekers.rows, each.weights * own, n)
        # The weighted covariance of the outcome with the regressors, given the score. Weighted,
        # the residuals are not quite orthogonal to the score, so that part is taken out.
        weights, score = each.pool_weights / each.pool_weights.sum(), pool.score
        residuals = values - fitted_own
        residuals = residuals - least_squares(score[:, None], residuals, weights)
        pull = pull - add_at(pool.rows, each.pool_weights * residuals, n) @ first.design
    through = first.residuals * (first.design @ (first.root @ (pull @ first.root)))
    return ratio(((direct + through) ** 2).sum(), (direct**2).sum())


def neighbour_variance(
    options: Options, matched: Matched, y: AnyArray, first: FirstStep | None
) -> AnyArray:
    """Without `first`, the score is taken as known."""
    if first is None:
        return _known_score_variance(options, matched, y)
    return _known_score_variance(options, matched) * _estimated_score_factor(
        options, matched, first
    )


def bootstrap_variance(options: Options, matched: Matched, estimates: AnyArray) -> AnyArray:
    """Stratified draws omit what a random split between the groups adds to the ATE's variance."""
    return namespace(estimates).nanvar(estimates, ddof=1) + sum(
        (each.weights**2).sum() * (each.effect - _centre(options, matched, each)) ** 2
        for each in matched.directions
    )
