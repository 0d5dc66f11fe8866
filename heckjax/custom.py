"""`maximize` and `nuts`: ML and NUTS for a log-likelihood of your own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from heckjax.checks import check_count
from heckjax.errors import DataError
from heckjax.estimation.estimators import Estimate, critical_value
from heckjax.estimation.mode import find_mode
from heckjax.solvers.function import FunctionProblem, function_problem
from heckjax.solvers.status import Status

Loglik = Callable[[Array, Any, Any, Any, Any], Array]
LogPrior = Callable[[Array], Array]


def maximize(
    loglik: Loglik,
    start: ArrayLike,
    X: ArrayLike,
    Z: ArrayLike,
    D: ArrayLike,
    y: ArrayLike,
    *,
    optimizer: optax.GradientTransformation | None = None,
    level: float = 0.95,
) -> Estimate:
    """Maximise `loglik(theta, X, Z, D, y)` from `start`, with errors from its Hessian.

    It works under `jit` and `vmap`, and in float64 if JAX has that enabled. The maximum is the
    one that `start` leads to: there is no global search.

    Args:
        loglik: A pure JAX function of a flat vector and the data, which returns a scalar.
        optimizer: An Optax optimiser to use in place of Newton's method.
        level: Of the Wald intervals.

    Returns:
        An `Estimate` keyed "theta", with the log-likelihood among its diagnostics. Its numbers
        are NaN unless its status is `Status.CONVERGED`.
    """
    found = _maximize(loglik, optimizer, critical_value(level), *_arrays(start, X, Z, D, y))
    return _unless_undefined(found)


def nuts(
    key: Array,
    loglik: Loglik,
    start: ArrayLike,
    X: ArrayLike,
    Z: ArrayLike,
    D: ArrayLike,
    y: ArrayLike,
    *,
    log_prior: LogPrior | None = None,
    chains: int = 4,
    draws: int = 1000,
    level: float = 0.95,
) -> Estimate:
    """Sample the posterior of `loglik(theta, X, Z, D, y)` by NUTS, near the mode `start` leads to.

    It works under `jit` and `vmap`, and in float64 if JAX has that enabled.

    Args:
        loglik: A pure JAX function of a flat, unbounded vector and the data.
        log_prior: A function of theta, such as a NumPyro `log_prob`. Its values are summed. The
            default is flat.
        draws: Of each chain.
        level: Of the central intervals.

    Returns:
        An `Estimate` keyed "theta": posterior means and standard deviations, and `draws` with
        one chain after another along the last axis. Its status is `Status.POOR_MIXING` if a draw
        diverged or an R-hat is 1.05 or more.
    """
    critical_value(level)
    settings = (
        check_count("chains", chains, 1, 64),
        check_count("draws", draws, 100, 100_000),
        level,
    )
    return _unless_undefined(_nuts(loglik, log_prior, settings, key, *_arrays(start, X, Z, D, y)))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _maximize(
    loglik: Loglik, optimizer: Any, z: float, start: Array, data: tuple[Any, ...]
) -> Estimate:
    mode = find_mode(_problem(loglik, None, start, data), optimizer)
    theta, se, value = (
        jnp.where(mode.status == int(Status.CONVERGED), x, jnp.nan)
        for x in (mode.point, jnp.linalg.norm(mode.whitener, axis=0), mode.value)
    )
    params, errors, lower, upper = (
        {"theta": x} for x in (theta, se, theta - z * se, theta + z * se)
    )
    return Estimate(params, errors, mode.status, lower, upper, {"loglik": value})


@partial(jax.jit, static_argnums=(0, 1, 2))
def _nuts(
    loglik: Loglik,
    log_prior: LogPrior | None,
    settings: tuple[int, int, float],
    key: Array,
    start: Array,
    data: tuple[Any, ...],
) -> Estimate:
    # These import BlackJAX, which a GPU host may lack.
    from heckjax.bayes.estimator import run_chains, summarise
    from heckjax.bayes.posterior import around_mode

    chains, draws, level = settings
    problem = _problem(loglik, log_prior, start, data)
    found = run_chains(key, around_mode(problem, find_mode(problem)), chains, draws, False)
    return summarise(found, problem.status, level, lambda values: {"theta": values})


def _arrays(start: ArrayLike, *data: Any) -> tuple[Array, tuple[Any, ...]]:
    start = jnp.asarray(start, float)
    if start.ndim != 1 or not start.size:
        raise DataError(f"start must be a flat vector; got shape {start.shape}.")
    return start, tuple(array if array is None else jnp.asarray(array) for array in data)


def _problem(
    loglik: Loglik, log_prior: LogPrior | None, start: Array, data: tuple[Any, ...]
) -> FunctionProblem:
    def log_density(theta: Array) -> Array:
        value = jnp.asarray(loglik(theta, *data), theta.dtype)
        if value.shape:
            raise DataError(f"loglik must return the sum over rows; got shape {value.shape}.")
        return value if log_prior is None else value + jnp.sum(log_prior(theta), dtype=theta.dtype)

    rows = max((len(array) for array in data if array is not None and array.ndim), default=1)
    return function_problem(log_density, start, rows)


def _unless_undefined(found: Estimate) -> Estimate:
    """Under `jit` or `vmap` nothing can be raised, and the status says the same."""
    if not isinstance(found.status, jax.core.Tracer) and found.status == int(Status.INVALID_DATA):
        raise DataError(
            "The log-density or its gradient is not finite at `start`. A NaN in y reaches the "
            "gradient even from the unused side of a `where`, so replace it first, as in "
            "jnp.where(D, y, 0)."
        )
    return found
