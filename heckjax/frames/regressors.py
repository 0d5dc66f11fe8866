"""An equation's regressors: learned from the estimation rows, and evaluated on any others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.frames.columns import examples, plain
from heckjax.frames.formula import (
    MOST_COLUMNS,
    Expression,
    check_finite,
    complete,
    evaluate,
    kinds,
    subset_of,
    uses_in,
)


@dataclass(frozen=True)
class Regressors:
    """An equation's right side, as learned from the estimation rows: levels, knots and centres."""

    expression: Expression
    spec: Any
    numeric: Mapping[str, bool]
    terms: tuple[str, ...]
    probe: tuple[pd.DataFrame, NDArray[np.float64]] = field(repr=False)
    """One estimation row, and the values of all the formula's terms there."""
    factor_levels: Mapping[str, list[Any]]

    @cached_property
    def sources(self) -> dict[str, set[str]]:
        """The variables behind each column that was not dropped."""
        return {
            column: {use.name for factor in row.term.factors for use in uses_in(factor)}
            for row in self.spec.structure
            for column in row.columns
            if column in self.terms
        }

    @property
    def variables(self) -> set[str]:
        return set().union(*self.sources.values())

    def levels(self, variable: str) -> list[Any]:
        """The values of a variable that acts as a factor, the baseline first. Otherwise none."""
        return self.factor_levels.get(variable, [])

    def derivatives(
        self, variable: str, frame: pd.DataFrame, setting: Mapping[str, float]
    ) -> dict[int, Any]:
        """Of each column that involves a variable.

        None is the derivative of the variable itself.
        """
        involved = [j for j, term in enumerate(self.terms) if variable in self.sources[term]]
        found: dict[int, Any] = {j: None for j in involved if self.terms[j] == variable}
        if others := [j for j in involved if j not in found]:
            x = plain(frame[variable], True)
            # Relative steps keep logs defined, and a cap keeps them short for years and the like.
            spread = max(np.std(x), 1e-2 * np.abs(x).max()) or 1.0
            step = 1e-5 * np.where(
                x == 0,
                spread,
                np.minimum(np.maximum(np.abs(x), spread * (x.min() <= 0)), 10 * spread),
            )
            part = replace(self, terms=tuple(self.terms[j] for j in others))
            up, down = (
                part.matrix(frame.assign(**{variable: x + s, **setting}), strict=False)
                for s in (step, -step)
            )
            found |= zip(others, (up - down).T / ((x + step) - (x - step)), strict=True)
        return found

    def without(self, terms: list[str]) -> "Regressors":
        return replace(self, terms=tuple(term for term in self.terms if term not in terms))

    def matrix(self, frame: pd.DataFrame, strict: bool = True) -> NDArray[np.float64]:
        """The design on any rows, with NaN where it is not defined.

        An unseen category is an error if `strict`, and otherwise NaN too.
        """
        if not strict:
            coerced = [
                n
                for n, numeric in self.numeric.items()
                if numeric and frame[n].dtype.kind not in "biuf"
            ]
            frame = frame.assign(**{n: pd.to_numeric(frame[n], errors="coerce") for n in coerced})
        rows = np.flatnonzero(complete(self.expression, frame))
        # The probe goes first: it shows whether a term depends on the other rows.
        subset = pd.concat([self.probe[0], subset_of(frame, rows, self.numeric)], ignore_index=True)
        columns, factors = evaluate(self.spec, subset)
        found = dict(zip(self.spec.column_names, columns, strict=True))
        for (term, values), expected in zip(found.items(), self.probe[1], strict=True):
            if not np.isclose(values[0], expected, rtol=1e-9, atol=1e-12):
                raise DataError(
                    f"The term {term} depends on which rows are present, so it cannot be "
                    "evaluated on others. Use center() or scale(), or add it as a column."
                )
        design = np.full((len(frame), len(self.terms)), np.nan, order="F")
        for j, term in enumerate(self.terms):
            design[rows if len(rows) < len(frame) else ..., j] = found[term][1:]
        for name, (_, state) in self.spec.encoder_state.items():
            if "categories" in state:
                values = pd.Series(factors[name].__wrapped__).iloc[1:]
                unseen = ~values.isin(state["categories"]).to_numpy()
                if strict and unseen.any():
                    raise DataError(
                        f"{name} has categories that the fit has not seen: "
                        f"{examples(values[unseen].unique())}. "
                        f"It knows {examples(state['categories'])}."
                    )
                design[rows[unseen]] = np.nan
        design[np.isinf(design)] = np.nan
        return design


def learn(
    expression: Expression, frame: pd.DataFrame, rows: NDArray[np.intp]
) -> tuple[Regressors, list[NDArray[Any]]]:
    """The regressors as defined by some complete rows, and their columns on those rows."""
    numeric = kinds(expression, frame, rows)
    subset = subset_of(frame, rows, numeric)
    matrix, factors = evaluate(expression.formula, subset)
    spec, columns = matrix.model_spec, list(matrix)
    if not 0 < len(columns) <= MOST_COLUMNS:
        raise DataError(
            f"'{expression.text}' gives {len(columns):,} columns, not 1 to {MOST_COLUMNS:,}."
        )
    for name, (_, state) in spec.encoder_state.items():
        if (
            "categories" in state
            and not pd.Series(factors[name].__wrapped__).isin(state["categories"]).all()
        ):
            raise DataError(f"{name} is missing, or outside its stated levels, on some rows.")
    for term, values in zip(spec.column_names, columns, strict=True):
        check_finite(values, f"The term {term}", frame.index, rows)
    probe = subset.iloc[:1].copy(), np.array([values[0] for values in columns], np.float64)
    levels = {
        name: _levels(subset[name])
        for name in numeric
        if name in expression.factors or subset[name].dtype != np.float64
    }
    return Regressors(expression, spec, numeric, tuple(spec.column_names), probe, levels), columns


def _levels(column: pd.Series) -> list[Any]:
    values = column.astype("category").cat.categories.tolist()
    return [
        int(value) if isinstance(value, float) and value.is_integer() else value for value in values
    ]
