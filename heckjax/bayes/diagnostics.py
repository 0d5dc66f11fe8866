"""Convergence diagnostics (Vehtari and others 2021)."""

from typing import NamedTuple

import jax.numpy as jnp
from blackjax import diagnostics
from jax import Array


class Diagnostics(NamedTuple):
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    mcse: Array
    """Of the mean."""


def diagnose(draws: Array) -> Diagnostics:
    """`draws` has axes (chain, draw, parameter)."""
    half = draws.shape[1] // 2
    standard = (draws - draws.mean((0, 1))) / draws.std((0, 1))
    split = jnp.concatenate([standard[:, :half], standard[:, -half:]])
    mcse = draws.std((0, 1), ddof=1) / jnp.sqrt(diagnostics.effective_sample_size(split))
    return Diagnostics(
        diagnostics.rhat(standard),
        diagnostics.ess_bulk(standard),
        diagnostics.ess_tail(standard),
        mcse,
    )
