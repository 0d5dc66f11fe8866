"""Heckman's (1979) model: a linear outcome, seen only for the selected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from jax import Array

from heckjax.models.family import Index, Outcome
from heckjax.models.gaussian import Gaussian
from heckjax.numerics import normal


@dataclass(frozen=True)
class Heckman(Gaussian):
    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (Outcome(),)

    def predictions(self) -> Mapping[str, Callable[[Index], Array]]:
        selected = partial(self.mean, Outcome(), 1)
        return {
            **super().predictions(),
            "unconditional": lambda index: index["outcome"],
            "conditional_selected": selected,
            "conditional_unselected": partial(self.mean, Outcome(), 0),
            "expected_observed": lambda index: normal.cdf(index["selection"]) * selected(index),
        }
