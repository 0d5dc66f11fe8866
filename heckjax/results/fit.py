"""The result of `hj.fit`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from heckjax.errors import DataError
from heckjax.estimation.estimators import ML, OLS, TwoStep
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.results import averages, margins, treatment
from heckjax.results.bootstrap import Bootstrap, bootstrap
from heckjax.results.covariance import VCOV_NAMES, Influence, likelihood_scores
from heckjax.results.diagnostics import Diagnostics, diagnose
from heckjax.results.hypotheses import ChiSquared
from heckjax.results.inference import wald_table
from heckjax.results.layout import Layout, labelled
from heckjax.results.profile import profile_interval, profile_table
from heckjax.results.restrictions import Restriction, wald_test
from heckjax.results.rowwise import (
    Floats,
    designs_on,
    equations_behind,
    indices_of,
    prediction,
    rowwise,
)
from heckjax.results.summary import fit_summary
from heckjax.results.text import Shown, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LABELS = {
    "ml": "ML",
    "twostep": "Two-step",
    "ols": "OLS",
    "probit": "Probit",
    "semiparametric": "Semiparametric",
}


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown):
    """Estimates, labelled (equation, term). Error parameters are on their natural scale."""

    family: Family
    method: str
    vcov: str
    sample: Sample
    params: pd.Series
    cov: pd.DataFrame
    theta: Mapping[str, Floats]
    """Each equation's coefficients, with error parameters on their link's scale."""
    influence: Callable[[], Influence]
    estimator: ML | TwoStep | OLS | None = None
    """What the bootstrap repeats."""
    search: str = "global"
    loglik: float = np.nan
    """NaN for a method that has no likelihood."""
    status: str = "converged"
    maxima: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Every interior maximum found, best first. `local` marks the one that other programs give."""
    boundary: Mapping[str, float] | None = None
    """`rho` and `loglik` at the boundary, if the likelihood is higher there."""
    raw_rho: Mapping[str, float] = field(default_factory=dict)
    """The two-step's rho before truncation."""
    tests: Mapping[str, ChiSquared] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    resampled: Bootstrap | None = None
    """The draws behind vcov="bootstrap"."""

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.cov)), self.params.index, name="se")

    @property
    def nobs(self) -> int:
        return self.sample.nobs if "selection" in self.theta else self.n_selected

    @property
    def n_selected(self) -> int:
        return self.sample.n_selected

    def _criterion(self, penalty: float) -> float:
        if self.sample.survey.columns.is_weighted:
            return np.nan
        return -2 * self.loglik + penalty * sum(map(len, self.theta.values()))

    @property
    def aic(self) -> float:
        """NaN under sampling weights, where the likelihood's scale is arbitrary. So is `bic`."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        return self._criterion(float(np.log(self.nobs)))

    @cached_property
    def theta_cov(self) -> Floats:
        """The covariance of `theta`'s blocks in turn."""
        return Layout(self.family, self.sample).theta_cov(
            self.theta, self.cov, self.method == "twostep"
        )

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each parameter. Intervals stay within the bounds of sigma and rho."""
        bounds = {("error", p.name): (p.low, p.high) for p in self.family.parameters}
        low, high = np.array([bounds.get(key, (-np.inf, np.inf)) for key in self.params.index]).T
        return wald_table(self.params, self.se.to_numpy(), level, low, high).reset_index()

    def _summary(self, level: float) -> Summary:
        return fit_summary(self, level)

    def predict(self, kind: str, data: Any = None, level: float | None = None) -> Any:
        """A prediction for each row of `data`, or of the data that was fitted.

        It is NaN where a regressor is missing. `data` needs only the variables that `kind` uses.
        With a `level`, the result is a frame, with standard errors and confidence intervals.
        """
        if level is not None:
            return averages.prediction_table(self, kind, data, level)
        labels, designs = designs_on(self.sample, equations_behind(self.family, kind), data)
        index = indices_of(designs, self.theta)
        return pd.Series(rowwise(prediction, (self.family, kind), index), labels, name=kind)

    def marginal_effects(
        self,
        kind: str,
        variables: Sequence[str] | None = None,
        *,
        at: Mapping[str, Any] | str | None = None,
        data: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each variable's effect on a prediction, through every term of every equation.

        A factor gets discrete changes from its first level. The effects are averaged over the
        estimation rows, or over `data`. `at` first sets some variables, each to a value or to
        several in turn; "means" sets all but the factors to their means.
        """
        return margins.marginal_effects(self, kind, variables, at, data, level)

    def treatment_effects(self, level: float = 0.95) -> pd.DataFrame:
        """The ATE, ATT and ATU of a switching or a treatment model."""
        return treatment.treatment_effects(self, level)

    def marginal_treatment_effect(
        self, resistance: ArrayLike | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean effect among those at each quantile of unobserved resistance to treatment."""
        return treatment.marginal_treatment_effect(self, resistance, level)

    def wald_test(self, restrictions: str | Sequence[str] | Restriction) -> ChiSquared:
        """Test linear or nonlinear restrictions, such as "outcome.educ / outcome.exper = 2".

        A function from `params` to values that are zero under the null also serves.
        """
        return wald_test(self.params, self.cov, restrictions)

    def _on_the_frame(self, values: Floats) -> Floats:
        full = np.full((len(self.sample.frame), *values.shape[1:]), np.nan)
        full[self.sample.rows] = values
        return full

    def scores(self) -> pd.DataFrame:
        """Each row's unweighted gradient in `theta`, or NaN if it was dropped."""
        if np.isnan(self.loglik):
            raise DataError(f"A fit by method={self.method!r} has no likelihood, and so no scores.")
        parts = likelihood_scores(self.family, self.sample, self.theta)
        labels = labelled(Layout(self.family, self.sample).of_theta)
        values = self._on_the_frame(np.hstack([score[:, None] * design for score, design in parts]))
        return pd.DataFrame(values, self.sample.frame.index, labels)

    def residuals(self, kind: str | None = None) -> pd.Series:
        """The outcome, where it is seen, less a prediction: by default its mean given selection."""
        sample, kind = self.sample, kind or self.family.fitted_kind
        seen = self._on_the_frame(np.where(self.family.rows_used("y", sample.d), sample.y, np.nan))
        d = self._on_the_frame(1.0 * sample.d)
        if "{d}" in kind:
            fitted = np.where(d == 1, *(self.predict(kind.format(d=side)) for side in (1, 0)))
        else:
            fitted = self.predict(kind).to_numpy()
        actual = d if kind == "selection_probability" else seen
        return pd.Series(actual - fitted, sample.frame.index, name="residual")

    def bootstrap(self, draws: int = 1000, kind: str | None = None, seed: int = 0) -> Bootstrap:
        """Refit on "pairs", "cluster" or "parametric" resamples. The default follows the design."""
        return bootstrap(self, draws, kind, seed)

    def diagnostics(self) -> Diagnostics:
        return diagnose(self)

    def profile(self, rho: ArrayLike | None = None) -> pd.DataFrame:
        """The log-likelihood, and the estimates, with rho held at each of some values.

        The default is 101 values, evenly spaced in atanh(rho) from -5 to 5.
        """
        return profile_table(self, rho)

    def profile_interval(self, level: float = 0.95) -> list[tuple[float, float]]:
        """The values of rho that an LR test would not reject. They may form several intervals."""
        return profile_interval(self, level)

    def plot_profile(self, level: float = 0.95) -> "Figure":
        return _plots().profile(self, level)

    def plot_sensitivity(self, terms: Sequence[str] | None = None) -> "Figure":
        """The outcome's coefficients against a fixed rho."""
        return _plots().sensitivity(self, terms)

    def plot_coefficients(self, equation: str | None = None, level: float = 0.95) -> "Figure":
        return _plots().coefficients(
            {self.label: self.tidy(level).set_index(["equation", "term"])}, equation
        )

    @property
    def label(self) -> str:
        return (
            _LABELS[self.method]
            if self.method != "ml" or self.family.name == "Heckman"
            else self.family.name
        )

    @property
    def statistics(self) -> dict[str, Any]:
        """For the foot of a table."""
        return {
            "Observations": self.nobs, "Selected": self.n_selected, "Log-likelihood": self.loglik,
            "Errors": self.vcov, "Status": "" if self.status == "converged" else self.status,
        }  # fmt: skip

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        names = {"estimate": "b", "std_error": "se", "statistic": "t", "p_value": "p"}
        # maketables reads a colon as an interaction.
        terms = [t if e in ("outcome", "error") else f"{t} ({e})" for e, t in self.params.index]
        table = self.tidy()[list(names)].rename(columns=names)
        return table.set_axis(pd.Index(terms, name="Coefficient"))

    def __maketables_stat__(self, key: str) -> Any:
        known = {
            "N": self.nobs,
            "ll": self.loglik,
            "aic": self.aic,
            "bic": self.bic,
            "se_type": VCOV_NAMES[self.vcov],
        }
        return None if pd.isna(known.get(key)) else known[key]

    @property
    def __maketables_depvar__(self) -> str:
        return list(self.sample.responses.values())[-1]

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "ll"]


def _plots() -> Any:
    from heckjax.results import fit_plots  # Matplotlib is slow to import

    return fit_plots
