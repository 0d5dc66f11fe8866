"""Predictions and their averages, with delta-method errors: marginal and treatment effects."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from heckjax.errors import DataError, HeckjaxWarning, did_you_mean
from heckjax.frames.columns import take
from heckjax.results.covariance import meat
from heckjax.results.inference import wald_table
from heckjax.results.rowwise import (
    Floats,
    base_of,
    designs_on,
    equations_behind,
    prediction_curvature,
    prediction_slopes,
    rowwise,
)

if TYPE_CHECKING:
    from heckjax.results.fit import Fit


class Average(NamedTuple):
    value: float
    gradient: Floats
    """In theta."""


class _Rows:
    """One kind of prediction on some rows, with its derivatives in the indices."""

    def __init__(
        self, fit: "Fit", kind: str, designs: Mapping[str, Floats], second: bool = False
    ) -> None:
        if kind.startswith("exp_") and fit.vcov == "heckman":
            raise DataError(
                f"{kind} depends on sigma, so its error needs a two-step fit with vcov='robust'."
            )
        self.fit, self.designs = fit, designs
        index = {name: design @ fit.theta[base_of(name)] for name, design in designs.items()}
        found: Any = rowwise(
            prediction_curvature if second else prediction_slopes, (fit.family, kind), index
        )
        self.values, self.first, self.second = found[0], found[1], found[-1]

    def in_theta(self, parts: Mapping[str, Floats]) -> Floats:
        """Gradients given by index, as one along a last axis in theta."""
        shape = next(iter(parts.values())).shape[:-1]
        blocks = {
            name: np.zeros((*shape, len(self.fit.theta[name])))
            for name in self.fit.family.equations
        }
        for name, part in parts.items():
            blocks[base_of(name)] += part
        return np.concatenate(list(blocks.values()), axis=-1)

    def average(self, share: Floats) -> Average:
        gradient = {
            name: (share * self.first[name]) @ design for name, design in self.designs.items()
        }
        return Average(float(share @ self.values), self.in_theta(gradient))


def _errors(fit: "Fit", gradients: Floats) -> Floats:
    return np.sqrt(np.maximum(((gradients @ fit.theta_cov) * gradients).sum(-1), 0))


def _table(fit: "Fit", found: Sequence[Average], level: float, extra: Any = 0.0) -> pd.DataFrame:
    errors = np.sqrt(_errors(fit, np.array([each.gradient for each in found])) ** 2 + extra)
    return wald_table(pd.Series([each.value for each in found]), errors, level)


def prediction_table(fit: "Fit", kind: str, data: Any, level: float) -> pd.DataFrame:
    labels, designs = designs_on(fit.sample, equations_behind(fit.family, kind), data)
    rows = _Rows(fit, kind, designs)
    gradients = rows.in_theta(
        {name: rows.first[name][:, None] * design for name, design in designs.items()}
    )
    bounds = (
        (0, 1) if kind.endswith("probability") else (0, np.inf) if kind.startswith("exp_") else ()
    )
    table = wald_table(pd.Series(rows.values, labels), _errors(fit, gradients), level, *bounds)
    return table.drop(columns=["statistic", "p_value"])


def _population(fit: "Fit", equations: Sequence[str], data: Any) -> tuple[pd.DataFrame, Floats]:
    if data is None:
        frame, rows = fit.sample.frame, fit.sample.rows
        return frame if len(rows) == len(frame) else frame.iloc[rows], fit.sample.survey.weights
    regressors = [r for name, r in fit.sample.regressors.items() if name in map(base_of, equations)]
    frame = take(data, (name for each in regressors for name in each.expression.variables))
    return frame, np.ones(len(frame))


def _defined(
    fit: "Fit", equations: Sequence[str], frame: pd.DataFrame, strict: bool
) -> tuple[Any, dict[str, Floats]]:
    """The rows on which every equation is defined, and the designs there."""
    designs = designs_on(fit.sample, equations, frame, strict)[1]
    known = ~np.any(
        [np.isnan(design @ np.ones(design.shape[1])) for design in designs.values()], axis=0
    )
    if not known.any():
        raise DataError("No row has all the regressors that this prediction needs.")
    return (
        (slice(None), designs)
        if known.all()
        else (known, {name: x[known] for name, x in designs.items()})
    )


def marginal_effects(
    fit: "Fit",
    kind: str,
    variables: Sequence[str] | None,
    at: Mapping[str, Any] | str | None,
    data: Any,
    level: float,
) -> pd.DataFrame:
    equations = equations_behind(fit.family, kind)
    regressors = {
        name: fit.sample.regressors[base_of(name)]
        for name in equations
        if base_of(name) in fit.sample.regressors
    }
    frame, weights = _population(fit, equations, data)
    known = [v for v in frame if any(v in each.variables for each in regressors.values())]
    if any(name != base_of(name) for name in equations):
        known = [v for v in known if v != fit.sample.responses["selection"]]
    variables = [variables] if isinstance(variables, str) else variables
    if not (at is None or at == "means" or isinstance(at, Mapping)):
        raise DataError(f"at must be 'means', or a dict of variables' values; got {at!r}.")
    for name in [*(variables or ()), *(at if isinstance(at, Mapping) else ())]:
        if name not in known:
            raise DataError(
                f"{kind} does not depend on a variable {name!r}.{did_you_mean(name, known)}"
            )
    if not known:
        raise DataError(f"{kind} depends on no variable.")

    rows, designs = _defined(fit, equations, frame, data is not None)
    frame, share = frame.iloc[rows], weights[rows] / weights[rows].sum()
    levels = {v: found for each in regressors.values() for v, found in each.levels.items()}
    if at == "means":
        at = {v: share @ frame[v].to_numpy(float) for v in known if v not in levels}
    settings = dict(at) if isinstance(at, Mapping) else {}
    tables = []
    for values in itertools.product(*map(np.atleast_1d, settings.values())):
        fixed = dict(zip(settings, (value.item() for value in values), strict=True))
        here = frame.assign(**fixed)
        base = _Rows(
            fit, kind, designs_on(fit.sample, equations, here)[1] if fixed else designs, second=True
        )
        slopes, labels, found = _Slopes(base, share), [], []
        for name in variables or known:
            if name in levels:
                changed = (
                    designs_on(fit.sample, equations, here.assign(**{name: v}))[1]
                    for v in levels[name]
                )
                first, *others = (_Rows(fit, kind, each).average(share) for each in changed)
                labels += [(name, f"{value} - {levels[name][0]}") for value in levels[name][1:]]
                found += [
                    Average(o.value - first.value, o.gradient - first.gradient) for o in others
                ]
            else:
                labels.append((name, "dy/dx"))
                found.append(
                    slopes.of(
                        {
                            e: r.derivatives(name, here.assign(**_setting(fit, e)))
                            for e, r in regressors.items()
                        }
                    )
                )
                if any(name in each.expression.compared for each in regressors.values()):
                    message = (
                        f"{name} enters through a comparison, so it has no slope. Make that a "
                        "column."
                    )
                    warnings.warn(message, HeckjaxWarning, stacklevel=3)
                    found[-1] = Average(np.nan, np.nan * found[-1].gradient)
        head = pd.DataFrame(labels, columns=["variable", "contrast"]).assign(
            **{f"at_{k}": v for k, v in fixed.items()}
        )
        tables.append(pd.concat([head, _table(fit, found, level)], axis=1).assign(rows=len(frame)))
    return pd.concat(tables, ignore_index=True)


def _setting(fit: "Fit", equation: str) -> dict[str, float]:
    return (
        {}
        if equation == base_of(equation)
        else {fit.sample.responses["selection"]: float(equation[-1])}
    )


class _Slopes:
    """Average derivatives of a prediction, given those of the designs' columns."""

    def __init__(self, rows: _Rows, share: Floats) -> None:
        self.rows, self.share = rows, share
        self.plain = {name: self._pull(name, share) for name in rows.designs}

    def _pull(self, name: str, weights: Floats) -> tuple[float, dict[str, Floats]]:
        second = {
            other: (weights * self.rows.second[name][other]) @ x
            for other, x in self.rows.designs.items()
        }
        return float(weights @ self.rows.first[name]), second

    def of(self, derivatives: Mapping[str, Mapping[int, Floats | None]]) -> Average:
        """None is a derivative of one on every row: the common case, whose sums are shared."""
        value, gradient = 0.0, {name: np.zeros(x.shape[1]) for name, x in self.rows.designs.items()}
        for name, columns in derivatives.items():
            for j, column in columns.items():
                first, second = (
                    self.plain[name] if column is None else self._pull(name, self.share * column)
                )
                coefficient = self.rows.fit.theta[base_of(name)][j]
                value += coefficient * first
                gradient = {
                    other: gradient[other] + coefficient * second[other] for other in gradient
                }
                gradient[name][j] += first
        return Average(value, self.rows.in_theta(gradient))


