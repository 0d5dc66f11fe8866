"""The log-posterior, in unbounded coordinates of unit scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.bayes.priors import Priors, log_prior
from heckjax.estimation.mode import Mode
from heckjax.models import Family
from heckjax.models.likelihood import Data
from heckjax.numerics.linalg import matmul
from heckjax.runtime import Plan
from heckjax.solvers.function import FunctionProblem
from heckjax.solvers.likelihoods import make_problem
from heckjax.solvers.problem import Derivatives, Problem, by_autodiff, differentiable

_SPREAD = 0.5
"""A standard deviation that suits the spacing and the span of a ridge's nodes."""


@dataclass(frozen=True)
class Posterior:
    """It has what Newton's method needs, so that can trace its ridge."""

    likelihood: Problem
    log_density: Callable[[Array], Array]
    theta: Callable[[Array], Array]
    dependence: tuple[int, ...]

    @property
    def size(self) -> Array:
        return self.likelihood.size

    @property
    def start(self) -> Array:
        return jnp.zeros_like(self.likelihood.start)

    def needs_float64(self, point: Array) -> bool:
        return True

    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives:
        return by_autodiff(self.log_density, point)


def around_mode(problem: FunctionProblem, mode: Mode) -> Posterior:
    """The posterior whose log-density is the problem's function, whitened at its mode.

    Where no maximum was found, any scale will do: NUTS is exact, and its diagnostics will tell.
    """
    is_usable = jnp.isfinite(mode.whitener).all() & (mode.value >= problem.function(problem.start))
    centre = jnp.where(is_usable, mode.point, problem.start)
    root = jnp.where(is_usable, mode.whitener, jnp.eye(len(centre), dtype=centre.dtype))

    def theta(point: Array) -> Array:
        return centre + matmul(point / _SPREAD, root)

    scaled = replace(problem, size=jnp.full_like(problem.size, _SPREAD**-2))
    return Posterior(scaled, lambda point: problem.function(theta(point)), theta, ())


def _between(free: Array, low: np.ndarray, high: np.ndarray, softness: Array) -> tuple[Array, Any]:
    """Map the line into (low, high), bending only near a wall. Returns the log-Jacobian too."""
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
    above, below = (free - low) / softness, (high - free) / softness
    from_low = low + softness * (jax.nn.softplus(above) - has_high * jax.nn.softplus(-below))
    from_high = high - softness * (jax.nn.softplus(below) - has_low * jax.nn.softplus(-above))
    nearer_low = has_low & (~has_high | (above < below))
    bounded = jnp.where(nearer_low, from_low, jnp.where(has_high, from_high, free))
    return bounded, (
        has_low * jax.nn.log_sigmoid(above) + has_high * jax.nn.log_sigmoid(below)
    ).sum()


def make_posterior(
    family: Family, priors: Priors, numbers: list[Array], data: Data, plan: Plan
) -> Posterior:
    # A gradient is so little work that a second loop over the rows would cost more than it saves.
    plan = plan._replace(products=False, selection_width=None)
    # In lockstep, a choice of precision at each gradient would compute both.
    plan = plan._replace(mixed=plan.mixed and not plan.lockstep)
    problem = make_problem(family, data, plan)
    loglik, prior = differentiable(problem, exact=False), log_prior(family, priors, numbers, data)
    centre, push = jax.linearize(problem.theta, problem.start)
    stretch = jax.vmap(push)(jnp.eye(len(centre), dtype=centre.dtype))

    # A prior with a narrower support than its parameter's would be a cliff for NUTS.
    low, high = np.full((2, len(centre)), [[-np.inf], [np.inf]], centre.dtype)
    for target in priors.targets:
        places = problem.blocks[target.equation].start + np.array(target.places)
        low[places], high[places] = target.low, target.high
    softness = jnp.minimum(2 * jnp.sqrt((stretch**2).sum(0) / problem.size), (high - low) / 4)
    walled = bool(np.isfinite([low, high]).any())
    centre = jnp.clip(centre, low, high)

    def place(point: Array) -> tuple[Array, Array | float]:
        free = centre + matmul(point, stretch)
        return _between(free, low, high, softness) if walled else (free, 0.0)

    def log_density(point: Array) -> Array:
        theta, log_jacobian = place(point)
        return loglik(problem.point(theta)) + prior(theta) + log_jacobian

    return Posterior(
        problem, log_density, lambda point: place(point)[0], problem.geometry.dependence
    )
