"""From theta to what is reported: error parameters on their natural scale, then derived ones."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.estimation.ml import MLFit
from heckjax.estimation.ols import OLSFit
from heckjax.estimation.twostep import TwoStepFit
from heckjax.models.family import AnyArray, Family
from heckjax.numerics.linalg import diagonal


class Reported(NamedTuple):
    values: Array
    se: Array
    """NaN for the two-step's sigma and rho."""
    jacobian: Array
    """Of the values in theta."""


@cache
def derived_names(family: Family) -> tuple[str, ...]:
    scalars = {p.name: jax.ShapeDtypeStruct((), jnp.float32) for p in family.parameters}
    return tuple(jax.eval_shape(family.derived, scalars))


def natural(family: Family, blocks: dict[str, slice], theta: Array) -> Array:
    index = {p.name: theta[blocks[p.name].start] for p in family.parameters}
    for parameter in family.parameters:
        theta = theta.at[blocks[parameter.name].start].set(parameter.natural(index[parameter.name]))
    derived = family.derived(index)
    return jnp.append(theta, jnp.array([derived[name] for name in sorted(derived)], theta.dtype))


def by_name(family: Family, blocks: dict[str, slice], reported: Array) -> dict[str, Array]:
    """A vector for each equation, and a scalar for each error parameter."""
    places: dict[str, slice | int] = dict(blocks)
    sizes = {p.name: blocks[p.name].stop - blocks[p.name].start for p in family.parameters}
    places |= {name: blocks[name].start for name, size in sizes.items() if size == 1}
    places |= {
        name: i for i, name in enumerate(derived_names(family), blocks[family.equations[-1]].stop)
    }
    return {name: reported[place] for name, place in places.items()}


def report(family: Family, blocks: dict[str, slice], fit: MLFit | OLSFit | TwoStepFit) -> Reported:
    values, push = jax.linearize(lambda theta: natural(family, blocks, theta), fit.theta)
    jacobian = jax.vmap(push, out_axes=1)(jnp.eye(len(fit.theta), dtype=values.dtype))
    if not isinstance(fit, TwoStepFit):
        root = jax.vmap(push, in_axes=1)(fit.root)
        return Reported(values, jnp.sqrt((root**2).sum(0)), jacobian)
    known = np.ones(len(values), bool)
    known[[blocks[parameter.name].start for parameter in family.parameters]] = False
    return Reported(values, jnp.where(known, jnp.sqrt(diagonal(fit.cov)), jnp.nan), jacobian)


def interval(
    low: AnyArray, high: AnyArray, value: AnyArray, se: AnyArray, z: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """A Wald interval formed on the link's scale, so that it stays within (low, high)."""
    xp = value.__array_namespace__()
    below, above = value - low, high - value
    one_sided = xp.isinf(high)
    # The log of the distance to one bound, or the log-odds of the place between two.
    factor = xp.exp(z * se * (1 / below + 1 / above))

    def end(factor: AnyArray, sign: int) -> AnyArray:
        bounded = xp.where(one_sided, below * factor, (high - low) / (1 + above / (below * factor)))
        return xp.where(xp.isinf(low), value + sign * z * se, low + bounded)

    return end(1 / factor, -1), end(factor, 1)
