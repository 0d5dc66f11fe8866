"""Bootstrap fits in batches. Resampling only changes weights, so no data are copied."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from heckjax.estimation.estimators import ML, OLS, TwoStep
from heckjax.models.likelihood import Data, indices
from heckjax.runtime import as_key, plan_for
from heckjax.runtime.layout import over_batch


class Scheme(NamedTuple):
    """Each pick is uniform over the tickets of one stratum, and a ticket names a unit."""

    low: Array
    high: Array
    tickets: Array
    units: Array
    """Of each row."""
    weights: Array
    """Of each row, for each time that its unit is picked."""


def refit_batch(
    estimator: ML | TwoStep | OLS,
    lockstep: bool,
    data: Data,
    scheme: Scheme | None,
    theta: Array,
    key: Array,
    numbers: Array,
    count: Array,
) -> tuple[dict[str, Array], Array]:
    """Estimates and statuses on resamples, or without a `scheme`, on data drawn from `theta`."""
    family, plan = estimator.family, plan_for(len(data.d), lockstep)

    def one(number: Array) -> tuple[dict[str, Array], Array]:
        own = jax.random.fold_in(as_key(key), number)
        if scheme is None:
            index = indices(family, theta, data, everywhere=True)
            d, y = family.sample(
                own, {name: jnp.broadcast_to(v, data.y.shape) for name, v in index.items()}
            )
            changed = data._replace(
                d=d & (data.d | ("selection" in index)), y=y.astype(data.y.dtype)
            )
        else:
            span = scheme.high - scheme.low
            picks = scheme.tickets[
                scheme.low + (jax.random.uniform(own, span.shape) * span).astype(span.dtype)
            ]
            counts = jnp.zeros(len(scheme.tickets) + 1).at[picks].add(1)
            changed = data._replace(weights=scheme.weights * counts[scheme.units])
        found = estimator(own, changed, plan)
        return dict(found.params), jnp.asarray(found.status)

    return over_batch(one, lockstep, numbers, count)
