"""Hypothesis tests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from heckjax.results.rowwise import Floats


@dataclass(frozen=True, repr=False)
class ChiSquared:
    """A test whose statistic is chi-squared under its null hypothesis."""

    name: str
    null: str
    statistic: float
    df: int

    @property
    def pvalue(self) -> float:
        return float(chdtrc(self.df, self.statistic))

    def __repr__(self) -> str:
        return (
            f"{self.name} test of {self.null}: "
            f"chi2({self.df}) = {self.statistic:.2f}, p = {self.pvalue:.4f}"
        )


def wald(null: str, values: Floats, cov: Floats) -> ChiSquared:
    if not np.isfinite(cov).all():
        return ChiSquared("Wald", null, np.nan, len(values))
    se = np.sqrt(np.diag(cov))
    with np.errstate(all="ignore"):
        standard = np.nan_to_num(values / se, posinf=0, neginf=0)
        correlation = np.nan_to_num(cov / np.outer(se, se))
    # Redundant restrictions, or too few clusters, lower the rank and so the degrees of freedom.
    spectrum, vectors = np.linalg.eigh(correlation)
    kept = spectrum > 1e-11 * spectrum.max()
    return ChiSquared(
        "Wald",
        null,
        float(((standard @ vectors[:, kept]) ** 2 / spectrum[kept]).sum()),
        int(kept.sum()),
    )
