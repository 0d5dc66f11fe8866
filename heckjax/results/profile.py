"""The profile likelihood of a fit."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from heckjax import runtime
from heckjax.estimation.estimators import critical_value
from heckjax.estimation.solution import solve_profile
from heckjax.models import Parameter
from heckjax.results.layout import Layout
from heckjax.results.rowwise import Floats
from heckjax.simulation.batching import plan_for_one

if TYPE_CHECKING:
    from heckjax.results.fit import Fit


def _parameter(fit: "Fit") -> Parameter:
    for parameter in fit.family.parameters:
        if parameter.dependence:
            return parameter
    raise ValueError(f"a fit by method={fit.method!r} has no rho to profile")


def _profile_at(fit: "Fit", wanted: Floats) -> tuple[Floats, Floats]:
    """The log-likelihood and theta, at values on the link's scale."""
    # Each point starts from its neighbour, so walk out from zero with no long strides.
    halves = np.arange(np.ceil(2 * min(wanted.min(), 0)), 2 * max(wanted.max(), 0)) / 2
    stones = np.union1d(wanted, halves)
    path = np.r_[stones[stones >= 0], stones[stones < 0][::-1]]
    data, grid = fit.sample.data, np.pad(path, (0, -len(path) % 128))
    static = fit.family, plan_for_one(data), _parameter(fit).name
    estimate = Layout(fit.family, fit.sample).joined(fit.theta)
    loglik, theta = runtime.compute(
        solve_profile, static, data, estimate, grid, np.int64(len(path))
    )
    order = np.argsort(path)[np.searchsorted(stones, wanted)]
    return loglik[order] * fit.sample.survey.scale, theta[order]


def profile_table(fit: "Fit", values: ArrayLike | None) -> pd.DataFrame:
    parameter, wanted = _parameter(fit), np.arange(-50, 51) / 10
    if values is not None:
        with np.errstate(all="ignore"):
            wanted = parameter.link(np.ravel(values) * 1.0)
    if not (len(wanted) and np.isfinite(wanted).all()):
        raise ValueError(
            f"{parameter.name} must lie strictly between {parameter.low:g} and {parameter.high:g}"
        )
    loglik, theta = _profile_at(fit, wanted)
    columns = Layout(fit.family, fit.sample).natural_columns(theta)
    return pd.DataFrame({parameter.name: columns[parameter.name], "loglik": loglik} | columns)


def profile_interval(fit: "Fit", level: float) -> list[tuple[float, float]]:
    from scipy.optimize import brentq  # slow to import

    if fit.method != "ml" or not fit.sample.survey.columns.is_simple:
        raise ValueError(
            "a likelihood interval needs an ML fit without sampling weights, clusters or strata"
        )
    parameter, z = _parameter(fit), critical_value(level)

    def excess(loglik: Floats) -> Floats:
        """The LR statistic's root, less its critical value. It is nearly linear in the link."""
        return np.sqrt(2 * np.maximum(fit.loglik - loglik, 0)) - z

    peaks = parameter.link(fit.maxima[parameter.name].to_numpy(float))
    grid = np.union1d(np.arange(-20, 21) / 4, peaks)
    found = dict(zip(grid, excess(_profile_at(fit, grid)[0]), strict=True))
    grid = grid[np.isfinite(list(found.values()))]
    inside = np.array([found[a] <= 0 for a in grid])

    def excess_at(a: float) -> float:
        return found[a] if a in found else excess(_profile_at(fit, np.array([a]))[0]).item()

    roots = [
        brentq(excess_at, grid[i], grid[i + 1], xtol=1e-8)
        for i in np.flatnonzero(inside[1:] != inside[:-1])
    ]
    ends = parameter.natural(np.array(roots)).tolist()
    ends = [parameter.low] * int(inside[0]) + ends + [parameter.high] * int(inside[-1])
    return list(zip(ends[::2], ends[1::2], strict=True))
