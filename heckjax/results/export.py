"""Tables for other programs, in which users' text stays text."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}", "\n": " ",
}  # fmt: skip


def csv_text(frame: pd.DataFrame) -> str:
    """CSV in which no cell is a spreadsheet formula."""

    def quoted(value: Any) -> Any:
        return (
            f"'{value}"
            if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
            else value
        )

    return frame.map(quoted).rename(columns=quoted).to_csv(index=False, lineterminator="\n")


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def latex_row(cells: Sequence[str], left: int) -> str:
    """The first `left` cells are text. The rest are numbers, which get a real minus sign."""
    numbers = (re.sub(r"(?<![\w])-(?=\d)", "$-$", latex_text(cell)) for cell in cells[left:])
    return " & ".join([*map(latex_text, cells[:left]), *numbers]) + r" \\"


def html_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A row of one cell is a heading. The class stops notebooks from reading $ as mathematics."""

    def line(row: Sequence[str], tag: str) -> str:
        if len(row) == 1:
            return (
                f'<tr><th colspan="{len(head)}" style="text-align:left">{escape(row[0])}</th></tr>'
            )
        cells = (
            f'<{tag} style="text-align:{"right" if j else "left"}">{escape(c)}</{tag}>'
            for j, c in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    lines = [line(head, "th"), *(line(row, "td") for row in rows)]
    return "\n".join(['<table class="tex2jax_ignore mathjax_ignore">', *lines, "</table>\n"])
