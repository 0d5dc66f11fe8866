"""Predictions and their averages over rows, with delta-method errors."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from heckjax.errors import DataError
from heckjax.frames.columns import take
from heckjax.results.inference import wald_table
from heckjax.results.rowwise import (
    Floats,
    base_of,
    designs_on,
    equations_behind,
    indices_of,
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

    def plus(self, multiple: float, other: "Average") -> "Average":
        return Average(
            self.value + multiple * other.value, self.gradient + multiple * other.gradient
        )


class Predicted:
    """One kind of prediction on some rows, with its derivatives in the indices."""

    def __init__(
        self, fit: "Fit", kind: str, designs: Mapping[str, Floats], second: bool = False
    ) -> None:
        if kind.startswith("exp_") and fit.vcov == "heckman":
            raise DataError(
                f"{kind} depends on sigma, so its error needs a two-step fit with vcov='robust'."
            )
        self.fit, self.kind, self.designs = fit, kind, designs
        function = prediction_curvature if second else prediction_slopes
        found = rowwise(function, (fit.family, kind), indices_of(designs, fit.theta))
        self.values, self.first, self.second = found[0], found[1], found[-1]

    def in_theta(self, parts: Mapping[str, Floats]) -> Floats:
        """Gradients given by index, as one along a last axis in theta."""
        shape, theta = next(iter(parts.values())).shape[:-1], self.fit.theta
        blocks = {name: np.zeros((*shape, len(theta[name]))) for name in self.fit.family.equations}
        for name, part in parts.items():
            blocks[base_of(name)] += part
        return np.concatenate(list(blocks.values()), axis=-1)

    def average(self, share: Floats) -> Average:
        gradient = {name: (share * self.first[name]) @ x for name, x in self.designs.items()}
        return Average(float(share @ self.values), self.in_theta(gradient))


def _variances(fit: "Fit", gradients: Floats) -> Floats:
    return np.maximum(((gradients @ fit.theta_cov) * gradients).sum(-1), 0)


def average_table(
    fit: "Fit", found: Sequence[Average], level: float, extra_variance: Any = 0.0
) -> pd.DataFrame:
    values, gradients = map(np.array, zip(*found, strict=True))
    errors = np.sqrt(_variances(fit, gradients) + extra_variance)
    return wald_table(pd.Series(values), errors, level)


def prediction_table(fit: "Fit", kind: str, data: Any, level: float) -> pd.DataFrame:
    labels, designs = designs_on(fit.sample, equations_behind(fit.family, kind), data)
    rows = Predicted(fit, kind, designs)
    gradients = rows.in_theta({name: rows.first[name][:, None] * x for name, x in designs.items()})
    low, high = -np.inf, np.inf
    if kind.endswith("probability") or kind.startswith("exp_"):
        low, high = 0, 1 if kind.endswith("probability") else np.inf
    errors = np.sqrt(_variances(fit, gradients))
    table = wald_table(pd.Series(rows.values, labels), errors, level, low, high)
    return table.drop(columns=["statistic", "p_value"])


def population(fit: "Fit", equations: Sequence[str], data: Any) -> tuple[pd.DataFrame, Floats]:
    """The rows to average over, and their weights."""
    if data is None:
        frame, rows = fit.sample.frame, fit.sample.rows
        return frame if len(rows) == len(frame) else frame.iloc[rows], fit.sample.survey.weights
    regressors = [r for name, r in fit.sample.regressors.items() if name in map(base_of, equations)]
    frame = take(data, (name for each in regressors for name in each.expression.variables))
    return frame, np.ones(len(frame))


def where_defined(
    fit: "Fit", equations: Sequence[str], frame: pd.DataFrame, strict: bool
) -> tuple[Any, dict[str, Floats]]:
    """The rows on which every equation is defined, and the designs there."""
    designs = designs_on(fit.sample, equations, frame, strict)[1]
    known = ~np.any([np.isnan(x @ np.ones(x.shape[1])) for x in designs.values()], axis=0)
    if not known.any():
        raise DataError("No row has all the regressors that this prediction needs.")
    rows = slice(None) if known.all() else known
    return rows, {name: x[rows] for name, x in designs.items()}
