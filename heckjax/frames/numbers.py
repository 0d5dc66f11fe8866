"""From a file's text cells to numbers, without guessing."""

from typing import Any

import numpy as np
import pandas as pd

from heckjax.errors import DataError

_MISSING = r"(?i)|\.[a-z]?|n/?a|nan|null|#n/a|#null!|<na>"
_GAPS = " \u00a0\u202f'\u2019"


def _pattern(decimal: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+)"
    return rf"[+-]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?|[iI]nf)"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def read_numbers(frame: pd.DataFrame, decimal: str | None, comma_is_likely: bool) -> pd.DataFrame:
    """Turn columns of text into numbers where they are.

    A stray word stays, to be reported by name.
    """
    texts, typed = {}, {}
    for name, column in frame.items():
        if column.dtype == object:  # a spreadsheet's cells, in which numbers are already numbers
            is_number = column.map(lambda cell: isinstance(cell, int | float))
            typed[name], column = column[is_number].astype(float), column.mask(is_number)
        elif not isinstance(column.dtype, pd.StringDtype):
            continue
        text = column.astype("string[pyarrow]").str.strip()
        texts[name] = text.mask(text.str.fullmatch(_MISSING).fillna(True)).str.replace(
            "\u2212", "-"
        )

    def fits(text: pd.Series, mark: str) -> Any:
        return text.str.fullmatch(_NUMBER[mark]).fillna(False).to_numpy(bool)

    # Most files have no comma in any cell, and need no second reading.
    two_ways = not decimal and (
        comma_is_likely or any(t.str.contains(",", regex=False).any() for t in texts.values())
    )
    readings = {
        name: {mark: fits(t, mark) for mark in (".," if two_ways else decimal or ".")}
        for name, t in texts.items()
    }
    shown = {
        name: {m for m, o in (".,", ",.") if (r[m] & ~r[o]).any()}
        for name, r in readings.items()
        if two_ways
    }
    frame = frame.copy()
    for name, text in texts.items():
        marks = (shown[name] or set().union(*shown.values())) if two_ways else {decimal or "."}
        if len(shown.get(name, ())) == 2:
            point, comma = (
                text[readings[name][m] & ~readings[name][o]].iloc[0] for m, o in (".,", ",.")
            )
            raise DataError(
                f"Column {name!r} mixes decimal points and commas: {point!r} and {comma!r}."
            )
        mark = marks.pop() if len(marks) == 1 else ""
        numeric = readings[name][mark or "."]
        if not mark and len(
            unsure := text[numeric & text.str.contains("[.,]").fillna(False).to_numpy(bool)]
        ):
            raise DataError(
                f"Column {name!r} has {unsure.iloc[0]!r}, whose mark may be a decimal or "
                "a thousands "
                "separator. Say which is the decimal with --decimal."
            )
        frame[name] = _converted(name, text, numeric, mark or ".", typed.get(name))
    return frame


def _converted(
    name: Any, text: pd.Series, numeric: Any, mark: str, typed: pd.Series | None
) -> pd.Series:
    digits = text[numeric]
    if digits.str.fullmatch(r"\d{16,}").any():  # identifiers, which floats would merge
        return text
    digits = digits.str.replace(f"[{',' if mark == '.' else '.'}{_GAPS}+]", "", regex=True)
    numbers = pd.Series(np.nan, text.index)
    numbers[numeric] = (
        (digits.str.replace(",", ".") if mark == "," else digits)
        .astype("float64[pyarrow]")
        .to_numpy(float)
    )
    if typed is not None:
        numbers[typed.index] = typed
    words = text[~numeric].dropna()
    if not len(words):
        return numbers
    spellings = words.drop_duplicates().groupby(words.str.casefold()).agg(list)
    for folded, forms in spellings[spellings.map(len) > 1].items():
        if folded not in ("yes", "no", "true", "false"):
            raise DataError(
                f"Column {name!r} has both {forms[0]!r} and {forms[1]!r}. Spell a category one way."
            )
        words = words.str.casefold()
    as_text = numbers.dropna().map("{:.17g}".format)
    return pd.concat([words.astype(object), as_text.astype(object)]).reindex(text.index)
