"""Plots of fits."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from heckjax.errors import DataError, did_you_mean
from heckjax.estimation.estimators import critical_value
from heckjax.results.figures import colour, legend_above, literal, panels

if TYPE_CHECKING:
    from heckjax.results.fit import Fit


def _grid(count: int, width: float, height: float, **options: bool) -> tuple[Figure, list]:  # type: ignore[type-arg]
    columns = min(count, 3)
    figure, axes = panels(-(-count // columns), columns, width, height, **options)
    for axis in axes.flat[count:]:
        axis.remove()
    return figure, list(axes.flat[:count])


def profile(fit: "Fit", level: float) -> Figure:
    table = fit.profile()
    name, top = table.columns[0], max(table["loglik"].max(), fit.loglik)
    figure, ((axis,),) = panels(1, 1, 6, 3.2)
    entries = {"profile": axis.plot(table[name], table["loglik"], color=colour(0))[0]}
    if len(fit.maxima):
        (entries["maxima"],) = axis.plot(
            fit.maxima[name], fit.maxima["loglik"], "o", color=colour(1)
        )
    if fit.sample.survey.columns.is_simple:
        axis.axhline(
            fit.loglik - critical_value(level) ** 2 / 2, color="0.5", linestyle="--", linewidth=0.8
        )
        for low, high in fit.profile_interval(level):
            entries[f"{100 * level:g}% likelihood interval"] = axis.axvspan(
                low, high, color=colour(5), alpha=0.3
            )
    depth = max(12, 1.3 * (top - fit.maxima["loglik"].min()) if len(fit.maxima) else 0)
    axis.set(
        xlabel=literal(name),
        ylabel="log-likelihood",
        ylim=(max(top - depth, table["loglik"].min()) - 0.02 * depth, top + 0.06 * depth),
    )
    legend_above(figure, entries)
    return figure


def sensitivity(fit: "Fit", terms: Sequence[str] | None) -> Figure:
    table = fit.profile()
    known = [name for name in table if name.startswith("outcome")]
    chosen = [name for name in known if not name.endswith(":Intercept")][:9] or known
    if terms is not None:
        chosen = [name if name in table else f"outcome:{name}" for name in terms]
    for name in set(chosen) - set(table):
        raise DataError(f"There is no term {name!r}.{did_you_mean(name, known)}")
    figure, axes = _grid(len(chosen), 2.9, 2.1)
    rho = table.columns[0]
    for axis, name in zip(axes, chosen, strict=True):
        axis.plot(table[rho], table[name], color=colour(0))
        axis.plot(
            fit.params["error", rho], fit.params[tuple(name.split(":", 1))], "o", color=colour(1)
        )
        axis.set_title(literal(name), fontsize=10)
    figure.supxlabel(f"{literal(rho)}, held fixed (the dot is the estimate)", fontsize=10)
    return figure


def coefficients(tables: Mapping[str, pd.DataFrame], equation: str | None) -> Figure:
    """A panel for each term, since terms are in different units."""
    labels = list(dict.fromkeys(label for table in tables.values() for label in table.index))
    first = next((e for e, _ in labels if e != "selection"), "selection")
    labels = [(e, term) for e, term in labels if e == (equation or first)]
    if not labels:
        raise DataError(f"There is no equation {equation!r}.")
    figure, axes = _grid(len(labels), 2.9, 0.75 + 0.24 * len(tables), sharey=True)
    for axis, label in zip(axes, labels, strict=True):
        axis.axvline(0, color="0.7", linewidth=1)
        for number, table in enumerate(tables.values()):
            if label in table.index:
                row = table.loc[label]
                axis.hlines(number, row["conf_low"], row["conf_high"], colour(number))
                axis.plot(row["estimate"], number, "o", color=colour(number))
        axis.set_title(literal(label[1]), fontsize=10)
        axis.locator_params(axis="x", nbins=4)
        axis.set_yticks(np.arange(len(tables)), map(literal, tables))
        axis.set_ylim(len(tables) - 0.4, -0.6)
    return figure
