"""How the rows were sampled: weights, clusters, strata and a subpopulation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.frames.columns import as_binary, as_numbers, examples

Codes = NDArray[np.intp]


class Grouping(NamedTuple):
    """Independent sampling units within strata."""

    units: Codes | None
    """Of each estimation row. None if every row is its own."""
    strata: Codes
    """Of each unit."""
    counts: NDArray[np.float64]
    """The units in each stratum, with those that have no estimation row."""
    sign: int = 1
    """Two-way clustering adds two groupings, and takes away their intersection."""


@dataclass(frozen=True)
class SurveyColumns:
    """The names that the user gave."""

    weights: str | None = None
    freq_weights: str | None = None
    cluster: str | Sequence[str] | None = None
    strata: str | None = None
    subpop: str | None = None
    population_share: float | None = None

    def __post_init__(self) -> None:
        for option in ("weights", "freq_weights", "strata", "subpop"):
            if not isinstance(getattr(self, option), str | None):
                raise DataError(f"{option} must be the name of a column in the data.")
        if len(self.clusters) > 2 or not all(isinstance(name, str) for name in self.clusters):
            raise DataError("cluster must be the name of a column, or a list of two.")
        if self.strata and len(self.clusters) == 2:
            raise DataError("Strata go with one cluster variable, not two.")
        if self.weights and self.population_share:
            raise DataError(
                "Sampling weights already undo the sampling. Leave out weights, or the share."
            )

    @property
    def clusters(self) -> list[Any]:
        if isinstance(self.cluster, list | tuple):
            return list(self.cluster)
        return [] if self.cluster is None else [self.cluster]

    @property
    def names(self) -> list[str]:
        return list(
            filter(
                None, (self.weights, self.freq_weights, *self.clusters, self.strata, self.subpop)
            )
        )

    @property
    def is_weighted(self) -> bool:
        return bool(self.weights or self.population_share)

    @property
    def is_simple(self) -> bool:
        """Whether rows are independent and identical draws, so that likelihood theory holds."""
        return not (self.is_weighted or self.clusters or self.strata)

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
        if self.subpop:
            yield (
                as_binary(frame[self.subpop], f"subpop {self.subpop!r}") == 1,
                "outside the subpopulation",
            )

    def read(self, frame: pd.DataFrame, rows: Codes, d: NDArray[np.bool_]) -> "Survey":
        sampling, frequency = (
            np.nan_to_num(as_numbers(frame[name], name)) if name else np.ones(len(frame))
            for name in (self.weights, self.freq_weights)
        )
        groupings = self._groupings(frame, rows, frequency) if self.clusters or self.strata else []
        sampling, frequency = sampling[rows], frequency[rows]
        if share := self.population_share:
            in_sample = np.average(d, weights=frequency)
            sampling = np.where(d, share / in_sample, (1 - share) / (1 - in_sample))
        scale = float(np.average(sampling, weights=frequency))
        return Survey(self, sampling * frequency / scale, scale, frequency, groupings)

    def _groupings(
        self, frame: pd.DataFrame, rows: Codes, frequency: NDArray[np.float64]
    ) -> list[Grouping]:
        # In a survey design, the number of units that fall in the estimation sample is itself
        # random, so the others count too, with a score of zero.
        drawn = rows
        if self.strata or self.subpop:
            named = frame[[*self.clusters, *filter(None, [self.strata])]]
            drawn = np.flatnonzero(named.notna().all(axis=1).to_numpy() & (frequency > 0))
        used = np.searchsorted(drawn, rows) if len(drawn) > len(rows) else ...
        strata, labels = np.zeros(len(drawn), np.intp), [None]
        if self.strata:
            strata, labels = pd.factorize(frame[self.strata].iloc[drawn])
        codes = [pd.factorize(frame[name].iloc[drawn])[0] for name in self.clusters]

        def grouping(units: Codes | None, sign: int = 1) -> Grouping:
            if units is None:
                found = Grouping(None, strata[used], np.bincount(strata, frequency[drawn]))
            else:
                units = pd.factorize(units * len(labels) + strata)[0] if self.strata else units
                home = np.zeros(units.max() + 1, np.intp)
                home[units] = strata
                found = Grouping(units[used], home, np.bincount(home).astype(float), sign)
            if found.counts.min() < 2 and self.strata:
                raise DataError(
                    f"The stratum {self.strata} = {labels[found.counts.argmin()]} has one sampling "
                    "unit, so it shows no variance. Merge it with a similar stratum."
                )
            if found.counts.min() < 2:
                raise DataError(
                    f"The cluster variable {' or '.join(map(repr, self.clusters))} has "
                    "only one value."
                )
            return found

        found = [grouping(units) for units in codes] or [grouping(None)]
        if len(codes) == 2:
            found.append(grouping(pd.factorize(codes[0] * (codes[1].max() + 1) + codes[1])[0], -1))
        return found


@dataclass(frozen=True)
class Survey:
    columns: SurveyColumns
    weights: NDArray[np.float64]
    """Frequency weights, times sampling weights divided by their mean, which is `scale`."""
    scale: float
    frequency: NDArray[np.float64]
    groupings: list[Grouping]
    """Empty if the rows are independent, and in one stratum."""
