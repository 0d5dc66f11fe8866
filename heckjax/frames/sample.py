"""The estimation sample: which rows are used, and the arrays that the engine takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.frames import formula
from heckjax.frames.columns import Table, as_binary, as_numbers, examples, take
from heckjax.frames.evaluation import Rows, check_finite, response
from heckjax.frames.formula import Expression
from heckjax.frames.packing import pack
from heckjax.frames.regressors import Regressors, learn
from heckjax.frames.survey import Survey, SurveyColumns
from heckjax.models import Family
from heckjax.models.likelihood import Data
from heckjax.numerics.trees import padded


@dataclass(frozen=True)
class Sample:
    frame: pd.DataFrame
    """The variables used, on all the rows given."""
    rows: Rows
    """The positions of the estimation rows in `frame`."""
    responses: Mapping[str, str]
    regressors: Mapping[str, Regressors]
    data: Data
    """NumPy arrays, padded to one of a few shapes so that a new model seldom recompiles."""
    survey: Survey
    dropped: Mapping[str, int]
    """Rows left out, by reason."""

    @property
    def d(self) -> NDArray[np.bool_]:
        return np.asarray(self.data.d)[: len(self.rows)]

    @property
    def y(self) -> NDArray[np.float64]:
        return np.asarray(self.data.y)[: len(self.rows)]

    @property
    def nobs(self) -> int:
        return int(self.survey.frequency.sum())

    @property
    def n_selected(self) -> int:
        return int(self.survey.frequency[self.d].sum())

    def design(self, equation: str) -> NDArray[np.float64]:
        """An equation's regressors. On rows that do not use the equation they are arbitrary."""
        if equation not in self.regressors:
            return np.ones((len(self.rows), 1))
        pick = np.asarray(self.data.picks[equation])
        return np.asarray(self.data.columns).T[pick[pick >= 0], : len(self.rows)].T

    def designs(self, equations: Iterable[str]) -> dict[str, NDArray[np.float64]]:
        return {name: self.design(name) for name in equations}

    def unpadded(self, height: int | None = None) -> "Sample":
        """With no spare columns, and no spare rows beyond `height`."""
        data, rows = self.data, slice(height or len(self.rows))
        real = {name: pick[pick >= 0] for name, pick in data.picks.items()}
        used = np.unique(np.concatenate(list(real.values())))
        picks: Any = {name: np.searchsorted(used, pick) for name, pick in real.items()}
        by_row = data.d[rows], data.y[rows], data.row_weights[rows]
        return replace(self, data=Data(data.columns[rows, used], picks, *by_row))

    def without(self, equation: str, terms: list[str]) -> "Sample":
        old, pick = self.regressors[equation], np.asarray(self.data.picks[equation])
        kept = pick[: len(old.terms)][~np.isin(old.terms, terms)]
        picks = {**self.data.picks, equation: padded(kept, len(pick), -1)}
        regressors = {**self.regressors, equation: old.without(terms)}
        return replace(self, regressors=regressors, data=self.data._replace(picks=picks))


def formulas_for(
    family: Family, selection: str, outcome: str | Sequence[str], varying: Mapping[str, str] | None
) -> dict[str, str]:
    names = [equation.name for equation in family.outcomes]
    outcomes: list[Any] = (
        list(outcome) if isinstance(outcome, list | tuple) else [outcome] * len(names)
    )
    if names and len(outcomes) != len(names):
        raise ValueError(
            f"the {family.name} model takes {len(names)} outcome formulas, not {len(outcomes)}"
        )
    return {"selection": selection, **dict(zip(names, outcomes, strict=False)), **(varying or {})}


