"""Plain-text tables."""

import math
import textwrap
from collections.abc import Iterable, Sequence

import pandas as pd


class Text(str):
    """A string that shows as itself at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def number(value: float, spec: str = "#.5g") -> str:
    return "" if math.isnan(value) else format(value, spec).rstrip(".")


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Lines with the first `left` columns flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if j < left else cell.rjust(width)
            for j, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def parameter_table(tidy: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> list[str]:
    """A tidy frame under a heading for each equation. `columns` gives each title and format."""
    rows = [["", *(title for title, _ in columns.values())]]
    for equation, part in tidy.groupby("equation", sort=False):
        rows.append([str(equation), *[""] * len(columns)])
        for record in part.to_dict("records"):
            cells = (number(record[name], spec) for name, (_, spec) in columns.items())
            rows.append([f"  {record['term']}", *cells])
    head, *body = aligned(rows)
    return [head, "-" * len(head), *body, "-" * len(head)]


def wrapped(notes: Iterable[str]) -> list[str]:
    return [textwrap.fill(f"Note: {note}", 88, subsequent_indent="  ") for note in notes]
