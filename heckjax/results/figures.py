"""What all plots share. Figures are made without pyplot, so they touch no global state."""

from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def literal(text: object) -> str:
    """Users' text, which Matplotlib would otherwise read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def panels(
    rows: int, columns: int, width: float, height: float, **options: Any
) -> tuple[Figure, Any]:
    """A figure and its 2-d array of axes, each `width` by `height` inches."""
    figure = Figure((columns * width + 0.8, rows * height + 0.7), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize=9)
    return figure, axes


def legend_above(figure: Figure, entries: dict[str, Any]) -> None:
    figure.legend(
        list(entries.values()), list(map(literal, entries)), loc="outside upper center",
        ncols=min(len(entries), 5), frameon=False,
    )  # fmt: skip