def _averages(fit: "Fit", kinds: Mapping[str, Any]) -> Iterator[tuple[Average, float]]:
    """Each kind's mean over some of the estimation rows, and the variance of drawing those rows."""
    if "effect" not in fit.family.predictions():
        raise DataError(
            f"The {fit.family.name} model has no treatment. Use model='switching' or 'treatment'."
        )
    for kind, chosen in kinds.items():
        equations = equations_behind(fit.family, kind)
        frame, weights = _population(fit, equations, None)
        known, designs = _defined(fit, equations, frame, strict=False)
        if (missing := len(frame) - len(next(iter(designs.values())))) > 0:
            raise DataError(
                f"An effect needs both regimes' regressors on every row, and {missing:,} lack some."
            )
        rows, total = _Rows(fit, kind, designs), (weights * chosen).sum()
        average = rows.average((weights * chosen / total)[known])
        scores = [(chosen * (rows.values - average.value) / total, np.ones((len(frame), 1)))]
        yield average, meat(fit.sample.survey, scores, np.eye(1)).item()


def treatment_effects(fit: "Fit", level: float) -> pd.DataFrame:
    d = fit.sample.d
    found, extra = zip(
        *_averages(fit, {"effect": True, "effect_given_d1": d, "effect_given_d0": ~d}), strict=True
    )
    return _table(fit, found, level, np.array(extra)).set_axis(
        pd.Index(["ate", "att", "atu"], name="effect")
    )


def marginal_treatment_effect(
    fit: "Fit", resistance: ArrayLike | None, level: float
) -> pd.DataFrame:
    grid = np.arange(1, 100) / 100 if resistance is None else np.ravel(resistance)
    if not ((grid > 0) & (grid < 1)).all():
        raise DataError("resistance must lie strictly between 0 and 1.")
    (ate, extra), (sorting, _) = _averages(fit, {"effect": True, "sorting": True})
    found = [
        Average(ate.value + u * sorting.value, ate.gradient + u * sorting.gradient)
        for u in -ndtri(grid)
    ]
    return _table(fit, found, level, extra).set_axis(pd.Index(grid, name="resistance"))
