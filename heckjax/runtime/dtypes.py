"""Precision and keys, whatever the caller's own JAX settings."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from heckjax.runtime.devices import device

KEY_IMPL = "threefry2x32"


def as_key(data: Any) -> jax.Array:
    """Keys cross into compiled code as raw data, which does not depend on JAX's default kind."""
    return jax.random.wrap_key_data(data, impl=KEY_IMPL)


def float_type(dtype: DTypeLike | None) -> np.dtype[Any]:
    """A batch's precision. The default is float64, but on a TPU, which lacks it, float32."""
    if dtype is None:
        return np.dtype(np.float32 if device().platform == "tpu" else np.float64)
    if dtype not in ("float64", "float32", np.float64, np.float32):
        raise ValueError(f"dtype must be 'float64' or 'float32'; got {dtype!r}")
    return np.dtype(dtype)


@contextmanager
def precision(dtype: DTypeLike = np.float64) -> Iterator[None]:
    """Settings for this thread alone, so that results do not depend on the caller's.

    A TPU's float64 is not dependable, so there that work goes to the host's CPU.
    """
    is_double = np.dtype(dtype) == np.float64
    to_host = is_double and device().platform == "tpu"
    with (
        jax.default_device(jax.local_devices(backend="cpu")[0]) if to_host else nullcontext(),
        jax.enable_x64(is_double),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
    ):
        yield
