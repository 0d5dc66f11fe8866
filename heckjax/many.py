"""`fit_many`: one model on many data sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optax
from numpy.typing import ArrayLike, DTypeLike, NDArray

from heckjax import runtime
from heckjax.checks import MOST_COLUMNS, check_count
from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimate, estimator_for
from heckjax.models import Family, family_for
from heckjax.numerics.trees import padded
from heckjax.runtime.batches import Batch, in_batches
from heckjax.simulation.batching import Arrays, fit_batch, guess_sharing
from heckjax.solvers.status import status_names


@dataclass(frozen=True)
class Fits:
    """A row for each data set. Where a fit failed, its numbers are NaN and `status` says why."""

    params: NDArray[np.floating]
    """Columns beta, gamma, sigma and rho; NaN for those that the method does not estimate."""
    se: NDArray[np.floating]
    loglik: NDArray[np.floating]
    status: NDArray[np.str_]
    diagnostics: dict[str, NDArray[np.floating]]
    """For the two-step, `raw_rho`: the estimate before truncation."""


def fit_many(
    X: ArrayLike,
    Z: ArrayLike,
    D: ArrayLike,
    y: ArrayLike,
    *,
    model: str | Family = "heckman",
    method: str = "ml",
    search: str = "global",
    optimizer: optax.GradientTransformation | None = None,
    dtype: DTypeLike | None = None,
) -> Fits:
    """Fit a selection model to each data set along axis 0, on every core or GPU.

    `D` and `y` have shape (data sets, N), and `X` and `Z` (data sets, N, k), or (N, k) if all
    data sets share them. Include a column of ones for an intercept. `method` is "ml", "twostep",
    "ols" or "probit". A bad data set gets a status; it never raises or affects another.
    `dtype` is "float64" or "float32"; the default is the first, except on a TPU.
    """
    family = family_for(model)
    estimator = estimator_for(method, family, search, optimizer)
    dtype = runtime.float_type(dtype)
    arrays = _checked(X, Z, D, y)
    total, rows, kx = arrays.X.shape
    kz = arrays.Z.shape[2]
    sharing = guess_sharing(arrays, 0 not in family.regimes("y"))

    def fit(batch: Batch) -> Estimate:
        X, Z, D, y = (array[batch.first :][: batch.length] for array in arrays)
        with np.errstate(over="ignore"):
            X, Z, y = (array.astype(dtype, copy=False) for array in (X, Z, y))
        part = Arrays(X, Z, D if D.dtype == bool else D.astype(dtype, copy=False), y)
        if batch.length < batch.width:
            part = Arrays(*(padded(array, batch.width) for array in part))
        keys = np.zeros((batch.width, 2), np.uint32)
        return fit_batch(estimator, keys, part, sharing, batch)._replace(lower=None, upper=None)

    found: Estimate = in_batches(fit, total, (rows, kx + kz), dtype)
    widths = dict.fromkeys(family.equations, 1) | {o.name: kx for o in family.outcomes}
    blank = {n: np.full((total, k), np.nan, dtype) for n, k in (widths | {"selection": kz}).items()}
    params, se = (
        np.column_stack([named.get(name, blank[name]) for name in blank])
        for named in (found.params, found.se)
    )
    diagnostics: dict[str, Any] = dict(found.diagnostics or {})
    loglik = diagnostics.pop("loglik", np.full(total, np.nan, dtype))
    return Fits(params, se, loglik, status_names(found.status), diagnostics)


def _checked(*given: ArrayLike) -> Arrays:
    arrays = []
    for name, value in zip(Arrays._fields, given, strict=True):
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise DataError(f"{name} is ragged: every data set must have the same shape") from error
        if array.dtype.kind not in "biuf":
            raise DataError(f"{name} must hold real numbers, not {array.dtype}")
        arrays.append(array)
    X, Z, D, y = arrays
    if D.ndim != 2 or y.shape != D.shape:
        raise DataError(
            f"D and y must both have shape (data sets, N); got {D.shape} and {y.shape}. "
            "For one data set, add the leading axis with [None]."
        )
    if not D.size:
        raise DataError(f"there are no data sets or no rows: D has shape {D.shape}")
    for name, design in (("X", X), ("Z", Z)):
        if design.shape[:-1] not in (D.shape, D.shape[1:]) or not design.shape[-1]:
            raise DataError(
                f"{name} must have shape ({len(D)}, {D.shape[1]}, k) or ({D.shape[1]}, k) to match "
                f"D; got {design.shape}"
            )
        check_count(f"The number of columns in {name}", design.shape[-1], 1, MOST_COLUMNS)
    X, Z = (np.broadcast_to(design, (*D.shape, design.shape[-1])) for design in (X, Z))
    return Arrays(X, Z, D, y)
