"""Epanechnikov kernel sums on a line, from prefix sums: no matrix of pairs."""

from math import comb
from typing import NamedTuple

from heckjax.causal.arrays import namespace, ratio
from heckjax.causal.neighbours import Group, Windows
from heckjax.models.family import AnyArray


def kernel_sums(
    pool: Group, values: AnyArray, score: AnyArray, bandwidth: AnyArray, degree: int
) -> list[AnyArray]:
    """For r up to `degree`, the sum over the pool of values (1 - u^2) u^r, where |u| < 1.

    u is the pool's score less `score`, over the bandwidth, and `values` has the pool on its last
    axis. Powers of the score itself would cancel ruinously, so they are taken of the place within
    cells one bandwidth wide. A window meets three cells.
    """
    xp = namespace(score)
    source, target = ((s - pool.score[0]) / bandwidth for s in (pool.score, score))
    scaled, cell = pool._replace(score=source), xp.floor(target)
    offset = source - xp.floor(source)
    cuts = [scaled.place_of(edge) for edge in (target - 1, cell, cell + 1, target + 1)]
    thirds = Windows(xp.stack(cuts[:-1]), xp.stack(cuts[1:]))
    shifts = xp.stack([cell - 1, cell, cell + 1]) - target
    powers, moments = [], []
    for r in range(degree + 3):
        powers.append(thirds.sums(values))
        values, total = values * offset, powers[0]
        for k in range(1, r + 1):  # Horner's rule on the binomial expansion of (offset + shift)^r
            total = total * shifts + comb(r, k) * powers[k]
        moments.append(total.sum(-2))
    return [moments[r] - moments[r + 2] for r in range(degree + 1)]


class Smoother(NamedTuple):
    """Each seeker weights the pool by (1 - u^2)(level + slope u).

    Both are zero where it has none.
    """

    level: AnyArray
    slope: AnyArray


def smoother(pool: Group, score: AnyArray, bandwidth: AnyArray, linear: bool) -> Smoother:
    xp = namespace(score)
    mass, *moments = kernel_sums(
        pool, pool.real * xp.ones_like(pool.score), score, bandwidth, 2 * linear
    )
    # Below this, the pool has only units at the window's very edge, and rounding would dominate.
    mass = mass * (mass > xp.finfo(score.dtype).eps ** 0.3)
    level = ratio(xp.ones_like(mass), mass)
    if not linear:
        return Smoother(level, 0 * level)
    mean = moments[0] * level
    # Seifert and Gasser's ridge keeps the line from swinging where the pool is sparse.
    slope = -ratio(mean, moments[1] - mean * moments[0] + 5 / 16 * xp.abs(mean))
    return Smoother(level - slope * mean, slope)
