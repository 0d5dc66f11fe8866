"""Taking columns from a pandas, polars or Arrow table, and giving each a plain dtype."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.errors import DataError, did_you_mean

_AMOUNT = r"\W{0,3}\d[\d\W]*"
_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "boolean", "decimal")
_BINARY_WORDS = {"1": 1, "yes": 1, "y": 1, "true": 1, "0": 0, "no": 0, "n": 0, "false": 0}


class Table(dict[str, pd.Series]):
    """Columns by name. A data frame builds one anew at each look-up, which would slow a fit."""

    def __init__(self, columns: Iterable[tuple[str, pd.Series]], index: pd.Index) -> None:
        super().__init__(columns)
        self.index = index

    @staticmethod
    def of(frame: pd.DataFrame) -> "Table":
        return Table(frame.items(), frame.index)


def _frame(data: Any) -> Any:
    if isinstance(data, Mapping):
        data = pd.DataFrame(data)
    table = data if isinstance(data, pd.DataFrame) else nw.from_native(data, pass_through=True)
    if not isinstance(table, pd.DataFrame | nw.DataFrame | nw.LazyFrame):
        raise DataError(f"data must be a pandas, polars or Arrow table, not {type(data).__name__}")
    return table.collect() if isinstance(table, nw.LazyFrame) else table


def column_names(data: Any) -> list[str]:
    return list(_frame(data).columns)


def take(data: Any, names: Iterable[str]) -> pd.DataFrame:
    """The named columns as a pandas frame, which keeps the index if `data` has one."""
    names, table = list(dict.fromkeys(names)), _frame(data)
    present = Counter(header := list(table.columns))
    for name in names:
        if name not in present:
            raise DataError(f"The data have no column {name!r}.{did_you_mean(name, present)}")
        if present[name] > 1:
            raise DataError(f"The data have {present[name]} columns named {name!r}.")
    if isinstance(table, pd.DataFrame):
        places = {name: place for place, name in enumerate(header)}
        return table.take([places[name] for name in names], axis=1)
    return table.select(names).to_pandas() if names else pd.DataFrame(index=range(len(table)))


def examples(values: Iterable[Any], most: int = 5) -> str:
    shown = [f"{v:g}" if isinstance(v, float) else repr(str(v)) for v in list(values)[: most + 1]]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def as_numbers(column: pd.Series, what: str) -> NDArray[np.float64]:
    if not _is_numeric(column):
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if len(words := column[numbers.isna() & column.notna()].unique()):
            raise DataError(f"{what} must be numeric, but holds {examples(words)}.")
        column = numbers
    return column.to_numpy(np.float64, na_value=np.nan)


def as_binary(column: pd.Series, what: str) -> NDArray[np.float64]:
    """0, 1 or NaN, from numbers, booleans or yes and no."""
    if not _is_numeric(column):
        codes, values = pd.factorize(column)
        read = [_BINARY_WORDS.get(str(v).strip().lower(), v) for v in values]
        if all(value in (0, 1) for value in read):
            return np.array([*read, np.nan], np.float64)[codes]
    else:
        numbers = as_numbers(column, what)
        if ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all():
            return numbers
        values = np.unique(numbers[~np.isnan(numbers)])
    one = f"{values[-1]:g}" if _is_numeric(column) else repr(str(values[0]))
    name = column.name if str(column.name).isidentifier() else "x"
    raise DataError(
        f"{what} must be 0/1, true/false or yes/no, but has {len(values)} values: "
        f"{examples(values)}. Recode it, or compare it in the formula, as in I({name} == {one})."
    )


def _is_numeric(column: pd.Series) -> bool:
    if column.dtype.kind in "mMc":
        kind = "complex numbers" if column.dtype.kind == "c" else "dates or times"
        raise DataError(f"Column {column.name!r} holds {kind}. Convert it to real numbers first.")
    return column.dtype.kind in "biuf"


def holds_numbers(whole: pd.Series, rows: NDArray[np.intp], free_text: bool) -> bool:
    """Whether a column is a number rather than a factor, on the rows where it is used.

    With `free_text`, the formula has asked for a factor or a comparison, and text stays text.
    """
    if _is_numeric(whole):
        return True
    if isinstance(whole.dtype, pd.CategoricalDtype):
        return False
    used = whole.iloc[rows].dropna()
    if pd.api.types.infer_dtype(used) in _NUMBER_TYPES:
        return True
    if free_text:
        return False
    counts = used.value_counts()
    words = counts[pd.to_numeric(counts.index.astype(object), errors="coerce").isna()]
    # Amounts such as $1,200 or 15% are numbers too, though they cannot be read as they stand.
    # A few bands such as 20-29 are a factor, though.
    amounts = words.index.astype(str).str.fullmatch(_AMOUNT) & (len(counts) > 20)
    if len(words) and 2 * words[~amounts].sum() < len(used):
        raise DataError(
            f"Column {whole.name!r} is mostly numbers, but also holds {examples(words.index)}. "
            f"Correct those values or make them missing; for a factor, write C({whole.name})."
        )
    return not len(words)


def plain(column: pd.Series, numeric: bool, rows: NDArray[np.intp] | slice = slice(None)) -> Any:
    """Floats, which neither overflow nor wrap when squared, or else a factor's values."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy()[rows]
        return values if values.dtype == bool else values.astype(np.float64, copy=False)
    column = column.iloc[rows]
    if numeric:
        return as_numbers(column, f"Column {column.name!r}")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories().array
    return column.to_numpy(object)
