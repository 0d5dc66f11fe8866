"""How many data sets a compiled program takes at a time, and running it batch by batch."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from threading import RLock
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from heckjax.numerics.trees import head, joined
from heckjax.runtime import devices
from heckjax.runtime.dtypes import precision
from heckjax.runtime.layout import in_lockstep
from heckjax.runtime.programs import program
from heckjax.runtime.threads import in_parallel

# A CPU's batch stays in cache, and is long enough to hide the cost of a call.
_CPU_BYTES, _CPU_WIDEST = 16 << 20, 256
# An accelerator's first try allows each data set this many copies of itself. Past the widest,
# launching kernels is a small share of the time, and more lanes only delay the first results.
_COPIES, _WIDEST = 5, 1 << 17
USABLE_SHARE = 0.8
"""Of the free memory. The allocator loses some between its blocks."""
_TURNS: dict[Any, RLock] = defaultdict(RLock)


class Capacity(NamedTuple):
    """What a machine or a cluster can take on."""

    lockstep: bool
    memory: int
    """The free bytes of one device."""
    slots: int
    """The batches that can run at once."""

    @staticmethod
    def here() -> "Capacity":
        with _turn_on_the_device():  # so that no other batch is holding memory
            return Capacity(in_lockstep(), devices.free_memory(), len(devices.slots()))

    def width(self, rows: int, columns: int, left: int) -> int:
        """The width to try first, for `left` data sets of this shape."""
        each = 8 * rows * (columns + 2)
        if not self.lockstep:  # its loop stops at the last data set, so spare room costs nothing
            return min(_power_of_two_within(_CPU_BYTES / each), _CPU_WIDEST)
        widest = min(_power_of_two_within(USABLE_SHARE * self.memory / each / _COPIES), _WIDEST)
        batches = self.slots * -(-left // (widest * self.slots))
        return _rounded_up(-(-left // batches))


def _power_of_two_within(limit: float) -> int:
    return 1 << max(int(limit).bit_length() - 1, 0)


def _rounded_up(count: int) -> int:
    """To three binary digits, so that similar counts share a compilation."""
    unit = max(_power_of_two_within(count) // 4, 1)
    return -(-count // unit) * unit


class _TooWideError(Exception):
    """A program's own memory analysis says that it needs more than the device has free."""

    def __init__(self, share_that_fits: float) -> None:
        self.share_that_fits = share_that_fits


class Batch(NamedTuple):
    """Items `first` to `first + count`, in a program with room for `width`."""

    first: int
    length: int
    width: int

    @property
    def numbers(self) -> Any:
        return (self.first + np.arange(self.width)).astype(np.uint32)

    def run(self, function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
        """`function(*static, lockstep, *arguments, length)`, compiled."""
        lockstep, arguments = in_lockstep(), (*arguments, np.int32(self.length))
        compiled = program(function, (*static, lockstep), arguments)
        if lockstep and self.width > 1 and (analysis := compiled.memory_analysis()):
            to_send = sum(x.nbytes for x in jax.tree.leaves(arguments) if isinstance(x, np.ndarray))
            needed = analysis.temp_size_in_bytes + analysis.output_size_in_bytes + to_send
            if needed > (room := USABLE_SHARE * devices.free_memory()):
                raise _TooWideError(room / needed)
        return compiled(*arguments)


class Batcher:
    """Does one kind of work in batches, and narrows them for good if the device lacks room."""

    def __init__(self, width: int) -> None:
        self.width = width

    def map(self, work: Callable[[Batch], Any], items: range) -> Any:
        """What `work` gives for each item, joined, as NumPy arrays."""
        parts, first = [], items.start
        while first < items.stop:
            width = self.width
            batch = Batch(first, min(width, items.stop - first), width)
            try:
                with _turn_on_the_device():
                    parts.append(head(work(batch), batch.length))
                first += batch.length
            except _TooWideError as error:
                self._narrow_to(_power_of_two_within(width * error.share_that_fits))
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                if width == 1:
                    raise MemoryError("The device has no room for even one data set.") from error
                self._narrow_to(width // 2)
        return joined(parts)

    def _narrow_to(self, width: int) -> None:
        self.width = min(self.width, width)


def _turn_on_the_device() -> AbstractContextManager[Any]:
    """An accelerator holds one batch at a time, since each is sized for all its free memory."""
    return nullcontext() if devices.on_cpu() else _TURNS[devices.device()]


def in_batches(
    work: Callable[[Batch], Any], total: int, shape: tuple[int, int], dtype: DTypeLike = np.float64
) -> Any:
    """`work` for `total` data sets of `shape`, rows by columns, on every core or accelerator."""
    with precision(dtype):
        capacity = Capacity.here()
    batcher = Batcher(capacity.width(*shape, total))
    each = min(batcher.width, -(-total // capacity.slots))
    parts = (range(first, min(first + each, total)) for first in range(0, total, each))
    return joined(in_parallel(lambda items: batcher.map(work, items), parts, dtype))
