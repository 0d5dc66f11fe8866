"""Plots of a posterior."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from heckjax import runtime
from heckjax.errors import DataError, did_you_mean
from heckjax.results import predictive
from heckjax.results.figures import colour, legend_above, literal, panels
from heckjax.results.layout import Label

if TYPE_CHECKING:
    from heckjax.results.posterior import Posterior


def _chosen(posterior: "Posterior", parameters: list[Label] | None, most: int) -> list[Label]:
    labels = list(posterior.labels)
    for label in parameters or ():
        if label not in labels:
            raise DataError(
                f"The model has no parameter {label!r}.{did_you_mean(str(label), labels)}"
            )
    errors = [("error", p.name) for p in posterior.family.parameters if ("error", p.name) in labels]
    terms = sorted(
        (label for label in labels if label[0] != "error"),
        key=lambda label: label[0] == "selection",
    )
    return list(parameters or terms[: max(most - len(errors), 1)] + errors)


def _name(label: Label) -> str:
    return literal(label[1] if label[0] == "error" else ": ".join(label))


def intervals(posterior: "Posterior", level: float) -> Figure:
    wide, narrow = (
        dict(iter(posterior.tidy(share).groupby("equation", sort=False))) for share in (level, 0.5)
    )
    heights = [len(part) + 1 for part in wide.values()]
    figure, axes = panels(len(wide), 1, 6.5, 0.27 * np.mean(heights) + 0.4, height_ratios=heights)
    for axis, (equation, part) in zip(axes.flat, wide.items(), strict=True):
        rows = np.arange(len(part))
        axis.axvline(0, color="0.7", linewidth=1)
        entries = {
            f"{100 * share:g}%": axis.hlines(
                rows, table["conf_low"], table["conf_high"], colour(0), linewidth=width
            )
            for share, table, width in ((level, part, 1.2), (0.5, narrow[equation], 4))
        }
        (entries["median"],) = axis.plot(
            part["median"], rows, "o", color="white", markeredgecolor=colour(0), markersize=5
        )
        axis.set_yticks(rows, map(literal, part["term"]))
        axis.set_ylim(len(part) - 0.4, -0.6)
        axis.set_title(literal(equation), fontsize=10, loc="left")
    legend_above(figure, entries)
    return figure


def pairs(posterior: "Posterior", parameters: list[Label] | None) -> Figure:
    labels, draws = _chosen(posterior, parameters, 5), posterior.draws
    diverged = np.ravel(posterior.iterations.diverging)
    figure, axes = panels(len(labels), len(labels), 1.6, 1.5, sharex="col")
    for (i, j), axis in np.ndenumerate(axes):
        x, y = draws[labels[j]], draws[labels[i]]
        if j > i:
            axis.remove()
        elif j == i:
            axis.hist(x, 40, color=colour(0))
            axis.set_yticks([])
        else:
            axis.hexbin(
                x, y, gridsize=22, cmap="Blues", mincnt=1, vmin=-len(x) / 400, linewidths=0.1
            )
            axis.plot(x[diverged], y[diverged], ".", color=colour(1))
            axis.tick_params(labelleft=j == 0)
    for left, bottom, label in zip(axes[:, 0], axes[-1], labels, strict=True):
        left.set_ylabel(_name(label), fontsize=9)
        bottom.set_xlabel(_name(label), fontsize=9)
    return figure


def traces(posterior: "Posterior", parameters: list[Label] | None) -> Figure:
    labels = _chosen(posterior, parameters, 8)
    figure, axes = panels(len(labels), 1, 8, 1.05, sharex=True)
    for axis, label in zip(axes.flat, labels, strict=True):
        for number, chain in enumerate(posterior.values[..., posterior.labels.get_loc(label)]):
            axis.plot(chain, color=colour(number), linewidth=0.4, alpha=0.7)
        axis.set_title(_name(label), fontsize=9, loc="left")
    axes[-1, 0].set_xlabel("draw")
    return figure


def prior_and_posterior(posterior: "Posterior", name: str) -> Figure:
    values = posterior.draws[_chosen(posterior, [("error", name)], 1)[0]].to_numpy()
    if name not in posterior.priors:
        raise DataError(f"{name} is derived from other parameters, and has no prior of its own.")
    parameter = next(p for p in posterior.family.parameters if p.name == name)
    prior = posterior.priors[name].distribution
    grid = parameter.natural(np.sinh(np.linspace(-3.3, 3.3, 4001)))
    grid = np.union1d(grid, np.linspace(values.min(), values.max(), 200))
    with runtime.precision():
        inside = np.asarray(prior.support(grid)).ravel()
        density = np.zeros(len(grid))
        density[inside] = np.exp(prior.log_prob(grid[inside]))
    figure, ((axis,),) = panels(1, 1, 5.5, 2.8)
    entries = {"posterior": axis.hist(values, 50, density=True, color=colour(5))[2]}
    (entries["prior"],) = axis.plot(grid, density / np.trapezoid(density, grid), color=colour(1))
    margin = 2 * np.ptp(values)
    axis.set_xlim(
        parameter.low if parameter.low > -np.inf else values.min() - margin,
        parameter.high if parameter.high < np.inf else values.max() + margin,
    )
    axis.set(xlabel=literal(name), ylabel="density")
    legend_above(figure, entries)
    return figure


def replications(posterior: "Posterior", draws: int, seed: int) -> Figure:
    _, actual = predictive.observed(posterior)
    _, replicated = predictive.replicate_fitted(posterior, draws, seed)
    low, high = np.nanquantile(np.vstack([actual, replicated]), [0.002, 0.998])
    edges = np.linspace(min(low, np.nanmin(actual)), max(high, np.nanmax(actual)), 41)
    figure, ((axis,),) = panels(1, 1, 5.5, 2.8)
    entries = {}
    for title, rows, style in (
        ("replicated", replicated, {"color": colour(5), "alpha": 0.35}),
        ("observed", actual[None], {"color": "black", "linewidth": 1.8}),
    ):
        for y in rows:
            (entries[title],) = axis.plot(
                (edges[1:] + edges[:-1]) / 2, np.histogram(y, edges)[0], **style
            )
    axis.set(
        xlabel=literal(posterior.sample.responses[posterior.family.outcomes[0].name]), ylabel="rows"
    )
    legend_above(figure, entries)
    return figure
