"""Running a study on this machine's cores or accelerators, or on a Dask cluster."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, Protocol, TypeVar

from heckjax import runtime
from heckjax.errors import require
from heckjax.runtime.batches import Capacity
from heckjax.runtime.devices import on_cpu
from heckjax.study.work import Tables, Task, Work

Item = TypeVar("Item")
Result = TypeVar("Result")
Save = Callable[[Task, Tables], None]


class Executor(Protocol):
    """All of a study's JAX runs through one, so a cluster's client never opens a device."""

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result: ...

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], dtype: str
    ) -> list[Result]: ...

    def capacity(self, dtype: str) -> Capacity: ...

    def run(self, work: Work, tasks: Iterable[Task], save: Save) -> None: ...


class Local:
    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], dtype: str
    ) -> list[Result]:
        return list(runtime.in_parallel(function, items, dtype))

    def capacity(self, dtype: str) -> Capacity:
        with runtime.precision(dtype):
            return Capacity.here()

    def run(self, work: Work, tasks: Iterable[Task], save: Save) -> None:
        # Each thread saves its own chunk, so an interrupt loses nothing that was finished.
        for _ in runtime.in_parallel(lambda task: save(task, work.do(task)), tasks, work.dtype):
            pass


class Cluster:
    """Workers send their tables back, so they need no shared disk. Dask reruns lost tasks."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self._submit(function, *arguments).result()

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], dtype: str
    ) -> list[Result]:
        futures = [self._submit(_in_precision, dtype, function, item) for item in items]
        return [future.result() for future in futures]

    def capacity(self, dtype: str) -> Capacity:
        """One worker's device stands for all. Each narrows its own batches if it must."""
        capacity, threads_run_apart = self.call(_in_precision, dtype, _worker_capacity)
        threads = self.client.nthreads()
        slots = sum(threads.values()) if threads_run_apart else len(threads)
        return capacity._replace(slots=max(slots, 1))

    def run(self, work: Work, tasks: Iterable[Task], save: Save) -> None:
        # A task, not a scattered value: the scheduler can remake it after losing a worker.
        shared = self.client.submit(bytes, _pickled(work), key=f"study-{uuid.uuid4()}")
        waiting, under_way = iter(tasks), dict[Any, Task]()
        finished = require("distributed", "dask").as_completed(loop=self.client.loop)

        def top_up() -> None:
            room = 4 * max(sum(self.client.nthreads().values()), 4) - len(under_way)
            for task in islice(waiting, max(room, 0)):
                future = self.client.submit(_do_on_a_worker, shared, task, pure=False)
                under_way[future] = task
                finished.add(future)

        try:
            top_up()
            for future in finished:
                save(under_way.pop(future), future.result())
                top_up()
        finally:
            self.client.cancel(list(under_way))

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """As bytes, since Dask would take the arguments apart and look for tasks in them."""
        return self.client.submit(_call_on_a_worker, _pickled((function, arguments)), pure=False)


@contextmanager
def executor_for(scheduler: Any) -> Iterator[Executor]:
    """`scheduler` is None, a Dask `Client`, or a scheduler's address."""
    if scheduler is None:
        yield Local()
        return
    distributed = require("distributed", "dask")
    with ExitStack() as stack:
        if not isinstance(scheduler, distributed.Client):
            scheduler = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        yield Cluster(scheduler)


def _pickled(value: Any) -> bytes:
    return require("cloudpickle", "dask").dumps(value)


def _in_precision(dtype: str, function: Callable[..., Result], *arguments: Any) -> Result:
    with runtime.precision(dtype):
        return function(*arguments)


def _worker_capacity() -> tuple[Capacity, bool]:
    return Capacity.here(), on_cpu()


def _call_on_a_worker(call: bytes) -> Any:
    function, arguments = pickle.loads(call)
    return function(*arguments)


@lru_cache(maxsize=4)
def _unpickled(work: bytes) -> Work:
    """Once for each worker, since a fresh copy of a user's function would compile afresh."""
    return pickle.loads(work)


def _do_on_a_worker(work: bytes, task: Task) -> Tables:
    return _unpickled(work).do(task)
