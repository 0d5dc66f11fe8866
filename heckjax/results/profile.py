"""The profile likelihood of a fit."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from heckjax import runtime
from heckjax.estimation.estimators import critical_value
from heckjax.estimation.solution import solve_profile
from heckjax.results.layout import Layout
from heckjax.simulation.batching import plan_for_one

if TYPE_CHECKING:
    from heckjax.results.fit import Fit


def profile_table(fit: "Fit", values: ArrayLike | None) -> pd.DataFrame:
    dependence = [p for p in fit.family.parameters if p.dependence]
    if not dependence:
        raise ValueError(f"a fit by method={fit.method!r} has no rho to profile")
    parameter = dependence[0]
    with np.errstate(all="ignore"):
        wanted = (
            np.arange(-50, 51) / 10 if values is None else parameter.link(np.ravel(values) * 1.0)
        )
    if not (len(wanted) and np.isfinite(wanted).all()):
        raise ValueError(
            f"{parameter.name} must lie strictly between {parameter.low:g} and {parameter.high:g}"
        )
    # Each point starts from its neighbour, so walk out from zero with no long strides.
    stones = np.union1d(
        wanted, np.arange(np.ceil(2 * min(wanted.min(), 0)), 2 * max(wanted.max(), 0)) / 2
    )
    path = np.r_[stones[stones >= 0], stones[stones < 0][::-1]]
    grid = np.pad(path, (0, -len(path) % 128), mode="edge")
    static = (fit.family, plan_for_one(fit.sample.data), parameter.name)
    loglik, theta = runtime.compute(solve_profile, static, fit.sample.data, grid)

    layout = Layout(fit.family, fit.sample)
    order = np.argsort(path)[np.searchsorted(stones, wanted)]
    table = layout.natural_table(theta[order])
    table.insert(0, "loglik", loglik[order] * fit.sample.survey.scale)
    table.insert(0, parameter.name, table.pop(parameter.name))
    return table


def profile_interval(fit: "Fit", level: float) -> list[tuple[float, float]]:
    if fit.method != "ml" or not fit.sample.survey.columns.is_simple:
        raise ValueError(
            "a likelihood interval needs an ML fit without sampling weights, clusters or strata"
        )
    table = profile_table(fit, None)
    name = table.columns[0]
    parameter, floor = (
        next(p for p in fit.family.parameters if p.name == name),
        fit.loglik - critical_value(level) ** 2 / 2,
    )
    table = (
        pd.concat([table[[name, "loglik"]], fit.maxima[[name, "loglik"]].astype(float)])
        .dropna()
        .sort_values(name)
    )
    values, inside = table[name].to_numpy(), table["loglik"].to_numpy() >= floor
    crossings = np.flatnonzero(inside[1:] != inside[:-1])
    left, right = values[crossings], values[crossings + 1]
    for _ in range(24 * bool(len(crossings))):
        middle = (left + right) / 2
        like_left = (profile_table(fit, middle)["loglik"].to_numpy() >= floor) == inside[crossings]
        left, right = np.where(like_left, middle, left), np.where(like_left, right, middle)
    ends = [parameter.low] * int(inside[0]) + left.tolist() + [parameter.high] * int(inside[-1])
    return list(zip(ends[::2], ends[1::2], strict=True))
