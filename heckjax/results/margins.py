"""Marginal effects: each variable's, through every term of every equation."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from heckjax.errors import DataError, HeckjaxWarning, did_you_mean
from heckjax.frames.regressors import Regressors
from heckjax.results.averages import Average, Predicted, average_table, population, where_defined
from heckjax.results.rowwise import (
    Floats,
    base_of,
    designs_on,
    equations_behind,
    frame_for,
    prediction_slopes,
    regressors_behind,
    rowwise,
)

if TYPE_CHECKING:
    from heckjax.results.fit import Fit


def marginal_effects(
    fit: "Fit",
    kind: str,
    variables: Sequence[str] | None,
    at: Mapping[str, Any] | str | None,
    data: Any,
    level: float,
) -> pd.DataFrame:
    equations = equations_behind(fit.family, kind)
    regressors = regressors_behind(fit.sample, equations)
    frame, weights = population(fit, equations, data)
    used = set().union(*(each.variables for each in regressors.values()))
    if any(name != base_of(name) for name in equations):
        used.discard(fit.sample.responses["selection"])
    known = [name for name in frame if name in used]
    variables = [variables] if isinstance(variables, str) else variables
    _check_variables(kind, known, variables, at)

    rows, designs = where_defined(fit, equations, frame, strict=data is not None)
    frame, share = frame.iloc[rows], weights[rows] / weights[rows].sum()
    levels = {v: found for each in regressors.values() for v, found in each.levels.items()}
    if at == "means":
        at = {v: share @ frame[v].to_numpy(float) for v in known if v not in levels}
    settings = dict(at) if isinstance(at, Mapping) else {}
    tables = []
    for values in itertools.product(*map(np.atleast_1d, settings.values())):
        fixed = dict(zip(settings, (value.item() for value in values), strict=True))
        here = frame.assign(**fixed)
        if fixed:
            designs = designs_on(fit.sample, equations, here)[1]
        margins = _Margins(Predicted(fit, kind, designs, second=True), regressors, here, share)
        found: dict[tuple[str, str], Average] = {}
        for name in variables or known:
            if name in levels:
                first, *others = margins.at_levels(name, levels[name])
                for value, other in zip(levels[name][1:], others, strict=True):
                    found[name, f"{value} - {levels[name][0]}"] = other.plus(-1, first)
            else:
                found[name, "dy/dx"] = margins.slope(name)
        head = pd.DataFrame(list(found), columns=["variable", "contrast"])
        settled = pd.DataFrame({f"at_{name}": value for name, value in fixed.items()}, head.index)
        body = average_table(fit, list(found.values()), level).assign(rows=len(frame))
        tables.append(pd.concat([head, settled, body], axis=1))
    return pd.concat(tables, ignore_index=True)


def _check_variables(kind: str, known: list[str], variables: Sequence[str] | None, at: Any) -> None:
    if not (at is None or at == "means" or isinstance(at, Mapping)):
        raise DataError(f"at must be 'means', or a dict of variables' values; got {at!r}.")
    for name in [*(variables or ()), *(at if isinstance(at, Mapping) else ())]:
        if name not in known:
            raise DataError(
                f"{kind} does not depend on a variable {name!r}.{did_you_mean(name, known)}"
            )
    if not known:
        raise DataError(f"{kind} depends on no variable.")


class _Margins:
    """How a prediction's average over some rows responds to each variable."""

    def __init__(
        self,
        rows: Predicted,
        regressors: Mapping[str, Regressors],
        frame: pd.DataFrame,
        share: Floats,
    ) -> None:
        self.rows, self.regressors, self.share = rows, regressors, share
        self.frames = {name: frame_for(rows.fit.sample, name, frame) for name in regressors}
        self.theta = {name: rows.fit.theta[base_of(name)] for name in rows.designs}
        # Most variables enter as they are, and share these sums.
        self.plain = {name: self._in_index(name, share) for name in regressors}

    def _in_index(self, equation: str, weights: Floats) -> Average:
        """The weighted sum of the prediction's derivative in one index."""
        first, second = self.rows.first[equation], self.rows.second[equation]
        gradient = {name: (weights * second[name]) @ x for name, x in self.rows.designs.items()}
        return Average(float(weights @ first), self.rows.in_theta(gradient))

    def slope(self, variable: str) -> Average:
        total = Average(0.0, np.zeros(len(self.rows.fit.theta_cov)))
        if any(variable in each.expression.compared for each in self.regressors.values()):
            advice = "so it has no slope. Make that a column."
            message = f"{variable} enters through a comparison, {advice}"
            warnings.warn(message, HeckjaxWarning, stacklevel=4)
            return total.plus(np.nan, total)
        for name, regressors in self.regressors.items():
            for j, column in regressors.derivatives(variable, self.frames[name]).items():
                part = (
                    self.plain[name]
                    if column is None
                    else self._in_index(name, self.share * column)
                )
                own = self.rows.in_theta({name: 1.0 * (np.arange(len(self.theta[name])) == j)})
                total = total.plus(self.theta[name][j], part).plus(part.value, Average(0.0, own))
        return total

    def at_levels(self, factor: str, levels: list[Any]) -> Iterator[Average]:
        """The average with every row set to each level. Only the factor's columns are rebuilt."""
        fit, designs, theta = self.rows.fit, self.rows.designs, self.theta
        own = {name: each.involving(factor) for name, each in self.regressors.items()}
        rest = {name: np.delete(np.arange(len(theta[name])), own.get(name, [])) for name in theta}
        fixed = {name: x[:, rest[name]] for name, x in designs.items()}
        offsets = {name: x @ theta[name][rest[name]] for name, x in fixed.items()}
        changing = {
            name: each.at_levels(factor, levels, self.frames[name])
            for name, each in self.regressors.items()
        }
        for _ in levels:
            parts = {name: next(columns) for name, columns in changing.items()}
            index = offsets | {n: offsets[n] + x @ theta[n][own[n]] for n, x in parts.items()}
            values, slopes = rowwise(prediction_slopes, (fit.family, self.rows.kind), index)
            gradient = {name: np.zeros(len(theta[name])) for name in theta}
            for name, slope in slopes.items():
                gradient[name][rest[name]] = (self.share * slope) @ fixed[name]
            for name, x in parts.items():
                pull = self.share * slopes[name]
                gradient[name][own[name]] = pull @ x if len(x) > 1 else pull.sum() * x[0]
            yield Average(float(self.share @ values), self.rows.in_theta(gradient))
