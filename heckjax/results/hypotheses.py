"""Hypothesis tests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from heckjax.results.rowwise import Floats


@dataclass(frozen=True)
class ChiSquared:
    """A test whose statistic is chi-squared under its null hypothesis."""

    name: str
    null: str
    statistic: float
    df: int

    @property
    def pvalue(self) -> float:
        return float(chdtrc(self.df, self.statistic))

    def __str__(self) -> str:
        return (
            f"{self.name} test of {self.null}: "
            f"chi2({self.df}) = {self.statistic:.2f}, p = {self.pvalue:.4f}"
        )


def wald(null: str, values: Floats, cov: Floats) -> ChiSquared:
    if not np.isfinite(cov).all():
        return ChiSquared("Wald", null, np.nan, len(values))
    se = np.sqrt(np.diag(cov))
    statistic = (values / se) @ np.linalg.solve(cov / np.outer(se, se), values / se)
    return ChiSquared("Wald", null, float(statistic), len(values))
