"""Heckman's (1979) model: a linear outcome, seen only for the selected."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array

from heckjax.models.family import Index, Outcome, Predictions
from heckjax.models.gaussian import Gaussian
from heckjax.numerics import normal


@dataclass(frozen=True)
class Heckman(Gaussian):
    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (Outcome(),)

    def predictions(self) -> Predictions:
        selected = partial(self.mean, Outcome(), 1)
        return {
            **super().predictions(),
            "unconditional": lambda index: index["outcome"],
            "conditional_selected": selected,
            "conditional_unselected": partial(self.mean, Outcome(), 0),
            "expected_observed": lambda index: normal.cdf(index["selection"]) * selected(index),
            "exp_unconditional": lambda index: jnp.exp(self._log_mean_exp(index)),
            "exp_conditional_selected": lambda index: jnp.exp(
                self._log_seen_exp(index) - normal.log_cdf(index["selection"])
            ),
            "exp_expected_observed": lambda index: jnp.exp(self._log_seen_exp(index)),
        }

    def _log_mean_exp(self, index: Index) -> Array:
        """log E[exp(y)]: for an outcome in logs, the level's mean."""
        return index["outcome"] + jnp.exp(2 * index["sigma"]) / 2

    def _log_seen_exp(self, index: Index) -> Array:
        """log E[d exp(y)]."""
        return self._log_mean_exp(index) + normal.log_cdf(
            index["selection"] + self.covariance(Outcome(), index)
        )
