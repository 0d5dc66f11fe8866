"""Models of selection alone."""

from dataclasses import dataclass

from heckjax.models.family import Outcome
from heckjax.models.gaussian import Gaussian


@dataclass(frozen=True)
class Probit(Gaussian):
    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return ()
