"""Priors: the user's NumPyro distributions, and defaults that follow the data's scale."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import constraints

from heckjax.errors import DataError, did_you_mean
from heckjax.models import Family, Parameter
from heckjax.models.likelihood import Data, blocks, designs, observed_outcome
from heckjax.numerics.linalg import matmul, whiten
from heckjax.solvers.generic import basis_of

WIDTH = 2.5
"""The default priors' standard deviation, in units of the outcome's (or of 1, for a probit)."""


class Target(NamedTuple):
    """What one given prior applies to."""

    equation: str
    places: tuple[int, ...]
    """Within the equation."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The prior's support, on the scale of theta."""


@dataclass(frozen=True)
class Priors:
    """The given priors, apart from their numbers, which are traced so as to change freely."""

    targets: tuple[Target, ...]
    structure: Any


def parse_prior(text: str) -> dist.Distribution:
    """A NumPyro distribution from text such as "Normal(0, 1)". No code is run."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise SyntaxError("write it as in Normal(0, 1)")
        if call.func.id not in dist.__all__ or not call.func.id[0].isupper():
            raise SyntaxError(
                f"NumPyro has no such distribution.{did_you_mean(call.func.id, dist.__all__)}"
            )
        options = {str(word.arg): float(ast.literal_eval(word.value)) for word in call.keywords}
        return getattr(dist, call.func.id)(
            *(float(ast.literal_eval(a)) for a in call.args), **options
        )
    except (SyntaxError, ValueError, TypeError) as error:
        raise DataError(f"Cannot read the prior {text!r}: {error}") from error


def describe(prior: dist.Distribution) -> str:
    def shown(value: Any) -> str:
        return f"{float(value):g}" if np.ndim(value) == 0 else "[...]"

    base = getattr(prior, "base_dist", None)
    names = [name for name in prior.arg_constraints if name in vars(prior)]
    parts = [shown(getattr(prior, name)) for name in names]
    if isinstance(base, dist.Distribution) and "Truncated" in type(prior).__name__:
        parts.insert(0, describe(base))
    return f"{type(prior).__name__}({', '.join(parts)})"


def _support(prior: dist.Distribution, key: Any) -> tuple[Any, Any]:
    support = prior.support
    support = support.base_constraint if isinstance(support, constraints.independent) else support
    low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    bounded = hasattr(support, "lower_bound") or hasattr(support, "upper_bound")
    if support.is_discrete or not (bounded or isinstance(support, type(constraints.real))):
        raise DataError(f"The prior for {key!r} must be continuous, on an interval or on the line.")
    return np.asarray(low, float), np.asarray(high, float)


def resolve(
    family: Family, terms: Mapping[str, Sequence[str]], given: Mapping[Any, Any] | None
) -> tuple[Priors, list[Any], dict[Any, dist.Distribution]]:
    """The priors' static part, their numbers, and the distributions by their keys in normal form.

    A prior for a term overrides one for its block.
    """
    if not isinstance(given or {}, Mapping):
        raise DataError("priors must be a dict, such as {'rho': Normal(0, 0.25)}.")
    constants = {p.name: p for p in family.parameters if p.name not in terms}
    known: list[Any] = [
        *family.equations,
        *((e, t) for e in family.equations for t in terms.get(e, ())),
    ]
    chosen = {}
    for key, prior in (given or {}).items():
        key = tuple(key.split(":", 1)) if isinstance(key, str) and ":" in key else key
        key = key[1] if isinstance(key, tuple) and key[0] == "error" else key
        if key not in known:
            raise DataError(f"The model has no parameter {key!r}.{did_you_mean(str(key), known)}")
        chosen[key] = parse_prior(prior) if isinstance(prior, str) else prior
        if not isinstance(chosen[key], dist.Distribution):
            raise DataError(f"The prior for {key!r} must be a NumPyro distribution, not {prior!r}.")

    targets, priors = [], []
    for key, prior in chosen.items():
        if isinstance(key, tuple):
            equation, places = key[0], [list(terms[key[0]]).index(key[1])]
        else:
            equation, own = key, terms.get(key, [key])
            places = [j for j, term in enumerate(own) if (key, term) not in chosen]
        if prior.shape() not in ((), (len(places),)):
            raise DataError(
                f"The prior for {key!r} has shape {prior.shape()}, for {len(places)} terms."
            )
        low, high = (np.broadcast_to(end, len(places)) for end in _support(prior, key))
        if parameter := constants.get(equation):
            low, high = np.maximum(low, parameter.low), np.minimum(high, parameter.high)
            if not (low < high).all():
                raise DataError(
                    f"The prior for {key!r} has no mass in ({parameter.low:g}, {parameter.high:g})."
                )
            with np.errstate(divide="ignore"):
                low, high = parameter.link(low), parameter.link(high)
        if places:
            targets.append(
                Target(equation, tuple(places), tuple(low.tolist()), tuple(high.tolist()))
            )
            priors.append(prior)
    numbers, structure = jax.tree.flatten(priors)
    return Priors(tuple(targets), structure), [np.asarray(x, float) for x in numbers], chosen


def default_for(parameter: Parameter, spread: Any) -> dist.Distribution:
    """For a constant error parameter, on its natural scale."""
    if parameter.prior:
        with jax.ensure_compile_time_eval():
            return parse_prior(parameter.prior)
    if parameter.is_scale:
        return dist.HalfNormal(WIDTH * spread, validate_args=False)
    if parameter.high < np.inf:
        return dist.Uniform(parameter.low, parameter.high, validate_args=False)
    if parameter.low > -np.inf:
        return dist.TruncatedCauchy(
            parameter.low, 2 * np.exp(parameter.start), low=parameter.low, validate_args=False
        )
    return dist.Normal(0.0, 4 * WIDTH, validate_args=False)


def outcome_moments(family: Family, data: Data) -> tuple[Array, Array]:
    """The mean and the spread that the default priors follow."""
    weights = jnp.where(family.rows_used("y", data.d), data.row_weights, 0)
    if not family.outcomes:
        return jnp.zeros((), weights.dtype), jnp.ones((), weights.dtype)
    rough = jnp.where(weights > 0, family.rough_index(observed_outcome(family, data)), 0)
    mean = jnp.average(rough, weights=weights)
    spread = jnp.sqrt(jnp.average((rough - mean) ** 2, weights=weights))
    return mean, spread if any(p.is_scale for p in family.parameters) else jnp.ones_like(spread)


def log_prior(
    family: Family, priors: Priors, numbers: list[Array], data: Data
) -> Callable[[Array], Array]:
    """The prior's log-density in theta, up to a constant, which is all that truncation changes."""
    where, matrices = blocks(family, data), designs(family, data)
    mean, spread = outcome_moments(family, data)
    given = list(zip(priors.targets, jax.tree.unflatten(priors.structure, numbers), strict=True))
    constants = {p.name: p for p in family.parameters if p.name not in matrices}
    moments: dict[str, Any] = {"selection": (0.0, 1.0)} | {
        o.name: (mean, spread) for o in family.outcomes
    }
    moments |= {
        p.name: (jnp.log(spread) if p.is_scale else p.start, 1 / WIDTH) for p in family.parameters
    }

    quadratics = {}
    for name in family.equations:
        taken = [j for target in priors.targets if target.equation == name for j in target.places]
        if len(taken) == data.width(name):
            continue
        if name in constants:
            given.append((Target(name, (0,), (), ()), default_for(constants[name], spread)))
            continue
        # Independent normals on the coefficients of orthonormal regressors: a prior on the index,
        # the same however the regressors are scaled, centred or combined.
        used = jnp.where(family.rows_used(name, data.d), data.row_weights, 0)
        centre, scale = moments[name]
        basis = basis_of(matrices[name], used, centre * jnp.ones_like(used), scaled=False)
        root = basis.inverse / (WIDTH * scale)
        if taken:  # integrate out the terms that have a prior of their own
            own = whiten(root[np.array(taken)].T, lambda c: c).columns
            root -= matmul(matmul(root, own), own.T)
        quadratics[name] = basis.centre, root

    def log_density(theta: Array) -> Array:
        total = jnp.zeros((), theta.dtype)
        for name, (centre, root) in quadratics.items():
            total -= (matmul(theta[where[name]] - centre, root) ** 2).sum() / 2
        for target, prior in given:
            value = theta[where[target.equation]]
            value = value if len(target.places) == len(value) else value[np.array(target.places)]
            if parameter := constants.get(target.equation):
                total += jnp.log(parameter.slope(value)).sum()
                value = parameter.natural(value)
            total += prior.log_prob(value).sum()
        return total

    return log_density
