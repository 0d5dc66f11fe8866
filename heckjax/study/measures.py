"""Performance measures with their Monte Carlo standard errors (Morris, White and Crowther 2019).

Each group of measures uses the replications that have what it needs, and reports their number.
"""

import numpy as np
from numpy.typing import NDArray

from heckjax.study.moments import Moments, RunningMoments, moments

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
MEASURES = {
    "n_estimates": ("bias", "empirical_se", "rmse", "median_bias", "robust_se"),
    "n_se": ("model_se", "relative_error"),
    "n_intervals": ("coverage", "size", "power"),
}
_NEED_TRUTH = ("bias", "rmse", "median_bias", "coverage", "size")
_NORMAL_IQR = 1.3489795003921634


class Tally:
    """One parameter's replications, added a chunk at a time.

    Only the estimates are kept, for their exact quantiles, and a truth that varies. No bit of a
    measure depends on where the chunks end.
    """

    def __init__(self) -> None:
        self._estimates: list[Floats] = []
        self._has_se: list[Mask] = []
        self._variances = RunningMoments()
        self._truths: list[Floats] = []
        self._truths_of_estimates: list[Floats] = []
        self._truth_known = True
        self._intervals = self._covering = self._excluding_zero = 0

    def add(
        self,
        estimate: Floats,
        se: Floats,
        lower: Floats,
        upper: Floats,
        truth: Floats,
        counted: Mask,
    ) -> None:
        """Take a chunk's columns. The measures are over the replications that are `counted`."""
        has_estimate = counted & np.isfinite(estimate)
        self._estimates.append(estimate[has_estimate])
        has_se = has_estimate & np.isfinite(se)
        self._has_se.append(has_se[has_estimate])
        with np.errstate(all="ignore"):
            self._variances.add(se[has_se] ** 2)
        self._truths.append(_compact(truth))
        self._truths_of_estimates.append(_compact(truth[has_estimate]))
        self._truth_known &= not (counted & ~np.isfinite(truth)).any()

        has_interval = has_estimate & ~np.isnan(lower) & ~np.isnan(upper)
        self._intervals += int(np.count_nonzero(has_interval))
        self._covering += int(np.count_nonzero(has_interval & (lower <= truth) & (truth <= upper)))
        self._excluding_zero += int(np.count_nonzero(has_interval & ((lower > 0) | (upper < 0))))

    def truth(self) -> float:
        """The true value, or its mean over all replications where it varies among them."""
        first = self._truths[0][0]
        constant = all((truths == first).all() for truths in self._truths)
        return first if constant else np.concatenate(self._truths).mean()

    def measures(self) -> dict[str, float]:
        """The measures, their Monte Carlo errors, and the counts that they rest on."""
        error, has_se = np.concatenate(self._estimates), np.concatenate(self._has_se)
        row = {"mean": float(error.mean()) if len(error) else np.nan}
        if self._truth_known:
            error -= np.concatenate(self._truths_of_estimates)
        n_se = int(np.count_nonzero(has_se))
        with np.errstate(all="ignore"):
            found = _location_and_spread(error) if len(error) > 1 else {}
            if n_se > 1:
                found |= _model_errors(n_se, self._variances.result(), moments(error[has_se]).sd)
        found |= _rates(
            self._intervals,
            coverage=self._covering,
            size=self._intervals - self._covering,
            power=self._excluding_zero,
        )
        if not self._truth_known:
            found = {name: value for name, value in found.items() if name not in _NEED_TRUTH}

        counts = len(error), n_se, self._intervals
        for (group, names), count in zip(MEASURES.items(), counts, strict=True):
            row[group] = count
            for name in names:
                row[name], row[f"{name}_mcse"] = found.get(name, (np.nan, np.nan))
        return row


def performance(
    estimate: Floats, se: Floats, lower: Floats, upper: Floats, truth: Floats
) -> dict[str, float]:
    """`Tally.measures` for replications that are all at hand."""
    tally = Tally()
    tally.add(estimate, se, lower, upper, truth, np.ones(len(estimate), bool))
    return tally.measures()


def _compact(truth: Floats) -> Floats:
    """The same values, in no memory if they are all one, as a truth's usually are."""
    if len(truth) and (truth == truth[0]).all():
        return np.broadcast_to(truth[0], len(truth))
    return truth


def _location_and_spread(error: Floats) -> dict[str, tuple[float, float]]:
    n, (bias, sd), squared = len(error), moments(error), moments(error**2)
    rmse = np.sqrt(squared.mean)
    # A quantile's error scales with the slope of the quantile function there.
    step = min(0.5 * n ** (-1 / 3), 0.24)
    below, at, above = _quantiles(error, np.add.outer([-step, 0, step], [0.25, 0.5, 0.75]))
    low, middle, high = (above - below) / (2 * step)
    iqr_variance = (3 * low**2 + 3 * high**2 - 2 * low * high) / (16 * n)
    return {
        "bias": (bias, sd / np.sqrt(n)),
        "empirical_se": (sd, sd / np.sqrt(2 * (n - 1))),
        "rmse": (rmse, squared.sd / np.sqrt(n) / (2 * rmse)),
        "median_bias": (at[1], middle / (2 * np.sqrt(n))),
        "robust_se": ((at[2] - at[0]) / _NORMAL_IQR, np.sqrt(iqr_variance) / _NORMAL_IQR),
    }


def _quantiles(values: Floats, levels: Floats) -> Floats:
    """`np.quantile` for levels below one. A sort is faster than its selection for each level."""
    ordered = np.sort(values)
    weight, rank = np.modf(levels * (len(values) - 1))
    below, above = ordered[rank.astype(int)], ordered[rank.astype(int) + 1]
    return below + weight * (above - below)


def _model_errors(n: int, variance: Moments, empirical: float) -> dict[str, tuple[float, float]]:
    model = np.sqrt(variance.mean)
    model_mcse = variance.sd / (2 * model * np.sqrt(n))
    ratio = model / empirical
    ratio_mcse = ratio * np.sqrt((model_mcse / model) ** 2 + 1 / (2 * (n - 1)))
    return {"model_se": (model, model_mcse), "relative_error": (ratio - 1, ratio_mcse)}


def _rates(n: int, **counts: int) -> dict[str, tuple[float, float]]:
    shares = {name: count / n for name, count in counts.items()} if n else {}
    return {name: (share, np.sqrt(share * (1 - share) / n)) for name, share in shares.items()}
