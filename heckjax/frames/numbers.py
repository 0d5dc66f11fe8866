"""From a file's text cells to numbers, without guessing."""

import string
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heckjax.errors import DataError

_MISSING = ["", ".", "na", "n/a", "nan", "null", "#n/a", "#null!", "<na>"]
_MISSING += [f".{letter}" for letter in string.ascii_lowercase]  # Stata's
_GAPS = " \u00a0\u202f'\u2019"


def _pattern(decimal: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+)"
    return rf"[+-]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?|[iI]nf)"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def read_numbers(frame: pd.DataFrame, decimal: str | None, comma_is_likely: bool) -> pd.DataFrame:
    """Turn columns of text into numbers where they are. A stray word stays, to be reported."""
    texts, typed = {}, {}
    for name, column in frame.items():
        if column.dtype == object:  # a spreadsheet's cells, in which numbers are already numbers
            is_number = column.map(lambda cell: isinstance(cell, int | float))
            typed[name], column = column[is_number].astype(float), column.mask(is_number)
        elif not isinstance(column.dtype, pd.StringDtype):
            continue
        text = column.astype("string[pyarrow]").str.strip()
        texts[name] = text.mask(text.str.lower().isin(_MISSING))

    has_comma = (text.str.contains(",", regex=False).any() for text in texts.values())
    if decimal or not (comma_is_likely or any(has_comma)):
        marks = dict.fromkeys(texts, decimal or ".")
    else:
        marks = _decimal_marks(texts)
    frame = frame.copy()
    for name, text in texts.items():
        plain = _plain_numbers(text) if marks[name] == "." and name not in typed else None
        frame[name] = (
            _converted(name, text, marks[name], typed.get(name)) if plain is None else plain
        )
    return frame


def _is_number(text: pd.Series, mark: str) -> Any:
    return text.str.replace("\u2212", "-").str.fullmatch(_NUMBER[mark]).fillna(False).to_numpy(bool)


def _decimal_marks(texts: dict[Any, pd.Series]) -> dict[Any, str]:
    """Each column's own, or else the one that the file's other columns show."""
    reads = {name: {mark: _is_number(t, mark) for mark in ".,"} for name, t in texts.items()}
    shown = {}
    for name, read in reads.items():
        only = {mark: texts[name][read[mark] & ~read[other]] for mark, other in (".,", ",.")}
        shown[name] = {mark for mark, cells in only.items() if len(cells)}
        if len(shown[name]) == 2:
            point, comma = (cells.iloc[0] for cells in only.values())
            raise DataError(
                f"Column {name!r} mixes decimal points and commas: {point!r} and {comma!r}."
            )
    marks = {}
    for name, text in texts.items():
        candidates = shown[name] or set().union(*shown.values())
        numbers = text[reads[name]["."]]
        if len(candidates) != 1 and len(unsure := numbers[numbers.str.contains("[.,]")]):
            raise DataError(
                f"Column {name!r} has {unsure.iloc[0]!r}, whose mark may be a decimal or a "
                "thousands separator. Say which is the decimal with --decimal."
            )
        marks[name] = next(iter(candidates)) if len(candidates) == 1 else "."
    return marks


def _plain_numbers(text: pd.Series) -> Any:
    """Most columns need no pattern matching. None for one that does, or may hold identifiers."""
    try:
        numbers = pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return None if (np.abs(numbers) >= 1e15).any() else numbers


def _converted(name: Any, text: pd.Series, mark: str, typed: pd.Series | None) -> pd.Series:
    numeric = _is_number(text, mark)
    digits = text[numeric].str.replace("\u2212", "-")
    if digits.str.fullmatch(r"\d{16,}").any():  # identifiers, which floats would merge
        return text
    digits = digits.str.replace(f"[{',' if mark == '.' else '.'}{_GAPS}+]", "", regex=True)
    numbers = pd.Series(np.nan, text.index)
    numbers[numeric] = digits.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(float)
    if typed is not None:
        numbers[typed.index] = typed
    words = text[~numeric].dropna().str.normalize("NFC")
    if not len(words):
        return numbers
    forms = words.drop_duplicates()
    folded = forms.str.normalize("NFKC").str.lower()
    for word in folded[folded.duplicated()].unique():
        if word not in ("yes", "no", "true", "false"):
            first, second = forms[folded == word].iloc[:2]
            raise DataError(
                f"Column {name!r} has both {first!r} and {second!r}. Spell a category one way."
            )
        words = words.str.lower()
    as_text = numbers.dropna().map("{:.17g}".format)
    return pd.concat([words.astype(object), as_text.astype(object)]).reindex(text.index)
