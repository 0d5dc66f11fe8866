"""The plots of a study's report."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from heckjax.results.figures import colour, legend_above, literal, panels
from heckjax.study.draws import NO_INTERVALS, Draws, Zip
from heckjax.study.measures import Floats


def over_the_grid(
    part: pd.DataFrame, cells: pd.DataFrame, estimators: list[str], level: float
) -> Figure:
    """Bias and coverage with 95% Monte Carlo intervals: lines along one numeric axis, else rows."""
    curve = cells.shape[1] == 1 and len(cells) > 2 and cells.iloc[:, 0].dtype.kind in "if"
    place = cells.iloc[:, 0] if curve else pd.Series(range(len(cells)), cells.index)
    height = 2.8 if curve else min(0.9 + 0.09 * len(cells) * (len(estimators) + 1), 60)
    figure, (axes,) = panels(1, 2, 4.6, height, sharey=not curve)
    entries = {}
    for axis, measure, target in zip(axes, ("bias", "coverage"), (0, level), strict=True):
        (axis.axhline if curve else axis.axvline)(target, color="0.6", linewidth=1)
        for number, name in enumerate(estimators):
            own = part[part["estimator"] == name]
            own = own.assign(place=place[own["cell"]].to_numpy()).sort_values("place")
            value, half = own[measure], 1.96 * own[f"{measure}_mcse"]
            style: dict[str, Any] = {
                "color": colour(number),
                "markersize": 5,
                "marker": "osx^v+D*"[number % 8],
                "fillstyle": "none",
            }
            if len(own) and curve:
                entries[name] = axis.errorbar(own["place"], value, half, **style)
            elif len(own):
                shift = 0.7 * ((number + 0.5) / len(estimators) - 0.5)
                entries[name] = axis.errorbar(
                    value, own["place"] + shift, xerr=half, linestyle="", **style
                )
        if curve:
            axis.set(xlabel=literal(place.name), ylabel=measure)
            if place.min() > 0 and place.max() > 15 * place.min():
                axis.set_xscale("log")
        else:
            axis.set(xlabel=measure, ylim=(len(cells) - 0.5, -0.5))
            axis.set_yticks(place, map(literal, place.index))
            axis.locator_params("x", nbins=5)  # a precise study has long tick labels
    legend_above(figure, entries)
    return figure


def zips(draws: dict[str, dict[str, Zip]], level: float) -> Figure:
    """Intervals ranked by distance from the truth, so that the misses gather at the top."""
    names = list(dict.fromkeys(name for found in draws.values() for name in found))
    figure, axes = panels(
        len(names), len(draws), 9.2 / max(len(draws), 2), 1.7, sharex="col", sharey=True
    )
    for column, (cell, found) in zip(axes.T, draws.items(), strict=True):
        column[0].set_title(literal(cell), fontsize=9, wrap=True)
        ends = []
        for axis, name in zip(column, names, strict=True):
            lower, upper, misses = found.get(name, NO_INTERVALS)
            colours = to_rgba_array([colour(5), colour(1)])[misses.astype(int)]
            centile = np.linspace(0, 100, len(misses))
            lines = np.column_stack([lower, centile, upper, centile]).reshape(-1, 2, 2)
            # `hlines` would spend longer on masked arrays than on drawing.
            axis.add_collection(LineCollection(list(lines), colors=colours, linewidth=0.5))
            axis.autoscale_view()
            axis.axhline(100 * level, color="0.2", linewidth=0.8, linestyle="--")
            axis.axvline(0, color="0.2", linewidth=0.8)
            ends += [lower, upper]
        column[0].set_xlim(_bulk(np.concatenate(ends)))
    for axis, name in zip(axes[:, 0], names, strict=True):
        axis.set_ylabel(f"{literal(name)}\ncentile", fontsize=9)
    figure.supxlabel("interval, less the truth", fontsize=10)
    return figure


def distributions(draws: dict[str, dict[str, Draws]], estimators: list[str]) -> Figure:
    figure, (axes,) = panels(1, len(draws), 9.2 / max(len(draws), 2), 2.2)
    entries = {}
    for axis, (cell, found) in zip(axes, draws.items(), strict=True):
        errors = {name: each.errors for name, each in found.items()}
        edges = np.linspace(*_bulk(np.concatenate([[], *errors.values()])), 41)
        for name, error in errors.items():
            density = np.histogram(error, edges)[0] / (max(len(error), 1) * np.diff(edges))
            entries[name] = axis.stairs(
                density, edges, color=colour(estimators.index(name)), linewidth=1.4
            )
        axis.axvline(0, color="0.6", linewidth=1)
        axis.set_title(literal(cell), fontsize=9, wrap=True)
        axis.set_yticks([])
    figure.supxlabel("estimate, less the truth", fontsize=10)
    legend_above(figure, entries)
    return figure


def failures(statuses: pd.DataFrame) -> Figure:
    """The share of each status other than converged, where there is any."""
    shares = 100 * statuses.div(statuses.sum(axis=1), axis=0).drop(
        columns="converged", errors="ignore"
    )
    shares = shares[shares.sum(axis=1) > 0]
    figure, ((axis,),) = panels(1, 1, 9.2, min(0.6 + 0.22 * len(shares), 60))
    rows, left, entries = np.arange(len(shares)), np.zeros(len(shares)), {}
    for number, (status, share) in enumerate(shares.items()):
        entries[str(status)] = axis.barh(rows, share, left=left, color=colour(number))
        left += share.to_numpy()
    axis.set_yticks(rows, [literal(f"{estimator}: {cell}") for cell, estimator in shares.index])
    axis.set(xlabel="% of replications", ylim=(len(shares) - 0.5, -0.5))
    legend_above(figure, entries)
    return figure


def _bulk(values: Floats) -> tuple[float, float]:
    """Limits that hold zero and all but the wildest values."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (-1, 1)
    low, high = min(low, 0), max(high, 0)
    margin = 0.05 * (high - low) or 1
    return low - margin, high + margin
