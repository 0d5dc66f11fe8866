"""Threads that keep every core or accelerator busy."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from heckjax.runtime import devices
from heckjax.runtime.dtypes import precision

Item = TypeVar("Item")
Result = TypeVar("Result")

# While one thread has an accelerator, the others prepare their inputs or store their results.
_THREADS_AN_ACCELERATOR = 4


def in_parallel(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    dtype: DTypeLike = np.float64,
    on_exit: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """Map over every core or accelerator, in order, with few items under way at a time.

    After an error or an interrupt, `on_exit` can tell the items under way to stop early.
    """
    with precision(dtype):
        seats = devices.slots() * (1 if devices.on_cpu() else _THREADS_AN_ACCELERATOR)
    idle: SimpleQueue[Any] = SimpleQueue()
    for device in seats:
        idle.put(device)

    def on_a_device(item: Item) -> Result:
        device = idle.get()
        try:
            with jax.default_device(device), precision(dtype):
                return work(item)
        finally:
            idle.put(device)

    pool = ThreadPoolExecutor(len(seats))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(on_a_device, item))
            if len(pending) > 4 * len(seats):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        on_exit()
        pool.shutdown(cancel_futures=True)
