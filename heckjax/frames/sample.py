"""The estimation sample: which rows are used, and the arrays that the engine takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.frames import formula
from heckjax.frames.columns import as_binary, as_numbers, examples, take
from heckjax.frames.formula import Expression
from heckjax.frames.regressors import Regressors, learn
from heckjax.frames.survey import Survey, SurveyColumns
from heckjax.models import Family, Treatment
from heckjax.models.likelihood import Data

Rows = NDArray[np.intp]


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

    def unpadded(self) -> "Sample":
        real = {
            name: np.asarray(pick)[np.asarray(pick) >= 0] for name, pick in self.data.picks.items()
        }
        used, n = np.unique(np.concatenate(list(real.values()))), len(self.rows)
        picks = {name: np.searchsorted(used, pick) for name, pick in real.items()}
        data: Any = (
            np.asarray(self.data.columns)[:n, used],
            picks,
            self.d,
            self.y,
            self.survey.weights,
        )
        return replace(self, data=Data(*data))

    def without(self, equation: str, terms: list[str]) -> "Sample":
        old, pick = self.regressors[equation], np.asarray(self.data.picks[equation])
        kept = pick[: len(old.terms)][~np.isin(old.terms, terms)]
        picks = {**self.data.picks, equation: _padded(kept, len(pick), -1)}
        regressors = {**self.regressors, equation: old.without(terms)}
        return replace(self, regressors=regressors, data=self.data._replace(picks=picks))


def formulas_for(family: Family, selection: str, outcome: str | Sequence[str]) -> dict[str, str]:
    names = [equation.name for equation in family.outcomes]
    outcomes: list[Any] = (
        list(outcome) if isinstance(outcome, list | tuple) else [outcome] * len(names)
    )
    if names and len(outcomes) != len(names):
        raise ValueError(
            f"the {family.name} model takes {len(names)} outcome formulas, not {len(outcomes)}"
        )
    return {"selection": selection, **dict(zip(names, outcomes, strict=False))}


def prepare(
    family: Family,
    formulas: Mapping[str, str],
    data: Any,
    survey: SurveyColumns,
    extra: Sequence[Any] = (),
) -> Sample:
    """Build each equation on its own rows, so that unseen outcomes cost no one their place.

    `extra` are further expressions whose variables every row must have.
    """
    sides = {name: formula.parse(text, name) for name, text in formulas.items()}
    left = {name: side for name, (side, _) in sides.items() if side is not None}
    right = {name: side for name, (_, side) in sides.items()}
    outcomes = [outcome.name for outcome in family.outcomes]
    for name in set(left) - {"selection", *outcomes}:
        raise DataError(f"The formula for {name} takes no left side; write it as in '~ x'.")
    for name in ("selection", *outcomes):
        if name not in left:
            raise DataError(f"The {name} formula needs a left side, as in 'y ~ {formulas[name]}'.")
    if isinstance(getattr(family, "base", family), Treatment):
        _check_treatment(left["selection"], right["outcome"])
    variables = [v for side in (*left.values(), *right.values(), *extra) for v in side.variables]
    frame = take(data, variables + survey.names)
    if not len(frame):
        raise DataError("The data have no rows.")

    keep = np.ones(len(frame), bool)
    dropped: dict[str, int] = {}

    def require(present: NDArray[np.bool_], reason: str) -> None:
        if count := int((keep & ~present).sum()):
            dropped[reason] = dropped.get(reason, 0) + count
            keep[:] &= present

    def require_variables(side: Expression, needed: Any, role: str) -> None:
        for variable in side.required:
            require(~(needed & frame[variable].isna().to_numpy()), f"missing {variable}{role}")

    for present, reason in survey.requirements(frame):
        require(present, reason)
    require_variables(left["selection"], True, "")
    d = np.zeros(len(frame), bool)
    chosen = formula.response(left["selection"], frame, np.flatnonzero(keep))
    d[keep] = as_binary(chosen, f"The selection variable {left['selection'].text!r}") == 1
    if any(left["selection"].text in side.variables for side in right.values()):
        # As a regressor it is 0 or 1, however it was spelt, so that it can be set to either.
        frame = frame.assign(**{left["selection"].text: np.where(keep, d, np.nan)})
    uses = {name: family.rows_used(name, d) for name in right}
    for name in right:
        role = "" if uses[name].all() else " where the outcome is seen"
        if name in outcomes:
            require_variables(left[name], uses[name], role)
        require_variables(right[name], uses[name], role)
    for side in extra:
        require_variables(side, True, "")
    rows = np.flatnonzero(keep)
    _check_selection(d[rows], left["selection"].text, dropped, "selection" in family.equations)

    y = np.zeros(len(rows))
    for name in outcomes:
        y[uses[name][rows]] = _outcome(family, left[name], frame, rows[uses[name][rows]])
    regressors, columns = {}, {}
    for name in filter(family.equations.__contains__, right):
        regressors[name], columns[name] = learn(right[name], frame, rows[uses[name][rows]])
        if uses[name][rows].sum() <= len(columns[name]):
            raise DataError(
                f"The {name} equation has {len(columns[name])} coefficients and only "
                f"{uses[name][rows].sum()} rows."
            )
    design = survey.read(frame, rows, d[rows])
    masks = {name: uses[name][rows] for name in columns}
    packed = _pack(regressors, columns, masks, d[rows], y, design.weights)
    responses = {name: side.text for name, side in left.items()}
    return Sample(frame, rows, responses, regressors, packed, design, dropped)


def _check_treatment(treatment: Expression, regressors: Expression) -> None:
    if treatment.text not in regressors.variables:
        raise DataError(
            f"The treatment {treatment.text!r} must be a column, and a regressor in the "
            "outcome formula."
        )


def _check_selection(
    d: NDArray[np.bool_], name: str, dropped: Mapping[str, int], both: bool
) -> None:
    after = f" after dropping {describe_dropped(dropped)}" if dropped else ""
    if not len(d):
        raise DataError(f"No rows are left{after}.")
    if not d.any():
        raise DataError(f"No row is selected: {name!r} is 0 on all {len(d):,} rows{after}.")
    if d.all() and both:
        raise DataError(
            f"All rows are selected: {name!r} is 1 on all {len(d):,} rows{after}. "
            "A selection model needs unselected rows too."
        )


def describe_dropped(dropped: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _outcome(
    family: Family, side: Expression, frame: pd.DataFrame, rows: Rows
) -> NDArray[np.float64]:
    what = f"The outcome {side.text!r}"
    values = formula.response(side, frame, rows)
    is_binary = values.dtype.kind not in "biuf" and not family.admits(np.array(2.0))
    y = (as_binary if is_binary else as_numbers)(values, what)
    formula.check_finite(y, what, frame.index, rows)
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


def _pack(
    regressors: Mapping[str, Regressors],
    columns: Mapping[str, list[NDArray[Any]]],
    masks: Mapping[str, NDArray[np.bool_]],
    d: NDArray[np.bool_],
    y: NDArray[np.float64],
    weights: NDArray[np.float64],
) -> Data:
    distinct: list[tuple[str, NDArray[Any], NDArray[np.bool_]]] = []
    picks: dict[str, list[int]] = {name: [] for name in regressors}
    for name, mask in masks.items():
        for term, values in zip(regressors[name].terms, columns[name], strict=True):
            twins = (
                j
                for j, (other, whole, _) in enumerate(distinct)
                if other == term and len(whole) == len(d) and np.array_equal(whole[mask], values)
            )
            picks[name].append(next(twins, len(distinct)))
            if picks[name][-1] == len(distinct):
                distinct.append((term, values, mask))
    height = padded_height(len(d))
    # Small models all get one width. Large ones spend more on arithmetic than on compiling.
    small = height <= 16_384 and len(distinct) < 64
    width = max(len(distinct) | 7, 15) if small else len(distinct)
    table = np.zeros((width, height))
    for row, (_, values, mask) in zip(table, distinct, strict=False):
        row[: len(d)][mask if len(values) < len(d) else ...] = values
    pads = {name: _padded(np.array(p), width if small else len(p), -1) for name, p in picks.items()}
    return Data(table.T, pads, *(_padded(v, height, 0) for v in (d, y, weights)))  # type: ignore[arg-type]


def padded_height(rows: int) -> int:
    """A power of two for a small sample, and at most 3% more than a large one."""
    unit = 1 << (rows.bit_length() - 6) if rows > 16_384 else 1 << max((rows - 1).bit_length(), 10)
    return -(-rows // unit) * unit


def _padded(values: NDArray[Any], length: int, fill: int) -> Any:
    return np.concatenate([values, np.full(length - len(values), fill, values.dtype)])
