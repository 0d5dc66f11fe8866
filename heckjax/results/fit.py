"""The result of `hj.fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from heckjax.estimation.estimators import critical_value
from heckjax.estimation.reporting import interval
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.results.hypotheses import ChiSquared
from heckjax.results.profile import profile_table
from heckjax.results.rowwise import Floats, designs_on, equations_behind, prediction, rowwise
from heckjax.results.summary import fit_summary
from heckjax.results.text import Text


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates, labelled (equation, term). Error parameters are on their natural scale."""

    family: Family
    method: str
    search: str
    vcov: str
    sample: Sample
    params: pd.Series
    cov: pd.DataFrame
    loglik: float
    """NaN for the two-step, which has no likelihood."""
    status: str
    theta: Mapping[str, Floats]
    """Each equation's coefficients, with error parameters on their link's scale."""
    maxima: pd.DataFrame
    """Every interior maximum found, best first. `local` marks the one that other programs give."""
    boundary: Mapping[str, float] | None
    """`rho` and `loglik` at the boundary, if the likelihood is higher there."""
    raw_rho: Mapping[str, float]
    """The two-step's rho before truncation."""
    tests: Mapping[str, ChiSquared]
    notes: tuple[str, ...]

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.cov)), self.params.index, name="se")

    @property
    def nobs(self) -> int:
        return int(self.sample.survey.frequency.sum())

    @property
    def n_selected(self) -> int:
        return int(self.sample.survey.frequency[self.sample.d].sum())

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each parameter. Intervals stay within the bounds of sigma and rho."""
        bounds = {("error", p.name): (p.low, p.high) for p in self.family.parameters}
        low, high = np.array([bounds.get(key, (-np.inf, np.inf)) for key in self.params.index]).T
        estimate, se = self.params.to_numpy(), self.se.to_numpy()
        with np.errstate(all="ignore"):
            lower, upper = interval(low, high, estimate, se, critical_value(level))
        statistic = np.where(np.isinf(low), estimate / se, np.nan)
        columns = {
            "estimate": estimate, "std_error": se, "statistic": statistic,
            "p_value": 2 * ndtr(-np.abs(statistic)), "conf_low": lower, "conf_high": upper,
        }  # fmt: skip
        return pd.DataFrame(columns, self.params.index).reset_index()

    def summary(self, level: float = 0.95) -> Text:
        return fit_summary(self, level)

    def __repr__(self) -> str:
        return self.summary()

    def predict(self, kind: str, data: Any = None) -> pd.Series:
        """A prediction for each row of `data`, or of the data that was fitted.

        It is NaN where a regressor is missing. `data` needs only the variables that `kind` uses.
        """
        labels, designs = designs_on(self.sample, equations_behind(self.family, kind), data)
        index = {name: design @ self.theta[name] for name, design in designs.items()}
        return pd.Series(rowwise(prediction, (self.family, kind), index), labels, name=kind)

    def profile(self, rho: ArrayLike | None = None) -> pd.DataFrame:
        """The log-likelihood, and the estimates, with rho held at each of some values.

        The default is 101 values, evenly spaced in atanh(rho) from -5 to 5.
        """
        return profile_table(self, rho)
