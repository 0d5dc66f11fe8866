"""Outcomes seen only as the band in which a latent normal fell: binary, ordered and interval."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.checks import check_count
from heckjax.errors import DataError
from heckjax.models.binary import Probit
from heckjax.models.family import (
    AnyArray,
    Family,
    Index,
    Parameter,
    Predictions,
    correlated,
    correlation,
    scale,
)
from heckjax.numerics import bivariate, normal


@dataclass(frozen=True)
class Banded(Family):
    unselected = Probit()

    @property
    @abstractmethod
    def codes(self) -> range:
        """The outcome's value in each band, from the lowest."""

    @abstractmethod
    def cuts(self, index: Index) -> Sequence[Array | float]:
        """The bands' edges. The first and the last may be infinite."""

    def spread(self, index: Index) -> Array | float:
        return 1.0

    @property
    def outcome_rule(self) -> str:
        return f"a whole number from {self.codes[0]} to {self.codes[-1]}"

    def admits(self, y: AnyArray) -> AnyArray:
        return (y % 1 == 0) & (y >= self.codes[0]) & (y <= self.codes[-1])

    def _standard_cuts(self, index: Index) -> list[Array | None]:
        mean, spread = index["outcome"], self.spread(index)
        return [
            None if isinstance(c, float) and math.isinf(c) else (c - mean) / spread
            for c in self.cuts(index)
        ]

    def _log_joint(self, index: Index, y: Array) -> Array:
        """log P(d = 1, y). Selection is -u < z'gamma, so the correlation changes sign."""
        cuts = self._standard_cuts(index)
        selection, a, y, zero = jnp.broadcast_arrays(
            index["selection"], -index["rho"], y, 0 * index["outcome"]
        )
        low = high = zero
        has_low = has_high = jnp.zeros(y.shape, bool)
        for code, (below, above) in zip(self.codes, pairwise(cuts), strict=True):
            if below is not None:
                low, has_low = jnp.where(y == code, below, low), has_low | (y == code)
            if above is not None:
                high, has_high = jnp.where(y == code, above, high), has_high | (y == code)
        if len(cuts) == 3 and cuts[0] is cuts[2] is None:  # two half-lines need no difference
            return bivariate.log_cdf(
                selection, jnp.where(has_low, -low, high), jnp.where(has_low, -a, a)
            )
        return bivariate.log_band(selection, low, high, a, has_low, has_high)

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        return jnp.where(d, self._log_joint(index, y), normal.log_cdf(-index["selection"]))

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        selection, a = index["selection"], index["rho"]
        u, v = jax.random.normal(key, (2, *selection.shape), selection.dtype)
        error = correlated(a, u, v)
        passed = sum(error > cut for cut in self._standard_cuts(index)[1:-1] if cut is not None)
        return selection + u > 0, jnp.asarray(self.codes[0] + passed, selection.dtype)

    def _probability(self, code: int, index: Index) -> Array:
        below, above = self._standard_cuts(index)[self.codes.index(code) :][:2]
        if above is None:
            return normal.cdf(-below)  # type: ignore[operator]
        return normal.cdf(above) - (0 if below is None else normal.cdf(below))

    def _given_selected(self, code: int, index: Index) -> Array:
        return jnp.exp(
            self._log_joint(index, jnp.asarray(code)) - normal.log_cdf(index["selection"])
        )

    def predictions(self) -> Predictions:
        found = {**super().predictions(), "outcome_index": lambda index: index["outcome"]}
        for code in self.codes:
            found[f"y{code}_probability"] = partial(self._probability, code)
            found[f"y{code}_selected_probability"] = partial(self._given_selected, code)
        return found


@dataclass(frozen=True)
class Heckprobit(Banded):
    """A binary outcome (van de Ven and van Praag 1981)."""

    @property
    def codes(self) -> range:
        return range(2)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (correlation(reach=6),)

    def cuts(self, index: Index) -> Sequence[Array | float]:
        return -math.inf, 0.0, math.inf

    def rough_index(self, y: Array) -> Array:
        return 2 * y - 1

    def predictions(self) -> Predictions:
        means = {
            "unconditional": partial(self._probability, 1),
            "conditional_selected": partial(self._given_selected, 1),
        }
        return {**super().predictions(), **means}


@dataclass(frozen=True)
class Ordered(Banded):
    """Categories 1, 2, ... The first cut is at zero, so the outcome keeps its intercept."""

    categories: int

    def __post_init__(self) -> None:
        check_count("categories", self.categories, 2, 30)

    @property
    def codes(self) -> range:
        return range(1, self.categories + 1)

    @property
    def required_outcomes(self) -> Sequence[int]:
        return self.codes

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The widths of the inner bands, which being positive keep the cuts in order."""
        start = math.log(3 / self.categories)
        widths = (Parameter(f"width{code}", low=0.0, start=start) for code in self.codes[1:-1])
        return *widths, correlation(reach=6)

    def cuts(self, index: Index) -> Sequence[Array | float]:
        widths = [jnp.exp(index[f"width{code}"]) for code in self.codes[1:-1]]
        return -math.inf, 0.0, *accumulate(widths), math.inf

    def derived(self, index: Index) -> Mapping[str, Array]:
        return {
            f"cut{code}": jnp.asarray(cut) for code, cut in enumerate(self.cuts(index)[2:-1], 2)
        }

    def rough_index(self, y: Array) -> Array:
        return (y - 1.5) * 3 / self.categories


@dataclass(frozen=True)
class Interval(Banded):
    """Outcome k, from 1, means a latent outcome in (boundaries[k - 1], boundaries[k]]."""

    boundaries: Sequence[float]

    def __post_init__(self) -> None:
        edges = tuple(map(float, self.boundaries))
        if (
            not (np.diff(edges) > 0).all()
            or np.isfinite(edges).sum() < 2
            or not 2 < len(edges) <= 101
        ):
            raise DataError(
                f"boundaries must rise, and be 3 to 101 with at least two finite; got {edges}."
            )
        object.__setattr__(self, "boundaries", edges)

    @property
    def codes(self) -> range:
        return range(1, len(self.boundaries))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return scale(), correlation(reach=6)

    def cuts(self, index: Index) -> Sequence[Array | float]:
        return self.boundaries

    def spread(self, index: Index) -> Array | float:
        return jnp.exp(index["sigma"])

    def rough_index(self, y: Array) -> Array:
        """The band's midpoint, taking an open band to be as wide as the others on average."""
        finite = [edge for edge in self.boundaries if math.isfinite(edge)]
        width = (finite[-1] - finite[0]) / (len(finite) - 1)
        edges = np.clip(self.boundaries, finite[0] - width, finite[-1] + width)
        return jnp.asarray((edges[1:] + edges[:-1]) / 2, y.dtype)[y.astype(jnp.int32) - 1]

    def predictions(self) -> Predictions:
        def selected(index: Index) -> Array:
            covariance = jnp.tanh(index["rho"]) * self.spread(index)
            return index["outcome"] + covariance * normal.mills(index["selection"])

        return {
            **super().predictions(),
            "unconditional": lambda index: index["outcome"],
            "conditional_selected": selected,
        }
