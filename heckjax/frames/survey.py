"""How the rows were sampled: weights and clusters."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.frames.columns import as_numbers, examples


@dataclass(frozen=True)
class SurveyColumns:
    """The names that the user gave."""

    weights: str | None = None
    freq_weights: str | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        for option in fields(self):
            if not isinstance(getattr(self, option.name), str | None):
                raise DataError(f"{option.name} must be the name of a column in the data.")

    @property
    def names(self) -> list[str]:
        return [name for name in (self.weights, self.freq_weights, self.cluster) if name]

    def requirements(self, frame: pd.DataFrame) -> Iterator[tuple[NDArray[np.bool_], str]]:
        """Masks of the rows that can be used, each with the reason that others cannot."""
        for name in self.names:
            yield frame[name].notna().to_numpy(), f"missing {name}"
        for name in filter(None, (self.weights, self.freq_weights)):
            values = as_numbers(frame[name], f"The weight {name!r}")
            if (bad := (values < 0) | np.isinf(values)).any():
                raise DataError(
                    f"The weight {name!r} is negative or infinite: {examples(values[bad])}."
                )
            if name == self.freq_weights and (bad := values % 1 > 0).any():
                raise DataError(
                    f"The frequency weight {name!r} must hold whole numbers, not "
                    f"{examples(values[bad])}. For sampling weights, use weights=."
                )
            yield values != 0, f"with {name} zero"

    def read(self, frame: pd.DataFrame, rows: NDArray[np.intp]) -> "Survey":
        sampling, frequency = (
            as_numbers(frame[name].iloc[rows], name) if name else np.ones(len(rows))
            for name in (self.weights, self.freq_weights)
        )
        clusters = None
        if self.cluster:
            clusters = pd.factorize(frame[self.cluster].iloc[rows])[0]
            if not clusters.any():
                raise DataError(f"The cluster variable {self.cluster!r} has only one value.")
        scale = float(np.average(sampling, weights=frequency))
        return Survey(self, sampling * frequency / scale, scale, frequency, clusters)


@dataclass(frozen=True)
class Survey:
    columns: SurveyColumns
    weights: NDArray[np.float64]
    """Frequency weights, times sampling weights divided by their mean, which is `scale`."""
    scale: float
    frequency: NDArray[np.float64]
    clusters: NDArray[np.intp] | None

    @property
    def is_simple(self) -> bool:
        """Whether rows are independent draws, so that likelihood theory holds."""
        return not (self.columns.weights or self.columns.cluster)
