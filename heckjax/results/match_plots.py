"""Plots of a matching."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from heckjax.results.figures import colour, legend_above, literal, panels

if TYPE_CHECKING:
    from heckjax.results.match import Match


def overlap(match: "Match") -> Figure:
    score, d, weights = match.score.to_numpy(), match.units.sample.d, match.weights.to_numpy()
    edges = np.linspace(
        min(np.quantile(score, 0.01), score[d].min()),
        max(np.quantile(score, 0.99), score[~d].max()),
        41,
    )
    figure, ((axis,),) = panels(1, 1, 6.5, 3.2)
    entries = {}
    for number, (name, group, sign) in enumerate((("treated", d, 1), ("controls", ~d, -1))):
        before, after = (
            sign * np.histogram(score[group], edges, weights=w / w.sum())[0]
            for w in (np.ones(group.sum()), weights[group])
        )
        entries[name] = axis.stairs(before, edges, fill=True, color=colour(number), alpha=0.35)
        entries[f"{name}, matched"] = axis.stairs(after, edges, color=colour(number), linewidth=1.5)
    axis.yaxis.set_major_formatter(lambda share, _: f"{abs(share):.0%}")
    axis.set(xlabel=(match.scale or "score").replace("_", "-"), ylabel="share of the group")
    legend_above(figure, entries)
    return figure


def love(match: "Match") -> Figure:
    table = match.balance()
    figure, ((axis,),) = panels(1, 1, 6, 0.6 + 0.26 * len(table))
    rows, entries = np.arange(len(table)), {}
    axis.axvspan(-0.1, 0.1, color="0.92")
    axis.axvline(0, color="0.6", linewidth=1)
    for stage, style in (
        ("before", {"color": colour(1), "fillstyle": "none"}),
        ("after", {"color": colour(0)}),
    ):
        (entries[stage],) = axis.plot(table[stage, "std_mean_diff"], rows, "o", **style)
    axis.set_yticks(rows, map(literal, table.index))
    axis.set(xlabel="standardised difference, treated less controls", ylim=(len(table) - 0.5, -0.5))
    legend_above(figure, entries)
    return figure


def sensitivity(curve: pd.DataFrame) -> Figure:
    figure, ((axis,),) = panels(1, 1, 5.5, 2.8)
    axis.fill_between(
        curve.index, curve["conf_low"], curve["conf_high"], color=colour(5), alpha=0.4
    )
    axis.plot(curve.index, curve["estimate"], color=colour(0))
    axis.set(xlabel="treated share of the population", ylabel="ATE")
    return figure
