"""A user's own designs and estimators, which are plain JAX functions."""

import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax import Array

from heckjax.errors import DataError, did_you_mean
from heckjax.estimation.estimators import Estimate
from heckjax.estimation.problem import Plan
from heckjax.estimation.status import Status
from heckjax.models.likelihood import Data


def resolve(function: Any, folder: Path) -> Callable[..., Any]:
    """A callable itself, or the one that "file.py:name" points to from `folder`."""
    if callable(function):
        return function
    file, _, name = str(function).rpartition(":")
    if not file.endswith(".py") or not (path := folder / file).is_file():
        raise DataError(
            f"function must be 'file.py:name', for a file in {folder}; got {function!r}."
        )
    names = _run_file(path.resolve(), path.read_bytes())
    if not callable(names.get(name)):
        raise DataError(f"{path} defines no function {name!r}.{did_you_mean(name, names)}")
    return names[name]


@lru_cache(maxsize=16)
def _run_file(path: Path, source: bytes) -> dict[str, Any]:
    """Keyed by the source, so that an edit is seen and an unchanged file keeps its compilations."""
    return runpy.run_path(str(path))


def describe(function: Any) -> str:
    return function if isinstance(function, str) else getattr(function, "__name__", "a function")


@dataclass(frozen=True)
class UserEstimator:
    """Adapts `function(key, X, Z, D, y, **options) -> Estimate` to the estimator seam."""

    function: Callable[..., Estimate]
    options: tuple[tuple[str, Any], ...]

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        X, Z = (data.columns[:, data.picks[name]] for name in ("outcome", "selection"))
        found = self.function(key, X, Z, data.d, data.y, **dict(self.options))
        if not (isinstance(found, Estimate) and isinstance(found.params, Mapping) and found.params):
            raise DataError(
                f"The estimator {describe(self.function)} must return "
                "heckjax.Estimate(params={'outcome': ...}, se={'outcome': ...})."
            )
        params = {name: jnp.asarray(value, float) for name, value in found.params.items()}

        def like_params(named: Mapping[str, Array] | None) -> dict[str, Array]:
            for name, value in (named or {}).items():
                if name not in params or jnp.shape(value) != params[name].shape:
                    raise DataError(
                        f"{describe(self.function)}: {name!r} does not match its params."
                    )
            return {k: jnp.zeros_like(v) + (named or {}).get(k, jnp.nan) for k, v in params.items()}

        # A fit that gave no number has failed, whatever it says.
        failed = ~jnp.stack([jnp.isfinite(value).any() for value in params.values()]).any()
        status = jnp.where(failed & (found.status == 0), Status.NOT_CONVERGED, found.status)
        lower, upper = (
            None if end is None else like_params(end) for end in (found.lower, found.upper)
        )
        return Estimate(params, like_params(found.se), status, lower, upper, found.diagnostics)
