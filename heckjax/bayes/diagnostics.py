"""Convergence diagnostics (Vehtari and others 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from blackjax.diagnostics import effective_sample_size, potential_scale_reduction
from jax import Array, lax
from scipy.special import ndtri


class Diagnostics(NamedTuple):
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    mcse: Array
    """Of the mean."""


def _normal_scores(values: Array) -> tuple[Array, Array]:
    """Each row's ranks as normal quantiles, with ties averaged, and the row in order."""
    count = values.shape[1]
    place = jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32), values.shape)
    ordered, source = lax.sort((values, place), num_keys=1, is_stable=False)
    changes = ordered[:, 1:] != ordered[:, :-1]
    first = lax.cummax(jnp.where(jnp.pad(changes, ((0, 0), (1, 0))), place, 0), axis=1)
    last = lax.cummin(jnp.where(jnp.pad(changes, ((0, 0), (0, 1))), place, count - 1), 1, True)
    table = ndtri((np.arange(2 * count) / 2 + 5 / 8) / (count + 1 / 4)).astype(np.float32)
    rows = jnp.arange(len(values))[:, None]
    return jnp.zeros_like(values).at[rows, source].set(jnp.asarray(table)[first + last]), ordered


def diagnose(draws: Array) -> Diagnostics:
    """`draws` has axes (chain, draw, parameter).

    BlackJAX's rank-normalised functions would sort six times, which takes as long as a chain.
    """
    chains, length, size = draws.shape
    half, sd = length // 2, draws.std((0, 1), ddof=1)
    standard = ((draws - draws.mean((0, 1))) / sd).astype(jnp.float32)
    split = jnp.concatenate([standard[:, :half], standard[:, -half:]]).reshape(-1, size).T
    scores, ordered = _normal_scores(split)
    low, median, high = (
        ordered[:, int(q * (2 * chains * half - 1)), None] for q in (0.05, 0.5, 0.95)
    )
    folded, _ = _normal_scores(jnp.abs(split - median))

    def by_chain(function: Callable[..., Array], *series: Array) -> Array:
        stacked = jnp.concatenate(series).reshape(-1, 2 * chains, half)
        return function(stacked, 1, 2).reshape(len(series), size).astype(draws.dtype)

    bulk, mean, *tails = by_chain(effective_sample_size, scores, split, split <= low, split <= high)
    r_hat = by_chain(potential_scale_reduction, scores, folded).max(0)
    return Diagnostics(r_hat, bulk, jnp.minimum(*tails), sd / jnp.sqrt(mean))
