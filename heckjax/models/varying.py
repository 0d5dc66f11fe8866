"""Any family, with some of its error parameters given formulas of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jax import Array

from heckjax.models.family import AnyArray, Family, Index, Outcome, Parameter, Predictions


@dataclass(frozen=True)
class Varying(Family):
    """The family already takes an index for each row. What changes is only how it is reported."""

    base: Family
    names: tuple[str, ...]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(
                p.name,
                -math.inf,
                math.inf,
                p.dependence,
                p.is_scale,
                p.start,
                p.reach,
                p.independent_at_zero,
            )
            if p.name in self.names
            else p
            for p in self.base.parameters
        )

    @property
    def notes(self) -> Sequence[str]:
        varied = (p for p in self.base.parameters if p.name in self.names)
        return [f"The {p.name} equation is for {p.describe_link()}." for p in varied]

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.base.outcomes

    @property
    def equations(self) -> tuple[str, ...]:
        return self.base.equations

    @property
    def outcome_rule(self) -> str:
        return self.base.outcome_rule

    @property
    def required_outcomes(self) -> Sequence[int]:
        return self.base.required_outcomes

    @property
    def fitted_kind(self) -> str:
        return self.base.fitted_kind

    def regimes(self, equation: str) -> tuple[int, ...]:
        return self.base.regimes(equation)

    def logpdf(self, index: Index, d: Array, y: Array) -> Array:
        return self.base.logpdf(index, d, y)

    def sample(self, key: Array, index: Index) -> tuple[Array, Array]:
        return self.base.sample(key, index)

    def admits(self, y: AnyArray) -> AnyArray:
        return self.base.admits(y)

    def rough_index(self, y: Array) -> Array:
        return self.base.rough_index(y)

    def refined(self) -> Family | None:
        finer = self.base.refined()
        return finer and Varying(finer, self.names)

    def predictions(self) -> Predictions:
        varied = (p for p in self.base.parameters if p.name in self.names)
        return {
            **self.base.predictions(),
            **{p.name: lambda index, p=p: p.natural(index[p.name]) for p in varied},
        }
