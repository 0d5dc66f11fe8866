"""Normal-theory tests and intervals, as a table."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from heckjax.estimation.estimators import critical_value
from heckjax.estimation.reporting import interval
from heckjax.results.rowwise import Floats


def wald_table(
    estimates: pd.Series,
    se: Floats,
    level: float,
    low: ArrayLike = -np.inf,
    high: ArrayLike = np.inf,
) -> pd.DataFrame:
    """A bounded parameter gets an interval inside its bounds, and no test against zero."""
    estimate, low, high = np.broadcast_arrays(estimates.to_numpy(), low, high)
    with np.errstate(all="ignore"):
        lower, upper = interval(low, high, estimate, se, critical_value(level))
        statistic = np.where(np.isinf(low), estimate / se, np.nan)
    columns = {
        "estimate": estimate, "std_error": se, "statistic": statistic,
        "p_value": 2 * ndtr(-np.abs(statistic)), "conf_low": lower, "conf_high": upper,
    }  # fmt: skip
    return pd.DataFrame(columns, estimates.index)


def wald_columns(level: float) -> dict[str, tuple[str, str]]:
    """The printed title and format of each column of `wald_table`."""
    return {
        "estimate": ("estimate", "#.5g"),
        "std_error": ("std. err.", "#.5g"),
        "statistic": ("z", ".2f"),
        "p_value": ("P>|z|", ".3f"),
        "conf_low": (f"[{100 * level:g}% conf.", "#.5g"),
        "conf_high": ("interval]", "#.5g"),
    }
