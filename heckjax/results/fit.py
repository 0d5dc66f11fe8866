"""The result of `hj.fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from heckjax.errors import did_you_mean
from heckjax.estimation.estimators import critical_value
from heckjax.estimation.reporting import interval
from heckjax.frames.columns import take
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.results.hypotheses import ChiSquared
from heckjax.results.profile import profile_table
from heckjax.results.rowwise import Floats, equations_behind, prediction, rowwise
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
        kinds = self.family.predictions()
        if kind not in kinds:
            raise ValueError(
                f"kind must be one of {', '.join(kinds)}.{did_you_mean(str(kind), kinds)}"
            )
        equations = equations_behind(self.family, kind)
        regressors = {
            e: self.sample.regressors[e] for e in equations if e in self.sample.regressors
        }
        frame = self.sample.frame
        if data is not None:
            frame = take(data, (v for r in regressors.values() for v in r.expression.variables))
        index = {
            name: regressors[name].matrix(frame, strict=data is not None) @ self.theta[name]
            if name in regressors
            else np.full(len(frame), self.theta[name][0])
            for name in equations
        }
        return pd.Series(rowwise(prediction, (self.family, kind), index), frame.index, name=kind)

    def profile(self, rho: ArrayLike | None = None) -> pd.DataFrame:
        """The log-likelihood, and the estimates, with rho held at each of some values.

        The default is 101 values, evenly spaced in atanh(rho) from -5 to 5.
        """
        return profile_table(self, rho)
