"""What a study folder records about itself, and whether a config may add to it."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from heckjax import __version__, runtime
from heckjax.errors import DataError
from heckjax.runtime import KEY_IMPL
from heckjax.study.config import Config, as_json
from heckjax.study.executors import Executor
from heckjax.study.functions import UserEstimator
from heckjax.study.store import FORMAT, Manifest, Store
from heckjax.study.work import Job, Task, Work

_RANDOM = {"generator": KEY_IMPL, "partitionable": True}


def versions() -> dict[str, str]:
    """Of what computes the results."""
    found = {name: version(name) for name in ("jax", "jaxlib", "optax", "numpy", "pyarrow")}
    return found | {"heckjax": __version__, "device": runtime.device().device_kind}


def make_manifest(
    config: Config, jobs: Sequence[Job], run: dict[str, str], old: Manifest | None
) -> Manifest:
    earlier = old["versions"] if old else []
    cells = [
        {
            "id": cell.id, "label": cell.label, "varied": cell.varied, "values": cell.design.values,
            "key": job.key, "terms": job.terms, "checksum": job.checksum,
        }
        for cell, job in zip(config.cells, jobs, strict=True)
    ]  # fmt: skip
    function = config.given["design"].get("function", "")
    manifest = {
        "format": FORMAT,
        "config": config.given,
        "config_folder": str(config.folder) if ":" in function else None,
        "built_in_design": config.cells[0].design.terms is not None,
        "dtype": config.given["dtype"],
        "random": _RANDOM,
        "versions": earlier if run in earlier else [*earlier, run],
        "estimators": {name: method.settings for name, method in config.methods.items()},
        "cells": cells,
    }
    return as_json(manifest)


def same_draws(stored: Sequence[float], now: Sequence[float], dtype: str) -> bool:
    rtol = 1e-10 if dtype == "float64" else 1e-4
    return len(stored) == len(now) and np.allclose(stored, now, rtol=rtol, atol=0)


def check_extends(
    store: Store, old: Manifest | None, new: Manifest, work: Work, executor: Executor
) -> None:
    """Refuse unless every stored result is one that the new config would compute too."""
    if old is not None and (reason := _conflict(store, old, new, work, executor)):
        raise DataError(
            f"{store.folder} holds a different study: {reason}. Nothing was changed. A config may "
            "add replications, cells and estimators; for other changes, choose another folder."
        )


def _conflict(
    store: Store, old: Manifest, new: Manifest, work: Work, executor: Executor
) -> str | None:
    positions = {cell["id"]: i for i, cell in enumerate(new["cells"])}
    for cell in old["cells"]:
        for name, settings in old["estimators"].items():
            if not (stored := store.ranges(cell["id"], name)):
                continue
            for key in ("seed", "dtype", "level"):
                if old["config"][key] != new["config"][key]:
                    return f"its {key} is {old['config'][key]}, not {new['config'][key]}"
            if new["estimators"].get(name) != settings:
                return f"it has the estimator {name!r} with settings {settings}"
            if (most := max(claimed.stop for claimed, _ in stored)) > new["config"]["replications"]:
                return f"it already has {most:,} replications"
            if cell["id"] not in positions:
                nearest = min((_differences(cell, other) for other in new["cells"]), key=len)
                return f"it has a cell with {', '.join(nearest)}, which this config lacks"
            position = positions[cell["id"]]
            if cell["terms"] != new["cells"][position]["terms"]:
                return f"its terms are {cell['terms']}"
            if not same_draws(cell["checksum"], work.jobs[position].checksum, work.dtype):
                return "its design drew other data from the same keys"
            is_users = isinstance(work.estimators[name], UserEstimator)
            if is_users and not _same_estimates(store, cell["id"], position, name, work, executor):
                return f"its estimator {name!r} gave other results on the same data"
    return None


def _differences(stored: Manifest, other: Manifest) -> list[str]:
    ours, theirs = stored["values"], other["values"]
    return [f"{k} = {ours.get(k, 'unset')}" for k in ours | theirs if ours.get(k) != theirs.get(k)]


def _same_estimates(
    store: Store, cell: str, position: int, name: str, work: Work, executor: Executor
) -> bool:
    """A function is known by what it computes, since its text may hide closures and globals."""
    stored = next(store.chunks(cell, name), None)
    if stored is None:
        return True
    stored, first = stored.slice(0, 16), stored["replication"][0].as_py()
    task = Task(position, range(first, first + len(stored)), (name,), len(stored))
    again = executor.call(work.do, task)[name]
    rtol = 1e-7 if work.dtype == "float64" else 1e-3
    return again.schema.names == stored.schema.names and all(
        np.allclose(a, b, rtol=rtol, atol=0, equal_nan=True)
        for a, b in zip(stored.columns[2:], again.columns[2:], strict=True)
    )
