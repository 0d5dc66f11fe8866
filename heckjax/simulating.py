"""`simulate`: data sets from the Heckman model, with the truth known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heckjax import runtime
from heckjax.checks import check_count, check_seed
from heckjax.errors import DataError
from heckjax.models import family_for
from heckjax.runtime.batches import Batch, in_batches
from heckjax.simulation.drawing import cell_key, draw_batch
from heckjax.simulation.from_family import design_for

if TYPE_CHECKING:
    import pandas as pd

_MOST_BYTES = 16 << 30


@dataclass(frozen=True)
class Simulated:
    """Data sets along axis 0. It unpacks as X, Z, D, y, so `fit_many(*simulated)` fits them."""

    X: NDArray[np.floating]
    Z: NDArray[np.floating]
    D: NDArray[np.bool_]
    y: NDArray[np.floating]
    """NaN where D is false."""
    truth: NDArray[np.floating]
    """beta, gamma, sigma and rho, like a row of `Fits.params`."""
    terms: Mapping[str, Sequence[str]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.X, self.Z, self.D, self.y))

    def frame(self, dataset: int = 0) -> "pd.DataFrame":
        """One data set for `fit`, with columns d, y, x1, ..., z1, ..."""
        return as_frame(self.terms, *(array[dataset] for array in self))


def as_frame(terms: Mapping[str, Sequence[str]], X: Any, Z: Any, D: Any, y: Any) -> "pd.DataFrame":
    import pandas as pd  # the array interface does without it

    columns = {"d": np.asarray(D, int), "y": y}
    for names, design in ((terms["outcome"], X), (terms["selection"], Z)):
        columns |= {name: x for name, x in zip(names, design.T, strict=True) if name != "d"}
    return pd.DataFrame(columns).drop(columns="Intercept", errors="ignore")


def simulate(
    n: int = 1000,
    datasets: int = 1,
    *,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    **design: Any,
) -> Simulated:
    """Draw `datasets` data sets of `n` rows each.

    `design` takes beta, gamma, sigma, rho, share, exclusion, correlation, regressors and errors,
    or another family as `model`; see docs/simulation.md. Data set i depends on the seed, the
    design and i alone.
    """
    chosen, dtype = design_for(n=n, **design), runtime.float_type(dtype)
    values, datasets = chosen.values, check_count("datasets", datasets, 1, 2**32 - 1)
    terms = chosen.terms or {}
    n, kx, kz = values["n"], len(terms["outcome"]), len(terms["selection"])
    if (needed := datasets * n * (kx + kz + 1) * dtype.itemsize) > _MOST_BYTES:
        raise DataError(
            f"These data sets would take {needed / 2**30:,.0f} GB, and the limit is "
            f"{_MOST_BYTES >> 30} GB. A study draws and fits any number in bounded memory."
        )
    key = cell_key(check_seed(seed), values)
    shapes = [((kx,), dtype), ((kz,), dtype), ((), np.dtype(bool)), ((), dtype)]
    X, Z, D, y = (np.empty((datasets, n, *shape), kind) for shape, kind in shapes)

    equations = family_for(design.get("model", "heckman")).equations

    def fill(batch: Batch) -> Any:
        drawn, _ = draw_batch(chosen, key, batch)
        for whole, part in zip((X, Z, D, y), drawn, strict=False):
            whole[batch.first :][: batch.length] = np.asarray(part)[: batch.length]
        return drawn.truth

    truths = in_batches(fill, datasets, (n, kx + kz), dtype)
    return Simulated(X, Z, D, y, np.hstack([truths[name][0] for name in equations]), terms)
