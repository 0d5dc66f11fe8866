"""Printed summaries."""

import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from heckjax.results.export import html_table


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


@dataclass(frozen=True)
class Summary:
    """What a result prints, apart from its form."""

    title: str
    facts: Sequence[tuple[str, str]]
    table: pd.DataFrame
    columns: Mapping[str, tuple[str, str]]
    """The title and the format of each column to show."""
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    notes: Sequence[str] = ()

    def _rows(self) -> list[list[str]]:
        """The head, then the body, in which a row of one cell names an equation."""
        rows = [["", *(title for title, _ in self.columns.values())]]
        for equation, part in self.table.groupby("equation", sort=False):
            rows.append([str(equation)])
            for record in part.to_dict("records"):
                cells = (number(record[name], spec) for name, (_, spec) in self.columns.items())
                rows.append([f"  {record['term']}", *cells])
        return rows

    def text(self) -> Text:
        width = len(self.columns) + 1
        head, *body = aligned([row + [""] * (width - len(row)) for row in self._rows()])
        rule = "-" * len(head)
        table = [head, rule, *body, rule, *self.after, *wrapped(self.notes)]
        parts = [self.title], aligned(self.facts, left=2), self.before, table
        return Text("\n\n".join("\n".join(lines) for lines in parts if lines))

    def html(self) -> str:
        head, *body = self._rows()
        top = [*aligned(self.facts, left=2), *self.before]
        bottom = [*self.after, *wrapped(self.notes)]
        above, below = (escape("\n".join(lines)) for lines in (top, bottom))
        return (
            f"<b>{escape(self.title)}</b>"
            f"<pre>{above}</pre>{html_table(head, body)}<pre>{below}</pre>"
        )


class Shown(ABC):
    """A result that prints, and shows in a notebook."""

    @abstractmethod
    def _summary(self, level: float) -> Summary: ...

    def summary(self, level: float = 0.95) -> Text:
        return self._summary(level).text()

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._summary(0.95).html()


def wrapped(notes: Iterable[str]) -> list[str]:
    return [textwrap.fill(f"Note: {note}", 88, subsequent_indent="  ") for note in notes]
