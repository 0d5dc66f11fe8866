"""Whether to believe a fit: its exclusion restriction, collinearity and normality."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from heckjax.errors import DataError
from heckjax.models import Heckman
from heckjax.numerics import normal
from heckjax.results.hypotheses import ChiSquared, wald
from heckjax.results.layout import Layout
from heckjax.results.normality import normality_test
from heckjax.results.rowwise import rowwise
from heckjax.results.text import Text, wrapped

if TYPE_CHECKING:
    from heckjax.results.fit import Fit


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
    terms = [t for t, names in sample.regressors["selection"].sources.items() if names - inside]
    exclusion = None
    if terms:
        at = Layout(fit.family, sample).positions(("selection", term) for term in terms)
        null, cov = " = ".join(terms) + " = 0 in selection", fit.cov.to_numpy()[np.ix_(at, at)]
        exclusion = wald(null, fit.params.to_numpy()[at], cov)

    sign, r2 = np.where(sample.d, 1.0, -1.0), []
    index = sample.design("selection") @ fit.theta["selection"]
    control = sign * rowwise(normal.mills, (), sign * index)
    for outcome in outcomes:
        rows = fit.family.rows_used(outcome.name, sample.d)
        root, X = np.sqrt(sample.survey.weights[rows]), sample.design(outcome.name)[rows]
        target = root * (control[rows] - np.average(control[rows], weights=root**2))
        explained = ((target @ np.linalg.qr(root[:, None] * X)[0]) ** 2).sum()
        r2.append(explained / (target @ target) if np.ptp(control[rows]) > 0 else 1.0)
    is_heckman = fit.family == Heckman() and fit.method == "ml"
    testable = is_heckman and fit.status in ("converged", "boundary_higher")
    return Diagnostics(exclusion, float(max(r2)), normality_test(fit) if testable else None)