def prepare(
    family: Family,
    formulas: Mapping[str, str],
    data: Any,
    survey: SurveyColumns,
    extra: Sequence[Expression] = (),
) -> Sample:
    """Build each equation on its own rows, so that unseen outcomes cost no one their place.

    `extra` are further expressions whose variables every row must have.
    """
    left, right = _sides(family, formulas)
    selection, outcomes = left["selection"], [outcome.name for outcome in family.outcomes]
    variables = [v for side in (*left.values(), *right.values(), *extra) for v in side.variables]
    frame = take(data, variables + survey.names)
    if not len(frame):
        raise DataError("The data have no rows.")

    table = Table.of(frame)
    kept = _KeptRows(table)
    for present, reason in survey.requirements(frame):
        kept.require(present, reason)
    kept.require_variables(selection)
    d = np.zeros(len(frame), bool)
    chosen = response(selection, table, np.flatnonzero(kept.mask))
    d[kept.mask] = as_binary(chosen, f"The selection variable {selection.text!r}") == 1
    if any(selection.text in side.variables for side in right.values()):
        # As a regressor it is 0 or 1, however it was spelt, so that it can be set to either.
        frame = frame.assign(**{selection.text: np.where(kept.mask, d, np.nan)})
        table[selection.text] = frame[selection.text]
    for name, side in right.items():
        for each in (left[name], side) if name in outcomes else (side,):
            kept.require_variables(each, family.rows_used(name, d))
    for side in extra:
        kept.require_variables(side)
    rows = np.flatnonzero(kept.mask)
    d = d[rows]
    _check_selection(d, selection.text, kept.dropped, "selection" in family.equations)

    masks = {name: family.rows_used(name, d) for name in right if name in family.equations}
    y = np.zeros(len(rows))
    for name in outcomes:
        y[masks[name]] = _outcome(family, left[name], table, rows[masks[name]])
    regressors, columns = {}, {}
    for name, mask in masks.items():
        regressors[name], columns[name] = learn(right[name], table, rows[mask])
        if mask.sum() <= len(columns[name]):
            raise DataError(_too_few_rows(name, regressors[name], mask.sum()))
    design = survey.read(frame, rows, d)
    packed = pack(regressors, columns, masks, d, y, design.weights)
    responses = {name: side.text for name, side in left.items()}
    return Sample(frame, rows, responses, regressors, packed, design, kept.dropped)


def _sides(
    family: Family, formulas: Mapping[str, str]
) -> tuple[dict[str, Expression], dict[str, Expression]]:
    sides = {name: formula.parse(text, name) for name, text in formulas.items()}
    left = {name: side for name, (side, _) in sides.items() if side is not None}
    right = {name: side for name, (_, side) in sides.items()}
    with_left = ["selection", *(outcome.name for outcome in family.outcomes)]
    for name in left.keys() - with_left:
        raise DataError(f"The formula for {name} takes no left side; write it as in '~ x'.")
    for name in with_left:
        if name not in left:
            raise DataError(f"The {name} formula needs a left side, as in 'y ~ {formulas[name]}'.")
    if family.selection_is_regressor and left["selection"].text not in right["outcome"].variables:
        raise DataError(
            f"The treatment {left['selection'].text!r} must be a column, and a regressor in the "
            "outcome formula."
        )
    return left, right


class _KeptRows:
    """The rows still in the sample, and why the others left it."""

    def __init__(self, table: Table) -> None:
        self.table, self.mask = table, np.ones(len(table.index), bool)
        self.dropped: dict[str, int] = {}

    def require(self, present: NDArray[np.bool_], reason: str) -> None:
        if count := np.count_nonzero(self.mask & ~present):
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)
            self.mask &= present

    def require_variables(self, side: Expression, needed: Any = np.True_) -> None:
        where = "" if needed.all() else " where the outcome is seen"
        for name in side.required:
            self.require(~(needed & self.table[name].array.isna()), f"missing {name}{where}")


def _too_few_rows(equation: str, regressors: Regressors, rows: int) -> str:
    count = len(regressors.terms)
    message = f"The {equation} equation has {count} coefficients and only {rows} rows."
    for name, levels in regressors.levels.items():
        if len(levels) > max(count / 2, 10):
            return f"{message} The factor {name!r} has {len(levels)} levels. Is it an ID?"
    return message


def _check_selection(
    d: NDArray[np.bool_], name: str, dropped: Mapping[str, int], both: bool
) -> None:
    after = f" after dropping {describe_dropped(dropped)}" if dropped else ""
    if not len(d):
        raise DataError(f"No rows are left{after}.")
    if not d.any():
        hint = f" If 0 means selected, write I({name} == 0)." if dropped else ""
        raise DataError(f"No row is selected: {name!r} is 0 on all {len(d):,} rows{after}.{hint}")
    if d.all() and both:
        raise DataError(
            f"All rows are selected: {name!r} is 1 on all {len(d):,} rows{after}. "
            "A selection model needs unselected rows too."
        )


def describe_dropped(dropped: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _outcome(family: Family, side: Expression, table: Table, rows: Rows) -> NDArray[np.float64]:
    what = f"The outcome {side.text!r}"
    values = response(side, table, rows)
    is_binary = values.dtype.kind not in "biuf" and not family.admits(np.array(2.0))
    y = (as_binary if is_binary else as_numbers)(values, what)
    check_finite(y, what, table.index, rows)
    if len(wrong := np.unique(y[~family.admits(y)])):
        raise DataError(
            f"{what} must be {family.outcome_rule} for the {family.name} model, not "
            f"{examples(wrong)}."
        )
    if absent := [value for value in family.required_outcomes if not (y == value).any()]:
        raise DataError(
            f"{what} is never {absent[0]}. Number the categories that occur from 1, without gaps."
        )
    if y.min() == y.max():
        raise DataError(f"{what} is constant: it is {y[0]:g} on every row where it is seen.")
    return y
