"""Any family, with some of its error parameters given formulas of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jax import Array

from heckjax.models.family import Family, Index, Parameter, Predictions

# A parameter that varies has no one value to derive others from.
_NOT_FROM_THE_BASE = ("derived",)
# With a standardised coefficient past this, most rows' rho is within 1e-5 of a bound. The maxima
# there are ripples, each made by the few rows at which rho turns from -1 to 1.
_FORMULA_REACH = 6.0


@dataclass(frozen=True)
class Varying(Family):
    """The family already takes an index for each row. What changes is only how it is reported."""

    base: Family
    names: tuple[str, ...]

    def __getattribute__(self, name: str) -> Any:
        """Whatever a family says that this class does not, the base says."""
        own = name.startswith("_") or name in vars(Varying) or name in _NOT_FROM_THE_BASE
        if own or name not in vars(Family):
            return super().__getattribute__(name)
        return getattr(self.base, name)

    @property
    def _varied(self) -> list[Parameter]:
        return [p for p in self.base.parameters if p.name in self.names]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Those that vary are reported on their link's scale, which has no bounds."""

        def unbounded(p: Parameter) -> Parameter:
            reach = p.reach and min(p.reach, _FORMULA_REACH)
            kept = p.dependence, p.is_scale, p.start, reach, p.independent_at_zero
            return Parameter(p.name, -math.inf, math.inf, *kept)

        return tuple(unbounded(p) if p in self._varied else p for p in self.base.parameters)

    @property
    def notes(self) -> Sequence[str]:
        return [f"The {p.name} equation is for {p.describe_link()}." for p in self._varied]

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        return self.base.logpdf(index, d, y)

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        return self.base.sample(key, index)

    def refined(self) -> Family | None:
        finer = self.base.refined()
        return finer and Varying(finer, self.names)

    def predictions(self) -> Predictions:
        values = {p.name: lambda index, p=p: p.natural(index[p.name]) for p in self._varied}
        return {**self.base.predictions(), **values}
