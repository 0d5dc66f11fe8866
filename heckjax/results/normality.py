"""A score test of the Heckman model's joint normality.

It looks for skewness, kurtosis, heteroskedasticity in u and a bent mean. Its variance is the
model's own, by quadrature. The usual outer product of the scores would reject far too often,
since it rests on the data's eighth moments.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import eval_hermitenorm, softmax

from heckjax.models import Heckman
from heckjax.numerics import normal
from heckjax.results.covariance import meat
from heckjax.results.hypotheses import ChiSquared, wald
from heckjax.results.rowwise import Floats, index_scores, indices_of, rowwise

if TYPE_CHECKING:
    from heckjax.results.fit import Fit

# Hermite polynomials' orders in the outcome's error, and in selection's own part of its error.
_DEPARTURES = ((3, 0), (4, 0), (2, 1), (1, 2))
_GRID, _NODES = 400, 60


def _row_scores(a: float, selection: Floats, d: Any, r: Floats) -> tuple[Floats, Floats]:
    """In each index and then each departure, at standardised residuals r. Also log P(d | r)."""
    index = {"selection": selection, "outcome": 0 * r, "sigma": 0 * r, "rho": a + 0 * r}
    found = rowwise(index_scores, (Heckman(),), index, d, r)
    t = np.where(d, np.cosh(a) * selection + np.sinh(a) * r, -selection)
    log_cdf, mills, _ = rowwise(normal.tail, (), t)
    scores = [found[name] for name in Heckman().equations]
    for j, k in _DEPARTURES:
        seen = eval_hermitenorm(j, r) * (eval_hermitenorm(k - 1, -t) * mills if k else 1)
        unseen = -(np.tanh(a) ** j) / np.cosh(a) ** k * eval_hermitenorm(j + k - 1, t) * mills
        scores.append(np.where(d, seen, unseen))
    return np.array(scores), log_cdf


def _expected_products(a: float, selection: Floats, d: Any) -> Callable[[int, int], Floats]:
    """Each row's expectation of the product of two of its scores, given d.

    That depends on the selection index alone, so it is interpolated from a grid.
    """
    low, high = selection.min() - 1e-6, selection.max() + 1e-6
    nodes, mass = hermegauss(_NODES)
    axes = np.meshgrid([False, True], np.linspace(low, high, _GRID), nodes, indexing="ij")
    sides, grid, r = (axis.ravel() for axis in axes)
    scores, log_cdf = _row_scores(a, grid, sides, r)
    scores = scores.reshape(-1, 2 * _GRID, _NODES)
    weights = softmax(np.log(mass) + log_cdf.reshape(-1, _NODES), axis=1)
    products = np.einsum("ign,jgn,gn->ijg", scores, scores, weights)
    place = (selection - low) / (high - low) * (_GRID - 1)
    left, fraction = place.astype(int) + _GRID * d, place % 1
    return lambda i, j: (1 - fraction) * products[i, j][left] + fraction * products[i, j][left + 1]


def normality_test(fit: "Fit") -> ChiSquared:
    sample, survey, count = fit.sample, fit.sample.survey, len(_DEPARTURES)
    designs, a = sample.designs(Heckman().equations), fit.theta["rho"][0]
    index = indices_of(designs, fit.theta)
    seen = {name: Heckman().rows_used(name, sample.d)[:, None] for name in designs}
    bases = [np.linalg.qr(designs[name] * seen[name])[0] for name in designs]
    bases += [np.ones((len(sample.d), 1))] * count

    product = _expected_products(a, index["selection"], sample.d)
    blocks: list[list[Floats]] = []
    for i, x in enumerate(bases):
        upper = [(x.T * (survey.weights * product(i, j))) @ bases[j] for j in range(i, len(bases))]
        blocks.append([row[i].T for row in blocks] + upper)
    information = np.block(blocks)
    # Take out of the departures' scores what estimating the parameters absorbs.
    nuisance, cross = information[:-count, :-count], information[:-count, -count:]
    projection = np.linalg.lstsq(nuisance, cross)[0]
    efficient = np.vstack([-projection, np.eye(count)])

    residuals = (sample.y - index["outcome"]) * np.exp(-index["sigma"])
    by_row, _ = _row_scores(a, index["selection"], sample.d, residuals)
    scores = list(zip(by_row, bases, strict=True))
    total = np.concatenate([(survey.weights * s) @ x for s, x in scores]) @ efficient
    if survey.columns.is_simple:
        variance = efficient.T @ information @ efficient
    else:
        variance = meat(survey, scores, efficient)
    found = wald("joint normality", total, variance)
    return ChiSquared("Score", found.null, found.statistic, found.df)
