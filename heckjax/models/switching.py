"""Endogenous switching (Roy, tobit-5): an outcome equation for each side of selection."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from jax import Array

from heckjax.models.family import Index, Outcome, Predictions
from heckjax.models.gaussian import Gaussian


@dataclass(frozen=True)
class Switching(Gaussian):
    fitted_kind = "y{d}_given_d{d}"

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return Outcome("outcome0", seen=(0,)), Outcome("outcome1", seen=(1,))

    def potential_mean(self, treated: int, index: Index) -> Array:
        return index[self.outcomes[treated].name]

    def potential_lambda(self, treated: int, index: Index) -> Array:
        """A potential outcome's covariance with selection's error."""
        return self.covariance(self.outcomes[treated % len(self.outcomes)], index)

    def _mean(self, signs: Mapping[int, int], given: int | None, index: Index) -> Array:
        """A signed sum of potential outcomes' means, among all or among those with d = `given`."""
        total: Any = 0
        for treated, sign in signs.items():
            total += sign * self.potential_mean(treated, index)
            if given is not None:
                total += sign * self.potential_lambda(treated, index) * self.control(given, index)
        return total

    def predictions(self) -> Predictions:
        found = dict(super().predictions())
        for name, signs in {"y0": {0: 1}, "y1": {1: 1}, "effect": {1: 1, 0: -1}}.items():
            for end, given in {"": None, "_given_d0": 0, "_given_d1": 1}.items():
                found[name + end] = partial(self._mean, signs, given)
        # How the effect rises with the unobserved taste for treatment.
        found["sorting"] = lambda index: (
            self.potential_lambda(1, index) - self.potential_lambda(0, index)
        )
        return found
