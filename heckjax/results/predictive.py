"""What a posterior says about rows: predictions, replicated data and pointwise likelihoods."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.checks import check_count, check_seed
from heckjax.errors import DataError
from heckjax.estimation.estimators import critical_value
from heckjax.results.rowwise import (
    Floats,
    base_of,
    designs_on,
    drawn,
    equations_behind,
    log_density,
    prediction,
    rowwise,
)
from heckjax.simulation.drawing import cell_key

if TYPE_CHECKING:
    from heckjax.results.posterior import Posterior

MOST_VALUES = 250_000_000
_AT_ONCE = 2_000_000


def _pieces(designs: Mapping[str, Floats], theta: Mapping[str, Floats]) -> Any:
    """Slices of the rows, each with its indices for every draw, flat and draw by draw."""
    rows, draws = (len(next(iter(arrays.values()))) for arrays in (designs, theta))
    step = max(_AT_ONCE // draws, 1)
    for first in range(0, rows, step):
        piece = slice(first, min(first + step, rows))
        indices = {name: theta[base_of(name)] @ x[piece].T for name, x in designs.items()}
        yield piece, {name: values.ravel() for name, values in indices.items()}


def _table(draws: int, rows: int, advice: str) -> Floats:
    if draws * rows > MOST_VALUES:
        raise DataError(
            f"{draws:,} draws of {rows:,} rows exceed the limit of {MOST_VALUES:,} values. {advice}"
        )
    return np.empty((draws, rows))


def summarise(posterior: "Posterior", kind: str, data: Any, level: float) -> pd.DataFrame:
    critical_value(level)
    labels, designs = designs_on(posterior.sample, equations_behind(posterior.family, kind), data)
    found = np.empty((4, len(labels)))
    for piece, index in _pieces(designs, posterior.theta):
        values = rowwise(prediction, (posterior.family, kind), index).reshape(
            len(posterior.draws), -1
        )
        ends = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        found[:, piece] = values.mean(0), values.std(0, ddof=1), *ends
    return pd.DataFrame(found.T, labels, ["estimate", "std_error", "conf_low", "conf_high"])


def observations(posterior: "Posterior") -> NDArray[np.intp]:
    """The estimation rows that the model describes, each as often as it occurs."""
    sample = posterior.sample
    described = sample.d | ("selection" in posterior.family.equations)
    return np.repeat(np.arange(len(sample.d)), (sample.survey.frequency * described).astype(int))


def pointwise(posterior: "Posterior", rows: NDArray[np.intp]) -> Floats:
    draws, d, y = len(posterior.draws), posterior.sample.d[rows], posterior.sample.y[rows]
    table = _table(draws, len(rows), "Pass log_likelihood=False, or keep fewer draws.")
    designs = {name: posterior.sample.design(name)[rows] for name in posterior.family.equations}
    for piece, index in _pieces(designs, posterior.theta):
        seen = np.tile(d[piece], draws), np.tile(y[piece], draws)
        values = rowwise(log_density, (posterior.family,), index, *seen)
        table[:, piece] = values.reshape(draws, -1)
    return table


def replicate(posterior: "Posterior", data: Any, draws: int, seed: int) -> tuple[Floats, Floats]:
    family, total = posterior.family, len(posterior.draws)
    draws = min(check_count("draws", draws, 1, 10**9), total)
    theta = {
        name: all_[np.linspace(0, total - 1, draws).astype(int)]
        for name, all_ in posterior.theta.items()
    }
    labels, designs = designs_on(posterior.sample, family.equations, data)
    if data is None:
        rows = posterior.sample.rows[observations(posterior)]
        labels, designs = labels[rows], {name: design[rows] for name, design in designs.items()}
    d, y = (_table(draws, len(labels), "Ask for fewer draws.") for _ in range(2))
    for piece, index in _pieces(designs, theta):
        size = draws * (piece.stop - piece.start)
        key = np.broadcast_to(cell_key(check_seed(seed), {"row": piece.start}), (size, 2))
        chosen, outcome = rowwise(drawn, (family,), index, key, np.arange(size, dtype=np.uint32))
        known = ~np.isnan(index.get("selection", np.zeros(size)))
        complete = np.all([~np.isnan(values) for values in index.values()], axis=0)
        d[:, piece] = np.where(known, chosen, np.nan).reshape(draws, -1)
        y[:, piece] = np.where(complete & family.rows_used("y", chosen), outcome, np.nan).reshape(
            draws, -1
        )
    return d, y


def observed(posterior: "Posterior") -> tuple[Floats, Floats]:
    rows, sample = observations(posterior), posterior.sample
    y = np.where(posterior.family.rows_used("y", sample.d), sample.y, np.nan)
    return sample.d[rows] * 1.0, y[rows]


def replicate_fitted(posterior: "Posterior", draws: int, seed: int) -> tuple[Floats, Floats]:
    """Replications to set beside the data, which need every row's regressors."""
    d, y = replicate(posterior, None, draws, seed)
    if (np.isnan(y) & posterior.family.rows_used("y", d == 1)).any():
        raise DataError(
            "A predictive check may select any row, so it needs the outcome's regressors on the "
            "unselected rows too. Some are missing there."
        )
    return d, y


def _shape(seen: Floats) -> dict[str, float]:
    y = pd.Series(seen, copy=False)
    moments = {"mean": y.mean(), "sd": y.std(), "skewness": y.skew(), "kurtosis": y.kurt()}
    return moments | {"min": y.min(), "max": y.max()}


def check(posterior: "Posterior", draws: int, seed: int) -> pd.DataFrame:
    def statistics(d: Floats, y: Floats) -> pd.DataFrame:
        shapes = [_shape(row[~np.isnan(row)]) for row in y]
        return pd.DataFrame({"share selected": d.mean(1)}).join(pd.DataFrame(shapes))

    actual = statistics(*(array[None] for array in observed(posterior))).iloc[0]
    replicated = statistics(*replicate_fitted(posterior, draws, seed))
    columns = {
        "observed": actual, "replicated": replicated.mean(), "low": replicated.quantile(0.025),
        "high": replicated.quantile(0.975),
        "p_value": (replicated > actual).mean() + (replicated == actual).mean() / 2,
    }  # fmt: skip
    return pd.DataFrame(columns)
