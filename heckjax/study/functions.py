"""A user's own designs and estimators, which are plain JAX functions."""

import runpy
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from heckjax.errors import DataError, did_you_mean
from heckjax.estimation.estimators import Estimate
from heckjax.models.likelihood import Data
from heckjax.runtime import Plan
from heckjax.simulation.designs import Design
from heckjax.simulation.drawing import draw_one, split_values
from heckjax.solvers.status import Status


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


@contextmanager
def explaining_traces() -> Iterator[None]:
    """Turn JAX's complaint about a user's function into one that says what to write, and where."""
    try:
        yield
    except jax.errors.JAXTypeError as error:
        libraries = tuple(str(Path(module.__file__ or "").parent) for module in (jax, np))
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if not frame.filename.startswith(libraries)][-1]
        raise DataError(
            f"Line {last.lineno} of {Path(last.filename).name}, in {last.name}(), needs the value "
            "of a traced array. Use jax.numpy in place of numpy or math, jnp.where in place of "
            "`if`, and a whole number for a size."
        ) from error


def check_design(design: Design, key: NDArray[np.uint32]) -> None:
    """A design is traced once, so random numbers from outside JAX would never be drawn again."""
    static, traced = split_values(design)

    def program() -> str:
        draw = jax.jit(partial(draw_one, design.draw, static))
        return str(draw.lower(traced, key, np.uint32(0)).as_text())

    if program() != program():
        raise DataError(
            f"The design {describe(design.draw)} draws random numbers without its key, as "
            "numpy.random does, so every replication would get the same ones. Use jax.random."
        )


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
