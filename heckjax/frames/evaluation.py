"""A formula's values on some rows. A design that would not fit is refused before it is built."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import NDArray

from heckjax.checks import MOST_COLUMNS, check_memory
from heckjax.errors import DataError
from heckjax.frames.columns import Table, holds_numbers, plain
from heckjax.frames.formula import FUNCTIONS, Expression

_BYTES_A_VALUE = 40
"""At a fit's peak, with the packed, sorted and float32 copies of the design."""

Rows = NDArray[np.intp]


def complete(expression: Expression, table: Table) -> NDArray[np.bool_]:
    """The rows on which no variable that is needed is missing."""
    found = np.ones(len(table.index), bool)
    for name in expression.required:
        found &= ~table[name].array.isna()
    return found


def kinds(expression: Expression, table: Table, rows: Rows) -> dict[str, bool]:
    """Whether each variable is a number, on these rows."""
    return {
        name: holds_numbers(table[name], rows, name in expression.free_text)
        for name in expression.variables
    }


def subset_of(table: Table, rows: Rows, numeric: Mapping[str, bool]) -> Table:
    """Some rows of the variables in `numeric`, each with a plain dtype."""
    whole = len(rows) == len(table.index) and (np.diff(rows) == 1).all()
    chosen, index = slice(None) if whole else rows, pd.RangeIndex(len(rows))
    values = ((name, plain(table[name], is_number, chosen)) for name, is_number in numeric.items())
    return Table(((name, pd.Series(v, index, name=name, copy=False)) for name, v in values), index)


@contextmanager
def _materializer(table: Table) -> Iterator["_Columns"]:
    try:
        # What these warnings say (log of zero, an unseen category) is checked by the callers.
        with warnings.catch_warnings(action="ignore"):
            yield _Columns(table, context=FUNCTIONS)
    except DataError:
        raise
    except (FormulaicError, ValueError, TypeError) as error:
        raise DataError(str(error).splitlines()[0]) from error


def evaluate(spec: Any, table: Table) -> tuple[Any, dict[str, Any]]:
    """The model matrix, and each factor's values."""
    with _materializer(table) as columns:
        matrix = columns.get_model_matrix(spec, na_action="ignore", output="numpy")
    return matrix, {name: found.values.__wrapped__ for name, found in columns.factor_cache.items()}


def response(expression: Expression, table: Table, rows: Rows) -> pd.Series:
    """The left side's values on some rows, in whatever type they have."""
    (term,) = expression.formula
    (factor,) = term.factors
    if factor.eval_method.value == "lookup":
        return table[factor.expr].iloc[rows]
    with _materializer(subset_of(table, rows, kinds(expression, table, rows))) as columns:
        spec = ModelSpec(expression.formula, na_action="ignore")
        values = columns._evaluate_factor(factor, spec, set()).values.__wrapped__
    if np.shape(values) != rows.shape:
        raise DataError(f"The left side {expression.text} must give one value for each row.")
    return pd.Series(np.asarray(values), name=expression.text)


def check_finite(values: NDArray[Any], what: str, labels: pd.Index, rows: Rows) -> None:
    if values.dtype.kind not in "biuf":
        raise DataError(f"{what} is not numeric.")
    if not np.isfinite(values).all():
        bad = np.flatnonzero(~np.isfinite(values))
        raise DataError(
            f"{what} is infinite or undefined (a log of zero?) on {len(bad):,} of the rows that "
            f"need it, first at index {labels[rows[bad[0]]]}. Correct those rows, or drop them."
        )


def _width(values: Any) -> int:
    """The columns of one factor, before a baseline is dropped."""
    inner = values.__wrapped__
    if values.__formulaic_metadata__.kind.value == "categorical":
        return int(pd.Series(inner).nunique())
    return len(inner) if isinstance(inner, Mapping) else math.prod(np.shape(inner)[1:])


def _check_size(terms: Mapping[Any, list[int]], rows: int) -> None:
    """`terms` has the width of each factor in each term."""
    if not terms:
        return
    widths = {term: math.prod(factors) for term, factors in terms.items()}
    # A factor may lose a level to its baseline, so this is the least that the terms can take.
    total = sum(math.prod(max(width - 1, 1) for width in factors) for factors in terms.values())
    widest = max(widths, key=widths.__getitem__)
    cause = f"The term {widest} has {widths[widest]:,} levels"
    advice = "Is it an ID, or a number stored as text?"
    if widths[widest] < 20:
        cause, advice = f"The formula has {len(widths):,} terms", "Use fewer terms, or rows."
    elif total > 1.1 * widths[widest]:
        cause += f", of {total:,} columns in all"
    if max(widths[widest], total) > MOST_COLUMNS:
        raise DataError(f"{cause}, and an equation may have {MOST_COLUMNS:,} columns. {advice}")
    check_memory(_BYTES_A_VALUE * rows * total, f"{cause}. On {rows:,} rows that", advice)


class _Columns(PandasMaterializer):
    """Checks the design's size before it is expanded, and leaves its columns unstacked."""

    REGISTER_NAME = "heckjax"
    REGISTER_INPUTS = ()
    INTERFACE_EXPLICIT_OVERRIDES = False

    def _init(self) -> None:
        """Leave the table as it is."""

    @property
    def nrows(self) -> int:
        return len(self.data.index)

    def _is_categorical(self, values: Any) -> bool:
        is_text = pd.api.types.is_string_dtype(getattr(values, "dtype", None))
        return is_text or super()._is_categorical(values)

    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> tuple[Any, set[Any]]:
        # formulaic would list the variables again, which takes longer than most terms do.
        state = spec.transform_state
        return stateful_eval(expr, self.layered_context, {expr: metadata}, state, spec), set()

    def _build_model_matrix(self, spec: Any, drop_rows: Any) -> Any:
        if not spec.structure:
            each = {name: _width(found.values) for name, found in self.factor_cache.items()}
            _check_size({t: [each[f.expr] for f in t.factors] for t in spec.formula}, self.nrows)
        return super()._build_model_matrix(spec, drop_rows)

    def _get_columns_for_term(self, factors: Any, spec: Any, scale: float = 1) -> Any:
        if len(factors) == 1 and scale == 1:  # formulaic would copy each column twice
            return factors[0]
        return super()._get_columns_for_term(factors, spec, scale)

    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Any:
        return [np.asarray(getattr(values, "__wrapped__", values)) for _, values in cols]
