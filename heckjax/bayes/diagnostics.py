"""Convergence diagnostics (Vehtari and others 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from blackjax.diagnostics import effective_sample_size, potential_scale_reduction
from jax import Array, lax
from scipy.special import ndtri

from heckjax.models.family import AnyArray


class Diagnostics(NamedTuple):
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    mcse: Array
    """Of the mean."""


class Sorted(NamedTuple):
    """A row for each parameter: its standardised draws, with each chain split in two."""

    values: AnyArray
    order: AnyArray
    folded: AnyArray
    """The distances from the median."""
    folded_order: AnyArray


def sort_draws(draws: AnyArray) -> Sorted:
    """`draws` has axes (chain, draw, parameter). Eager callers pass NumPy, which sorts faster.

    BlackJAX's rank-normalised functions would sort six times, which takes as long as a chain.
    """
    xp, half = draws.__array_namespace__(), draws.shape[1] // 2
    split = xp.concat([draws[:, :half], draws[:, -half:]]).reshape(-1, draws.shape[2])
    pooled = draws.reshape(-1, draws.shape[2])
    values = ((split - pooled.mean(0)) / pooled.std(0, ddof=1)).T.astype(xp.float32)
    order = xp.argsort(values, axis=1, stable=False)
    middle = (values.shape[1] - 1) // 2
    folded = xp.abs(values - xp.take_along_axis(values, order[:, middle, None], 1))
    return Sorted(values, order, folded, xp.argsort(folded, axis=1, stable=False))


def _normal_scores(values: Array, order: Array) -> tuple[Array, Array]:
    """Each row's ranks as normal quantiles, with ties averaged, and the row in order."""
    count, ordered = values.shape[1], jnp.take_along_axis(values, order, 1)
    place = jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32), values.shape)
    changes = ordered[:, 1:] != ordered[:, :-1]
    first = lax.cummax(jnp.where(jnp.pad(changes, ((0, 0), (1, 0))), place, 0), axis=1)
    last = lax.cummin(jnp.where(jnp.pad(changes, ((0, 0), (0, 1))), place, count - 1), 1, True)
    table = ndtri((np.arange(2 * count) / 2 + 5 / 8) / (count + 1 / 4)).astype(np.float32)
    rows = jnp.arange(len(values))[:, None]
    return jnp.zeros_like(values).at[rows, order].set(jnp.asarray(table)[first + last]), ordered


def diagnose(draws: Array, ranked: Sorted) -> Diagnostics:
    (chains, length, size), split = draws.shape, ranked.values
    half, sd = length // 2, draws.std((0, 1), ddof=1)
    scores, ordered = _normal_scores(split, ranked.order)
    folded, _ = _normal_scores(ranked.folded, ranked.folded_order)
    low, high = (ordered[:, int(q * (split.shape[1] - 1)), None] for q in (0.05, 0.95))

    def by_chain(function: Callable[..., Array], *series: Array) -> Array:
        stacked = jnp.concatenate(series).reshape(-1, 2 * chains, half)
        return function(stacked, 1, 2).reshape(len(series), size).astype(draws.dtype)

    bulk, mean, *tails = by_chain(effective_sample_size, scores, split, split <= low, split <= high)
    r_hat = by_chain(potential_scale_reduction, scores, folded).max(0)
    return Diagnostics(r_hat, bulk, jnp.minimum(*tails), sd / jnp.sqrt(mean))
