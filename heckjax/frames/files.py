"""Reading data files as people save them. The formulas' variables say where the header is."""

import csv
import re
import struct
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from heckjax.checks import check_choice
from heckjax.errors import DataError, HeckjaxWarning, did_you_mean
from heckjax.frames.numbers import read_numbers

_HEADER_WITHIN = 200
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_TEXT_ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".dat", "")


def read_table(
    path: str | PathLike[str], names: Iterable[str], decimal: str | None = None
) -> pd.DataFrame:
    """The named columns of a CSV, TSV, xlsx, Parquet or Stata file.

    Letter case and stray spaces in the file's names do not matter. `decimal` is "." or ",", and
    is needed only where a text file leaves it in doubt.
    """
    path, names = Path(path), list(dict.fromkeys(names))
    ending = check_choice(
        "The file's ending", path.suffix.lower(), [*_TEXT_ENDINGS, ".xlsx", ".parquet", ".dta"]
    )
    if decimal is not None:
        check_choice("decimal", decimal, [".", ","])
    try:
        if ending == ".parquet":
            header = pq.read_schema(path).names
            wanted = [header[j] for j in _locate(header, names)]
            frame = pq.read_table(path, columns=wanted).to_pandas(ignore_metadata=True)
            unsure = False
        elif ending == ".dta":
            # Labels would turn a 0/1 column into words, and Stata allows two values one label.
            frame, unsure = pd.read_stata(path, convert_categoricals=False), False
            frame = frame.iloc[:, _locate(list(frame), names)]
        else:
            frame, unsure = _sheet(path, names) if ending == ".xlsx" else _text(path, names)
    except DataError:
        raise
    except (ValueError, KeyError, EOFError, csv.Error, struct.error, pa.ArrowException) as error:
        raise DataError(f"Cannot read {path}: {error}") from error
    return read_numbers(frame.set_axis(names, axis=1), decimal, unsure)


def _plain(name: Any) -> str:
    return " ".join(str(name).split()).casefold()


def _locate(header: Sequence[Any], names: Sequence[str]) -> list[int]:
    places, loose = [], list(map(_plain, header))
    for name, wanted in zip(names, map(_plain, names), strict=True):
        found = [j for j, cell in enumerate(header) if cell == name]
        found = found or [j for j, cell in enumerate(loose) if cell == wanted]
        if not found:
            raise DataError(
                f"The file has no column {name!r}.{did_you_mean(name, map(str, header))}"
            )
        if len(found) > 1:
            raise DataError(f"The file has {len(found)} columns named {name!r}.")
        places += found
    return places


def _matches(row: Iterable[Any], names: Sequence[str]) -> int:
    return len(set(map(_plain, row)) & set(map(_plain, names)))


def _body(cells: pd.DataFrame, header: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
    """The named columns, without empty rows or a repeat of the header."""
    places = _locate(header, names)
    body = cells.iloc[:, places].set_axis(range(len(places)), axis=1)
    first = body[0].astype("string").fillna("").str.strip()
    suspects = cells[(first == "").to_numpy()].astype("string").fillna("")
    empty = suspects.index[suspects.map(str.strip).eq("").all(axis=1)]
    repeats = body.index[(first == str(header[places[0]]).strip()).to_numpy()]
    repeats = [row for row in repeats if _matches(body.loc[row], names) == len(names)]
    return body.drop([*empty, *repeats]) if len(empty) or repeats else body


def _sheet(path: Path, names: Sequence[str]) -> tuple[pd.DataFrame, bool]:
    from python_calamine import CalamineError  # a GPU host may lack it

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, engine="calamine", keep_default_na=False
        )
    except CalamineError as error:
        raise ValueError(error) from error
    rows = [
        (title, i, _matches(row, names))
        for title, s in sheets.items()
        for i, row in enumerate(s[:_HEADER_WITHIN].to_numpy())
    ]
    if not rows:
        raise DataError(f"{path} is empty.")
    title, top, _ = max(rows, key=lambda row: row[2])
    if others := {other for other, _, count in rows if count == len(names)} - {title}:
        raise DataError(
            f"The sheets {title!r} and {others.pop()!r} both have these columns. Keep one."
        )
    cells = sheets[title].set_axis(sheets[title].index + 1)
    return _body(cells.iloc[top + 1 :], list(cells.iloc[top]), names), False


def _fields(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t"), [])


def _text(path: Path, names: Sequence[str]) -> tuple[pd.DataFrame, bool]:
    """Also returns whether the delimiter suggests decimal commas."""
    readings = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1)
    # Text in another encoding is almost never valid UTF-8, however odd the latter's letters look.
    decoded = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    text = "" if decoded is None else str(decoded).lstrip("\ufeff")
    if not text or text.isspace():
        raise DataError(f"{path} is empty, or is not text.")
    lines = list(islice(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|$)", text), _HEADER_WITHIN))
    candidates = [
        (top, delimiter, _fields(line[1], delimiter))
        for top, line in enumerate(lines)
        for delimiter in ",;\t|"
    ]
    top, delimiter, header = max(candidates, key=lambda c: _matches(c[2], names))
    _locate(header, names)
    rest = text[lines[top].end() :]
    if not rest or rest.isspace():
        raise DataError("The data have no rows.")
    wrong: list[Any] = []

    def on_a_bad_row(row: Any) -> str:
        wrong.extend([row] * bool(row.text.replace(delimiter, "").strip()))
        return "skip"

    labels = [str(j) for j in range(len(header))]
    cells = pyarrow.csv.read_csv(
        pa.py_buffer(rest.encode() + b"\n" * (rest[-1] not in "\r\n")),
        pyarrow.csv.ReadOptions(column_names=labels, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_a_bad_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
    ).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    for row in wrong:
        line = row.number + top + 1
        if row.actual_columns > 1 or not re.search(r"[^\W\d]{2}", row.text) or "\n" in row.text:
            raise DataError(
                f"Line {line} has {row.actual_columns} fields, but the header has "
                f"{len(header)}: {row.text[:60]!r}."
            )
        warnings.warn(
            f"Skipped line {line}, which is not data: {row.text[:60]!r}.",
            HeckjaxWarning,
            stacklevel=3,
        )
    return _body(cells.set_axis(cells.index + top + 2), header, names), delimiter == ";"
