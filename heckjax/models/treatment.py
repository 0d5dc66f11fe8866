"""An endogenous binary treatment, which is a regressor in the outcome equation."""

from dataclasses import dataclass

from jax import Array

from heckjax.models.family import Index, Outcome
from heckjax.models.switching import Switching


@dataclass(frozen=True)
class Treatment(Switching):
    """Switching between regimes that share their errors, and all terms but the treatment's."""

    selection_is_regressor = True

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (Outcome(seen=(0, 1)),)

    def potential_mean(self, treated: int, index: Index) -> Array:
        return index[f"outcome|{treated}"]
