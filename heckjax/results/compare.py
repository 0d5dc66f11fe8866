"""`compare`: several results side by side, for a paper."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from heckjax.checks import check_choice, check_count
from heckjax.errors import DataError
from heckjax.results.export import csv_text, html_table, latex_row, latex_text
from heckjax.results.layout import labelled
from heckjax.results.text import Shown, Text, aligned, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html", ".csv": "csv"}
_STARS = ((0.01, "***"), (0.05, "**"), (0.1, "*"))


@dataclass(frozen=True, repr=False)
class Comparison:
    tables: Mapping[str, pd.DataFrame]
    """Each result's tidy frame, indexed by (equation, term)."""
    statistics: Mapping[str, Mapping[str, Any]]
    digits: int
    stars: bool

    def _labels(self) -> list[tuple[str, str]]:
        labels = list(
            dict.fromkeys(label for table in self.tables.values() for label in table.index)
        )
        equations = list(dict.fromkeys(equation for equation, _ in labels))
        return sorted(
            labels, key=lambda k: ({"selection": 1, "error": 2}.get(k[0], 0), equations.index(k[0]))
        )

    def _cell(self, row: Mapping[str, float] | None) -> tuple[str, str]:
        if row is None:
            return "", ""
        # Small coefficients get more decimals, so that the error keeps two digits.
        size = row["std_error"] if row["std_error"] > 0 else abs(row["estimate"])
        digits = max(self.digits, 1 - int(np.floor(np.log10(size)))) if size > 0 else self.digits
        stars = next((s for p, s in _STARS if self.stars and row.get("p_value", 1) < p), "")
        estimate, error = (number(row[name], f".{digits}f") for name in ("estimate", "std_error"))
        return estimate + stars, f"({error})" if error else ""

    def _rows(self) -> tuple[list[list[str]], list[list[str]]]:
        """The coefficients, in which a row of one cell is a heading, and the statistics."""
        records = [table.to_dict("index") for table in self.tables.values()]
        body: list[list[str]] = []
        for equation, labels in groupby(self._labels(), key=lambda label: label[0]):
            body.append([equation])
            for label in labels:
                estimates, errors = zip(*(self._cell(r.get(label)) for r in records), strict=True)
                body.append([label[1], *estimates])
                if any(errors):
                    body.append(["", *errors])

        def shown(value: Any) -> str:
            if isinstance(value, float):
                return number(value, ".2f")
            return f"{value:,}" if isinstance(value, int) else value

        names = dict.fromkeys(name for each in self.statistics.values() for name in each)
        foot = [
            [name, *(shown(each.get(name, "")) for each in self.statistics.values())]
            for name in names
        ]
        return body, [row for row in foot if any(row[1:])]

    @property
    def _note(self) -> str:
        note = "Standard errors, or posterior standard deviations, in parentheses."
        return note + " * p < 0.1, ** p < 0.05, *** p < 0.01." * self.stars

    def _full(self, rows: list[list[str]]) -> list[list[str]]:
        return [row + [""] * (len(self.tables) + 1 - len(row)) for row in rows]

    def to_text(self) -> Text:
        body, foot = self._rows()
        body = [row if len(row) == 1 else [f"  {row[0]}", *row[1:]] for row in body]
        head, *lines = aligned(self._full([["", *self.tables], *body, *foot]))
        rule = "-" * max(map(len, [head, *lines]))
        return Text(
            "\n".join(
                [head, rule, *lines[: len(body)], rule, *lines[len(body) :], rule, self._note]
            )
        )

    def to_markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(
                r"([\\`*_|\[\]$~])", r"\\\1", html.escape(" ".join(text.split()), quote=False)
            )

        body, foot = self._rows()
        rows = [
            [f"**{escaped(r[0])}**"] if len(r) == 1 else list(map(escaped, r))
            for r in [["", *self.tables], *body, *foot]
        ]
        rows.insert(1, [":--", *["--:"] * len(self.tables)])
        return "\n".join(
            [*(f"| {' | '.join(row)} |" for row in self._full(rows)), "", escaped(self._note), ""]
        )

    def to_latex(self) -> str:
        """A tabular, which needs the booktabs package."""
        (body, foot), width = self._rows(), len(self.tables) + 1
        lines = [
            rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}",
            r"\toprule",
            latex_row(["", *self.tables], width),
        ]
        for row in body:
            heading = [
                r"\midrule",
                rf"\multicolumn{{{width}}}{{l}}{{\textit{{{latex_text(row[0])}}}}} \\",
            ]
            lines += (
                heading
                if len(row) == 1
                else [re.sub(r"(?<=\d)((?:\{\*\})+)(?= &| \\\\)", r"$^{\1}$", latex_row(row, 1))]
            )
        lines += [r"\midrule", *(latex_row(row, 1) for row in foot), r"\bottomrule"]
        note = rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {latex_text(self._note)}}} \\"
        return "\n".join([*lines, note, r"\end{tabular}", ""])

    def to_html(self) -> str:
        body, foot = self._rows()
        return (
            html_table(["", *self.tables], [*body, *foot])
            + f"<p><small>{html.escape(self._note)}</small></p>\n"
        )

    def to_frame(self) -> pd.DataFrame:
        """Unrounded: a row for each parameter, with each result's estimate and its error."""
        index = labelled(self._labels())
        columns = {
            f"{name}{end}": table[column]
            for name, table in self.tables.items()
            for end, column in (("", "estimate"), (" se", "std_error"))
        }
        return pd.DataFrame({name: column.reindex(index) for name, column in columns.items()})

    def to_csv(self) -> str:
        numbers = {
            name: {k: v for k, v in each.items() if not isinstance(v, str)}
            for name, each in self.statistics.items()
        }
        foot = pd.concat(
            {"statistics": pd.DataFrame(numbers).dropna(how="all")}, names=["equation", "term"]
        )
        return csv_text(pd.concat([self.to_frame(), foot]).reset_index(allow_duplicates=True))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the format that the ending names: .txt, .md, .tex, .html or .csv."""
        ending = check_choice("The file's ending", Path(path).suffix.lower(), list(FORMATS))
        Path(path).write_text(getattr(self, f"to_{FORMATS[ending]}")(), "utf-8")

    def plot(self, equation: str | None = None) -> "Figure":
        """One equation's coefficients with their intervals; by default the outcome's."""
        from heckjax.results import fit_plots  # Matplotlib is slow to import

        return fit_plots.coefficients(self.tables, equation)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()


def compare(*results: Any, digits: int = 3, stars: bool = True, level: float = 0.95) -> Comparison:
    """Put fits, posteriors or matchings side by side.

    Pass them in turn, as a list, or by name in a dict.
    """
    given: Any = (
        results[0] if len(results) == 1 and isinstance(results[0], Mapping | Sequence) else results
    )
    items = list(given.values() if isinstance(given, Mapping) else given)
    if not items or not all(
        isinstance(item, Shown) and hasattr(item, "statistics") for item in items
    ):
        raise DataError("compare takes the results of fit, sample or match.")
    names = (
        [str(name) for name in given]
        if isinstance(given, Mapping)
        else [item.label for item in items]
    )
    if len(set(names)) < len(names):
        names = [f"({position}) {name}" for position, name in enumerate(names, 1)]
    tables = {
        n: item.tidy(level).set_index(["equation", "term"])
        for n, item in zip(names, items, strict=True)
    }
    statistics = {name: item.statistics for name, item in zip(names, items, strict=True)}
    return Comparison(tables, statistics, check_count("digits", digits, 0, 15), stars)
