"""An equation's regressors: learned from the estimation rows, and evaluated on any others."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.checks import MOST_COLUMNS
from heckjax.errors import DataError
from heckjax.frames.columns import Table, examples, plain
from heckjax.frames.evaluation import (
    Rows,
    check_finite,
    complete,
    evaluate,
    kinds,
    subset_of,
)
from heckjax.frames.formula import Expression, uses_in


@dataclass(frozen=True)
class Regressors:
    """An equation's right side, as learned from the estimation rows: levels, knots and centres."""

    expression: Expression
    spec: Any
    numeric: Mapping[str, bool]
    terms: tuple[str, ...]
    probe: tuple[Mapping[str, Any], Mapping[str, float]] = field(repr=False)
    """One estimation row, and the values of all the formula's terms there."""
    levels: Mapping[str, list[Any]]
    """The values of each variable that acts as a factor, the baseline first."""

    @cached_property
    def sources(self) -> dict[str, set[str]]:
        """The variables behind each column that was not dropped."""
        found, kept = dict[str, set[str]](), set(self.terms)
        for row in self.spec.structure:
            names = {use.name for factor in row.term.factors for use in uses_in(factor)}
            found |= dict.fromkeys(filter(kept.__contains__, row.columns), names)
        return found

    @property
    def variables(self) -> set[str]:
        return set().union(*self.sources.values())

    def involving(self, variable: str) -> list[int]:
        return [j for j, term in enumerate(self.terms) if variable in self.sources[term]]

    def only(self, columns: list[int]) -> "Regressors":
        """Some columns, which can be evaluated without the other terms."""
        terms = tuple(self.terms[j] for j in columns)
        needed = [row.term for row in self.spec.structure if set(row.columns) & set(terms)]
        return replace(self, terms=terms, spec=self.spec.subset(needed))

    def without(self, terms: list[str]) -> "Regressors":
        return replace(self, terms=tuple(term for term in self.terms if term not in terms))

    def at_levels(self, variable: str, levels: list[Any], frame: pd.DataFrame) -> Iterator[Any]:
        """The columns that involve a factor, with it set to each level in turn.

        Where they involve nothing else, one row stands for all.
        """
        if not (involved := self.involving(variable)):
            return iter(np.empty((len(levels), 1, 0)))
        part = self.only(involved)
        if part.variables == {variable}:
            table = part.matrix(frame.iloc[[0] * len(levels)].assign(**{variable: levels}))
            return iter(table[:, None])
        return (part.matrix(frame.assign(**{variable: level})) for level in levels)

    def derivatives(self, variable: str, frame: pd.DataFrame) -> dict[int, Any]:
        """Of each column that involves a variable. None stands for one on every row."""
        involved = self.involving(variable)
        found: dict[int, Any] = {j: None for j in involved if self.terms[j] == variable}
        if others := [j for j in involved if j not in found]:
            x = plain(frame[variable], numeric=True)
            step = _step_for(x)
            up, down = (
                self.only(others).matrix(frame.assign(**{variable: moved}), strict=False)
                for moved in (x + step, x - step)
            )
            found |= zip(others, (up - down).T / ((x + step) - (x - step)), strict=True)
        return found

    def matrix(self, frame: pd.DataFrame, strict: bool = True) -> NDArray[np.float64]:
        """The design on any rows, with NaN where it is not defined.

        An unseen category is an error if `strict`, and otherwise NaN too.
        """
        table = Table(((name, frame[name]) for name in self.numeric), frame.index)
        for name, is_number in self.numeric.items():
            if is_number and not strict and table[name].dtype.kind not in "biuf":
                table[name] = pd.to_numeric(table[name], errors="coerce")
        rows = np.flatnonzero(complete(self.expression, table))
        columns, factors = self._evaluate(subset_of(table, rows, self.numeric))
        design = np.full((len(frame), len(self.terms)), np.nan, order="F")
        for j, term in enumerate(self.terms):
            design[rows if len(rows) < len(frame) else ..., j] = columns[term]
        for name, categories in _categories(self.spec, factors).items():
            values = pd.Series(factors[name]).iloc[1:]
            unseen = ~values.isin(categories).to_numpy()
            if strict and unseen.any():
                raise DataError(
                    f"{name} has categories that the fit has not seen: "
                    f"{examples(values[unseen].unique())}. It knows {examples(categories)}."
                )
            design[rows[unseen]] = np.nan
        design[np.isinf(design)] = np.nan
        return design

    def _evaluate(self, subset: Table) -> tuple[dict[str, Any], dict[str, Any]]:
        # The probe goes first: it shows whether a term depends on the other rows.
        first_row, expected = self.probe
        stacked = (
            (name, pd.concat([pd.Series(first_row[name]), column], ignore_index=True))
            for name, column in subset.items()
        )
        matrix, factors = evaluate(self.spec, Table(stacked, pd.RangeIndex(len(subset.index) + 1)))
        columns = dict(zip(self.spec.column_names, matrix, strict=True))
        for term, values in columns.items():
            if not math.isclose(values[0], expected[term], rel_tol=1e-9, abs_tol=1e-12):
                raise DataError(
                    f"The term {term} depends on which rows are present, so it cannot be "
                    "evaluated on others. Use center() or scale(), or add it as a column."
                )
        return {term: values[1:] for term, values in columns.items()}, factors


def _step_for(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Relative steps keep logs defined, and a cap keeps them short for years and the like."""
    spread = max(np.std(x), 1e-2 * np.abs(x).max()) or 1.0
    size = np.clip(np.abs(x), spread * (x.min() <= 0), 10 * spread)
    return 1e-5 * np.where(x == 0, spread, size)


def _categories(spec: Any, factors: Mapping[str, Any]) -> dict[str, Any]:
    states = ((name, state) for name, (_, state) in spec.encoder_state.items() if name in factors)
    return {name: state["categories"] for name, state in states if "categories" in state}


def learn(expression: Expression, table: Table, rows: Rows) -> tuple[Regressors, list[Any]]:
    """The regressors as defined by some complete rows, and their columns on those rows."""
    numeric = kinds(expression, table, rows)
    subset = subset_of(table, rows, numeric)
    matrix, factors = evaluate(expression.formula, subset)
    spec, columns = matrix.model_spec, list(matrix)
    if not 0 < len(columns) <= MOST_COLUMNS:
        raise DataError(
            f"'{expression.text}' gives {len(columns):,} columns, not 1 to {MOST_COLUMNS:,}."
        )
    for name, categories in _categories(spec, factors).items():
        if not pd.Series(factors[name]).isin(categories).all():
            raise DataError(f"{name} is missing, or outside its stated levels, on some rows.")
    named = dict(zip(spec.column_names, columns, strict=True))
    for term, values in named.items():
        if values.shape != rows.shape:
            raise DataError(f"The term {term} must give one value for each row.")
        check_finite(values, f"The term {term}", table.index, rows)
    first_row = {name: column.array[:1].copy() for name, column in subset.items()}
    probe = first_row, {term: float(values[0]) for term, values in named.items()}
    levels = {
        name: _levels(column)
        for name, column in subset.items()
        if name in expression.factors or column.dtype != np.float64
    }
    return Regressors(expression, spec, numeric, tuple(spec.column_names), probe, levels), columns


def _levels(column: pd.Series) -> list[Any]:
    values = column.astype("category").cat.categories.tolist()
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
