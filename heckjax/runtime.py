"""Where compiled code meets a device: precision, compilation, and one thread for each core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from queue import SimpleQueue
from threading import Lock
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from heckjax.cache import cached

KEY_IMPL = "threefry2x32"

Item = TypeVar("Item")
Result = TypeVar("Result")

# Where each core has work of its own, XLA on one thread runs its small kernels at two thirds of
# the cost. A lone call may use every core, and is seldom repeated enough to repay more optimising.
_CPU_OPTIONS: dict[bool, dict[str, Any]] = {
    False: {"xla_cpu_multi_thread_eigen": False},
    True: {"xla_backend_optimization_level": 1},
}
_COMPILING = Lock()


def as_key(data: Any) -> jax.Array:
    """Keys cross into compiled code as raw data, which does not depend on JAX's default kind."""
    return jax.random.wrap_key_data(data, impl=KEY_IMPL)


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    if dtype is None or dtype not in ("float64", "float32", np.float64, np.float32):
        raise ValueError(f"dtype must be 'float64' or 'float32'; got {dtype!r}")
    return np.dtype(dtype)


@contextmanager
def precision(dtype: DTypeLike = np.float64) -> Iterator[None]:
    """Settings for this thread alone, so that results do not depend on the caller's."""
    with (
        jax.enable_x64(np.dtype(dtype) == np.float64),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
    ):
        yield


def device() -> Any:
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_cpu() -> bool:
    return bool(device().platform == "cpu")


def run(
    function: Callable[..., Result], static: tuple[Any, ...], *arguments: Any, alone: bool = False
) -> Result:
    """`function(*static, *arguments)`, compiled once for each value of `static` and each shape.

    A call that is `alone` has the machine to itself.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((x.shape, x.dtype) for x in leaves)
    with _COMPILING:
        entry = _entry(function, static, tree, shapes, device(), jax.config.jax_enable_x64, alone)
    return entry(*arguments)


def compute(function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
    """One call, in float64, from NumPy arrays to NumPy arrays."""
    with precision():
        return jax.device_get(run(function, static, *arguments, alone=True))


class _Entry:
    """One program. Threads that want it at the same time wait for a single compilation."""

    def __init__(self, compile_: Callable[[], Any]) -> None:
        self._compile, self._lock = compile_, Lock()
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            if self._compiled is None:
                self._compiled = self._compile()
        return self._compiled(*arguments)


@lru_cache(maxsize=256)
def _entry(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    tree: Any,
    shapes: Any,
    device: Any,
    x64: bool,
    alone: bool,
) -> _Entry:
    def compile_() -> Any:
        arguments = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*s) for s in shapes])
        lowered = jax.jit(partial(function, *static)).lower(*arguments)
        return lowered.compile(_CPU_OPTIONS[alone] if device.platform == "cpu" else None)

    signature = f"{tree} {shapes} {x64} {_CPU_OPTIONS[alone]}"
    return _Entry(partial(cached, function, static, signature, device, compile_))


def lanes() -> list[Any]:
    """A device for each thread that can usefully run at once."""
    if not on_cpu():
        return list(jax.local_devices(backend=device().platform))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [device()] * (cores or 1)


def in_parallel(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    dtype: DTypeLike = np.float64,
    on_exit: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """Map over every core or accelerator, in order, with few items under way at a time.

    After an error or an interrupt, `on_exit` can tell the items under way to stop early.
    """
    devices = lanes()
    idle: SimpleQueue[Any] = SimpleQueue()
    for lane in devices:
        idle.put(lane)

    def on_a_lane(item: Item) -> Result:
        lane = idle.get()
        try:
            with precision(dtype), jax.default_device(lane):
                return work(item)
        finally:
            idle.put(lane)

    pool = ThreadPoolExecutor(len(devices))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(on_a_lane, item))
            if len(pending) > 4 * len(devices):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        on_exit()
        pool.shutdown(cancel_futures=True)
