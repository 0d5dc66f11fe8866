"""Whether to believe a fit: its exclusion restriction, collinearity and normality."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import eval_hermitenorm, softmax

from heckjax.errors import DataError
from heckjax.models import Heckman
from heckjax.numerics import normal
from heckjax.results.covariance import meat
from heckjax.results.hypotheses import ChiSquared, wald
from heckjax.results.rowwise import Floats, index_scores, rowwise
from heckjax.results.text import Text, wrapped

if TYPE_CHECKING:
    from heckjax.results.fit import Fit

# Hermite polynomials' orders in the outcome's error, and in the part of selection's that is its
# own.
_DEPARTURES = ((3, 0), (4, 0), (2, 1), (1, 2))
_ROWS_FOR_INFORMATION = 4000


@dataclass(frozen=True, repr=False)
class Diagnostics:
    exclusion: ChiSquared | None
    """The joint test of the selection terms that the outcome equation leaves out."""
    mills_r2: float
    """Of the inverse Mills ratio on the outcome's regressors. With several regimes, the largest."""
    normality: ChiSquared | None
    """For a Heckman fit by ML, at an interior maximum."""

    @property
    def mills_vif(self) -> float:
        return 1 / max(1 - self.mills_r2, 1e-16)

    def __repr__(self) -> str:
        lines = [str(test) for test in (self.exclusion, self.normality) if test]
        lines.append(
            f"Mills ratio on the outcome's regressors: R2 = {self.mills_r2:.4f}, VIF = "
            f"{self.mills_vif:.1f}"
        )
        return Text("\n".join(lines + wrapped(self.concerns())))

    def concerns(self) -> Iterator[str]:
        if self.exclusion is None:
            yield "No variable is excluded, so the correction rests on functional form."
        elif self.exclusion.statistic < 10 * self.exclusion.df:
            yield "The excluded variables are weak (chi2 under 10 each)."
        if self.mills_vif > 10:
            yield "The Mills ratio is nearly collinear with the regressors. See plot_sensitivity()."
        if self.normality and self.normality.pvalue < 0.05:
            yield (
                "Normality is rejected, and ML depends on it. Compare model='student_t' and "
                "method='semiparametric'."
            )


def diagnose(fit: "Fit") -> Diagnostics:
    sample, outcomes = fit.sample, fit.family.outcomes
    if not (outcomes and "selection" in fit.theta):
        raise DataError(
            f"Diagnostics are for a model of both equations, not for method={fit.method!r}."
        )
    inside = set().union(*(sample.regressors[outcome.name].variables for outcome in outcomes))
    terms = [
        term for term, names in sample.regressors["selection"].sources.items() if names - inside
    ]
    labels = [("selection", term) for term in terms]
    exclusion = None
    if terms:
        exclusion = wald(
            " = ".join(terms) + " = 0 in selection",
            fit.params[labels].to_numpy(),
            fit.cov.loc[labels, labels].to_numpy(),
        )

    sign, r2 = np.where(sample.d, 1.0, -1.0), []
    control = sign * rowwise(
        normal.mills, (), sign * (sample.design("selection") @ fit.theta["selection"])
    )
    for outcome in outcomes:
        rows = fit.family.rows_used(outcome.name, sample.d)
        root, X = np.sqrt(sample.survey.weights[rows]), sample.design(outcome.name)[rows]
        target = root * (control[rows] - np.average(control[rows], weights=root**2))
        basis = np.linalg.qr(root[:, None] * X)[0]
        r2.append(
            ((target @ basis) ** 2).sum() / (target @ target) if np.ptp(control[rows]) > 0 else 1.0
        )
    testable = (
        fit.family == Heckman()
        and fit.method == "ml"
        and fit.status in ("converged", "boundary_higher")
    )
    return Diagnostics(exclusion, float(max(r2)), _normality(fit) if testable else None)


def _normality(fit: "Fit") -> ChiSquared:
    """A score test against skewness, kurtosis, heteroskedasticity in u and a bent mean.

    Its variance is the model's own, by quadrature. The usual outer product of the scores would
    reject far too often, since it rests on the data's eighth moments.
    """
    sample, theta, survey = fit.sample, fit.theta, fit.sample.survey
    designs = {name: sample.design(name) for name in Heckman().equations}
    index = {name: designs[name] @ theta[name] for name in designs}
    sigma, a, basis = np.exp(theta["sigma"][0]), theta["rho"][0], fit.influence().basis

    def scores(rows: Any, r: Floats) -> tuple[Floats, Floats, Floats]:
        here, d = {name: values[rows] for name, values in index.items()}, sample.d[rows]
        found = rowwise(index_scores, (Heckman(),), here, d, here["outcome"] + sigma * r)
        t = np.where(d, np.cosh(a) * here["selection"] + np.sinh(a) * r, -here["selection"])
        log_cdf, mills, _ = rowwise(normal.tail, (), t)
        departures = [
            np.where(
                d,
                eval_hermitenorm(j, r) * (eval_hermitenorm(k - 1, -t) * mills if k else 1),
                -(np.tanh(a) ** j) / np.cosh(a) ** k * eval_hermitenorm(j + k - 1, t) * mills,
            )
            for j, k in _DEPARTURES
        ]
        nuisance = (
            np.hstack([found[name][:, None] * designs[name][rows] for name in designs]) @ basis
        )
        return nuisance, np.column_stack(departures), log_cdf

    n, (nodes, mass) = len(sample.d), hermegauss(60)
    some = (
        np.arange(n)
        if n <= _ROWS_FOR_INFORMATION
        else np.argsort(index["selection"])[
            np.linspace(0, n - 1, _ROWS_FOR_INFORMATION).astype(int)
        ]
    )
    nuisance, departures, log_cdf = scores(np.repeat(some, len(nodes)), np.tile(nodes, len(some)))
    weights = (
        softmax(np.log(mass) + log_cdf.reshape(len(some), -1), axis=1) * survey.weights[some, None]
    )
    root = np.sqrt(weights.ravel() * survey.weights.sum() / weights.sum())[:, None]
    projection = np.linalg.lstsq(root * nuisance, root * departures)[0]
    expected = root * (departures - nuisance @ projection)

    nuisance, departures, _ = scores(np.arange(n), (sample.y - index["outcome"]) / sigma)
    efficient = departures - nuisance @ projection
    variance = expected.T @ expected
    if not survey.columns.is_simple:
        variance = meat(survey, [(np.ones(n), efficient)], np.eye(len(_DEPARTURES)))
    found = wald("joint normality", survey.weights @ efficient, variance)
    return ChiSquared("Score", found.null, found.statistic, found.df)
