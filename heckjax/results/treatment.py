"""Treatment effects of a switching or a treatment model."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from heckjax.errors import DataError
from heckjax.results.averages import Average, Predicted, average_table, population, where_defined
from heckjax.results.covariance import meat
from heckjax.results.rowwise import equations_behind

if TYPE_CHECKING:
    from heckjax.results.fit import Fit


def _averages(fit: "Fit", kinds: Mapping[str, Any]) -> Iterator[tuple[Average, float]]:
    """Each kind's mean over some of the estimation rows, and the variance of drawing those rows."""
    if "effect" not in fit.family.predictions():
        raise DataError(
            f"The {fit.family.name} model has no treatment. Use model='switching' or 'treatment'."
        )
    for kind, chosen in kinds.items():
        equations = equations_behind(fit.family, kind)
        frame, weights = population(fit, equations, None)
        known, designs = where_defined(fit, equations, frame, strict=False)
        if (missing := len(frame) - len(next(iter(designs.values())))) > 0:
            raise DataError(
                f"An effect needs both regimes' regressors on every row, and {missing:,} lack some."
            )
        rows, total = Predicted(fit, kind, designs), (weights * chosen).sum()
        average = rows.average((weights * chosen / total)[known])
        scores = [(chosen * (rows.values - average.value) / total, np.ones((len(frame), 1)))]
        yield average, meat(fit.sample.survey, scores, np.eye(1)).item()


def treatment_effects(fit: "Fit", level: float) -> pd.DataFrame:
    kinds = {"effect": True, "effect_given_d1": fit.sample.d, "effect_given_d0": ~fit.sample.d}
    found, extra = zip(*_averages(fit, kinds), strict=True)
    table = average_table(fit, found, level, np.array(extra))
    return table.set_axis(pd.Index(["ate", "att", "atu"], name="effect"))


def marginal_treatment_effect(
    fit: "Fit", resistance: ArrayLike | None, level: float
) -> pd.DataFrame:
    grid = np.arange(1, 100) / 100 if resistance is None else np.ravel(resistance)
    if not ((grid > 0) & (grid < 1)).all():
        raise DataError("resistance must lie strictly between 0 and 1.")
    (ate, extra), (sorting, _) = _averages(fit, {"effect": True, "sorting": True})
    table = average_table(fit, [ate.plus(u, sorting) for u in -ndtri(grid)], level, extra)
    return table.set_axis(pd.Index(grid, name="resistance"))
