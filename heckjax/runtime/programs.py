"""Compiled programs, each built once for a function, its settings and its shapes."""

from collections.abc import Callable
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeVar

import jax
from jax.experimental import xla_metadata

from heckjax.runtime.cache import cached
from heckjax.runtime.devices import device
from heckjax.runtime.dtypes import precision

Result = TypeVar("Result")

# Where each core has work of its own, XLA on one thread runs its small kernels at two thirds of
# the cost. A lone call may use every core, and is seldom repeated enough to repay more optimising.
_CPU_OPTIONS: dict[bool, dict[str, Any]] = {
    False: {"xla_cpu_multi_thread_eigen": False, "xla_cpu_prefer_vector_width": 512},
    True: {"xla_backend_optimization_level": 1},
}
_COMPILING = Lock()


def run(
    function: Callable[..., Result], static: tuple[Any, ...], *arguments: Any, alone: bool = False
) -> Result:
    """`function(*static, *arguments)`, compiled once for each value of `static` and each shape.

    A call that is `alone` has the machine to itself.
    """
    return program(function, static, arguments, alone)(*arguments)


def program(
    function: Callable[..., Any], static: tuple[Any, ...], arguments: Any, alone: bool = False
) -> Any:
    """The compiled program that `run` calls."""
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((x.shape, x.dtype) for x in leaves)
    with _COMPILING:
        entry = _entry(function, static, tree, shapes, device(), jax.config.jax_enable_x64, alone)
    return entry.compiled()


def as_one_kernel(function: Callable[[], Result]) -> Result:
    """Call `function` as a single piece of machine code on a CPU, as XLA runs a shorter loop.

    Otherwise each of its operations is scheduled apart, which on short vectors costs more than the
    arithmetic. It must hold no sort, scatter or library call, so never pass a user's code.
    """
    if jax.__version_info__[:2] != (0, 12):  # 0.11 fails to compile it, and later ones are untried
        return function()
    marks = {"xla_cpu_small_call": "true", "inlineable": "false"}
    return xla_metadata.xla_metadata_call(function, **marks)()


def compute(function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
    """One call, in float64, from NumPy arrays to NumPy arrays."""
    with precision():
        return jax.device_get(run(function, static, *arguments, alone=True))


class _Entry:
    """One program. Threads that want it at the same time wait for a single compilation."""

    def __init__(self, compile_: Callable[[], Any]) -> None:
        self._compile, self._lock = compile_, Lock()
        self._compiled: Any = None

    def compiled(self) -> Any:
        with self._lock:
            if self._compiled is None:
                self._compiled = self._compile()
        return self._compiled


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
