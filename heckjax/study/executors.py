"""Running a study's tasks on this machine's cores or GPUs, or on a Dask cluster."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from heckjax import runtime
from heckjax.errors import require
from heckjax.estimation.estimators import Estimator
from heckjax.study.work import Job, Task, compute

Tables = dict[str, pa.Table]
Save = Callable[[Task, Tables], None]


class Work(NamedTuple):
    jobs: Sequence[Job]
    estimators: Mapping[str, Estimator]
    level: float
    dtype: str

    def do(self, task: Task) -> Tables:
        estimators = {name: self.estimators[name] for name in task.estimators}
        with runtime.precision(self.dtype):
            return compute(self.jobs[task.cell], estimators, task.replications, self.level)


def run_here(work: Work, tasks: Iterable[Task], save: Save) -> None:
    # Each thread saves its own chunk, so an interrupt loses nothing that was finished.
    for _ in runtime.in_parallel(lambda task: save(task, work.do(task)), tasks):
        pass


@lru_cache(maxsize=4)
def _unpickled(work: bytes) -> Work:
    """Once for each worker, since a fresh copy of a user's function would compile afresh."""
    return pickle.loads(work)


def _on_a_worker(work: bytes, task: Task) -> Tables:
    return _unpickled(work).do(task)


def run_on_dask(work: Work, tasks: Iterable[Task], save: Save, cluster: Any) -> None:
    """Workers send their tables back, so they need no shared disk. Dask reruns lost tasks."""
    distributed, cloudpickle = (require(name, "dask") for name in ("distributed", "cloudpickle"))
    with ExitStack() as stack:
        client = cluster
        if not isinstance(cluster, distributed.Client):
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        # A task, not a scattered value: the scheduler can remake it after losing a worker.
        shared = client.submit(bytes, cloudpickle.dumps(work), key=f"study-{uuid.uuid4()}")
        waiting, under_way = iter(tasks), dict[Any, Task]()
        finished = distributed.as_completed(loop=client.loop)
        stack.callback(lambda: client.cancel(list(under_way)))

        def top_up() -> None:
            room = 4 * max(sum(client.nthreads().values()), 4) - len(under_way)
            for task in islice(waiting, max(room, 0)):
                future = client.submit(_on_a_worker, shared, task, pure=False)
                under_way[future] = task
                finished.add(future)

        top_up()
        for future in finished:
            save(under_way.pop(future), future.result())
            top_up()
