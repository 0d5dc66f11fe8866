"""Checks on options and sizes. Each error names its cause."""

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from heckjax.errors import DataError, did_you_mean

MOST_COLUMNS = 1000
"""In one equation."""


def check_number(name: str, value: Any, holds: Callable[[float], bool], wanted: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (math.isfinite(value) and holds(float(value)))
    ):
        raise DataError(f"{name} must be {wanted}; got {value!r}.")
    return float(value)


def check_count(name: str, value: Any, least: int, most: int) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not (whole and least <= value <= most):
        raise DataError(f"{name} must be a whole number from {least:,} to {most:,}; got {value!r}.")
    return int(value)


def check_seed(seed: Any) -> int:
    return check_count("seed", seed, 0, 2**63)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise DataError(
            f"{name} must be one of {', '.join(choices)}; got {value!r}."
            f"{did_you_mean(str(value), choices)}"
        )
    return value


def check_vector(name: str, value: Any) -> list[float]:
    if not isinstance(value, list | tuple | np.ndarray) or not 0 < len(value) <= 200:
        raise DataError(f"{name} must be a list of 1 to 200 numbers; got {value!r}.")
    return [check_number(name, v, lambda _: True, "a list of numbers") for v in value]


def _memory() -> float:
    """The bytes that this process may use: the machine's, or less under a cap."""
    limits = [math.inf]
    with suppress(ImportError, OSError, ValueError):  # Windows has none of these
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def check_memory(needed: float, what: str, advice: str) -> None:
    if needed > 1e8 and needed > (memory := _memory()):
        raise DataError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and there is {memory / 1e9:,.1f} GB. "
            f"{advice}"
        )


def bind(
    function: Callable[..., Any], values: Mapping[str, Any], given: int, what: str
) -> dict[str, Any]:
    """Check `values` against the parameters that follow the first `given`, and return them."""
    parameters = list(inspect.signature(function).parameters.values())[given:]
    named = {p.name: p for p in parameters if p.kind != p.VAR_KEYWORD and p.name != "cell_key"}
    for name in values:
        if name not in named and all(p.kind != p.VAR_KEYWORD for p in parameters):
            hint = did_you_mean(name, named) or f" It takes {', '.join(named) or 'none'}."
            raise DataError(f"{what} has no setting {name!r}.{hint}")
    for name, parameter in named.items():
        if name not in values and parameter.default is parameter.empty:
            raise DataError(f"{what} needs a value for {name!r}.")
    return dict(values)
