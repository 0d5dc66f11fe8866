"""Performance measures with their Monte Carlo standard errors (Morris, White and Crowther 2019).

Each group of measures uses the replications that have what it needs, and reports their number.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
MEASURES = {
    "n_estimates": ("bias", "empirical_se", "rmse", "median_bias", "robust_se"),
    "n_se": ("model_se", "relative_error"),
    "n_intervals": ("coverage", "size", "power"),
}
_NORMAL_IQR = 1.3489795003921634


def performance(
    estimate: Floats, se: Floats, lower: Floats, upper: Floats, truth: Floats
) -> dict[str, float]:
    has_estimate = np.isfinite(estimate)
    known = np.isfinite(truth).all()
    error = estimate - truth if known else estimate
    has_se = has_estimate & np.isfinite(se)
    has_interval = has_estimate & ~np.isnan(lower) & ~np.isnan(upper)
    lower, upper, true = lower[has_interval], upper[has_interval], truth[has_interval]
    covers = (lower <= true) & (true <= upper)
    with np.errstate(all="ignore"):
        found = _location_and_spread(error[has_estimate])
        found |= _model_errors(error[has_se], se[has_se])
    found |= _rates(coverage=covers, size=~covers, power=(lower > 0) | (upper < 0))
    if not known:
        found = {
            k: found[k] for k in found.keys() - {"bias", "rmse", "median_bias", "coverage", "size"}
        }

    row = {"mean": float(estimate[has_estimate].mean()) if has_estimate.any() else np.nan}
    for (count, names), used in zip(
        MEASURES.items(), (has_estimate, has_se, has_interval), strict=True
    ):
        row[count] = int(used.sum())
        for name in names:
            row[name], row[f"{name}_mcse"] = found.get(name, (np.nan, np.nan))
    return row


def _location_and_spread(error: Floats) -> dict[str, tuple[float, float]]:
    n = len(error)
    if n < 2:
        return {}
    sd, squares = error.std(ddof=1), error**2
    rmse = np.sqrt(squares.mean())
    # A quantile's error scales with the slope of the quantile function there.
    step = min(0.5 * n ** (-1 / 3), 0.24)
    below, at, above = np.quantile(error, np.add.outer([-step, 0, step], [0.25, 0.5, 0.75]))
    low, middle, high = (above - below) / (2 * step)
    iqr_variance = (3 * low**2 + 3 * high**2 - 2 * low * high) / (16 * n)
    return {
        "bias": (error.mean(), sd / np.sqrt(n)),
        "empirical_se": (sd, sd / np.sqrt(2 * (n - 1))),
        "rmse": (rmse, squares.std(ddof=1) / np.sqrt(n) / (2 * rmse)),
        "median_bias": (at[1], middle / (2 * np.sqrt(n))),
        "robust_se": ((at[2] - at[0]) / _NORMAL_IQR, np.sqrt(iqr_variance) / _NORMAL_IQR),
    }


def _model_errors(error: Floats, se: Floats) -> dict[str, tuple[float, float]]:
    n = len(error)
    if n < 2:
        return {}
    model = np.sqrt((se**2).mean())
    model_mcse = (se**2).std(ddof=1) / (2 * model * np.sqrt(n))
    ratio = model / error.std(ddof=1)
    ratio_mcse = ratio * np.sqrt((model_mcse / model) ** 2 + 1 / (2 * (n - 1)))
    return {"model_se": (model, model_mcse), "relative_error": (ratio - 1, ratio_mcse)}


def _rates(**events: NDArray[np.bool_]) -> dict[str, tuple[float, float]]:
    return {name: (e.mean(), e.std() / np.sqrt(len(e))) for name, e in events.items() if len(e)}
