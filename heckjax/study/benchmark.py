"""`heckjax benchmark`: time a study on the devices at hand, and check it against the CPU."""

import os
import platform
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from heckjax import runtime
from heckjax.checks import check_count
from heckjax.estimation.estimators import ML
from heckjax.runtime import devices
from heckjax.runtime.batches import Batch, in_batches
from heckjax.simulation.batching import Arrays, estimate_batch, guess_sharing
from heckjax.simulation.drawing import draw_batch
from heckjax.study.columns import chunk_table, fields, parameters
from heckjax.study.config import MOST_REPLICATIONS, read_config
from heckjax.study.manifest import versions
from heckjax.study.run import run_study
from heckjax.study.study import Study

DESIGNS = {
    "exclusion restriction": {"n": 1000},
    "none, t(4) errors": {"n": 1000, "exclusion": 0.0, "errors": "t", "df": 4.0},
}
_CHECKED = 512
# How far estimates may lie from the CPU's in float64, in standard errors.
_TOLERANCES = {"float64": 1e-4, "float32": 0.05}


class Trial(NamedTuple):
    design: str
    seconds: float
    """To draw, fit, store, summarise and report."""
    compiling: float
    same_status: float
    worst_estimate: float
    """In standard errors."""
    worst_error: float
    """Of a standard error, relative to it."""


class Benchmark(NamedTuple):
    replications: int
    dtype: str
    trials: list[Trial]

    @property
    def agrees(self) -> bool:
        tolerance = _TOLERANCES[self.dtype]
        return all(t.same_status >= 0.99 and t.worst_estimate < tolerance for t in self.trials)

    def __str__(self) -> str:
        return "\n".join([*_machine(), "", *self._table()])

    def _table(self) -> Iterator[str]:
        yield f"ML with the global search: {self.replications:,} replications in {self.dtype}."
        yield ""
        yield (
            "| design, N = 1,000 | seconds | a second | compile, s | same status "
            "| worst estimate, in SEs | worst SE, relative |"
        )
        yield "|---|---|---|---|---|---|---|"
        for t in self.trials:
            yield (
                f"| {t.design} | {t.seconds:.2f} | {self.replications / t.seconds:,.0f} "
                f"| {t.compiling:.1f} | {t.same_status:.1%} | {t.worst_estimate:.0e} "
                f"| {t.worst_error:.0e} |"
            )
        yield ""
        verdict = "agree with" if self.agrees else "DO NOT AGREE WITH"
        checked = min(self.replications, _CHECKED)
        yield f"The first {checked:,} results {verdict} the CPU's, in float64, on the same data."


def benchmark(replications: int | None = None, dtype: str | None = None) -> Benchmark:
    """By default, a million replications on an accelerator, and 20,000 on a CPU."""
    if replications is None:
        replications = 20_000 if devices.on_cpu() else 1_000_000
    count = check_count("replications", replications, 2, MOST_REPLICATIONS)
    dtype = runtime.float_type(dtype).name
    return Benchmark(count, dtype, [_trial(name, count, dtype) for name in DESIGNS])


def _machine() -> Iterator[str]:
    found, slots = versions(), devices.slots()
    kind = found.pop("device")
    layout = "accelerator" if runtime.in_lockstep() else "cpu"
    memory = "" if devices.on_cpu() else f", {devices.free_memory() / 1e9:.0f} GB free on each"
    yield f"- Devices: {len(slots)} x {kind}{memory}, in the {layout} layout"
    yield f"- Host: {platform.system()} on {platform.machine()}, {devices.cores()} cores"
    yield f"- Python {platform.python_version()}, " + ", ".join(map(" ".join, found.items()))
    if flags := os.environ.get("XLA_FLAGS"):
        yield f"- XLA_FLAGS: {flags}"


def _trial(name: str, replications: int, dtype: str) -> Trial:
    config = {"design": DESIGNS[name], "estimators": ["ml"], "dtype": dtype}
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for run in ("first", "second"):
            start = time.perf_counter()
            study = run_study(config, Path(folder, run), replications=replications, progress=False)
            seconds.append(time.perf_counter() - start)
        ((_, _, stored),) = study.tables()
    gaps = _gaps(stored.slice(0, _CHECKED), _on_the_cpu(config, study, min(replications, _CHECKED)))
    return Trial(name, seconds[1], max(seconds[0] - seconds[1], 0), *gaps)


def _on_the_cpu(config: dict[str, Any], study: Study, count: int) -> pa.Table:
    """The study's first replications, drawn on its device, and fitted one by one in float64."""
    design, (cell,) = read_config(config).cells[0].design, study.manifest["cells"]

    def draw(batch: Batch) -> Arrays:
        return Arrays(*draw_batch(design, np.array(cell["key"], np.uint32), batch)[0][:4])

    X, Z, D, y = in_batches(draw, count, (1000, 7), config["dtype"])
    arrays, keys = (
        Arrays(X.astype(float), Z.astype(float), D, y.astype(float)),
        np.zeros((count, 2), np.uint32),
    )
    with jax.default_device(jax.local_devices(backend="cpu")[0]), runtime.precision():
        found, _ = runtime.run(
            estimate_batch, (ML(), False), keys, arrays, guess_sharing(arrays), np.int32(count)
        )
    return chunk_table(jax.device_get(found), {}, range(count), cell["terms"], 0.95)


def _gaps(table: pa.Table, reference: pa.Table) -> tuple[float, float, float]:
    """The share of equal statuses, and among those, the worst estimate and standard error."""
    same = np.equal(table["status"].to_pylist(), reference["status"].to_pylist())
    ours, theirs = (
        np.array([fields(each, label)[:2] for label in parameters(table)])[..., same]
        for each in (table, reference)
    )
    gaps = np.abs(ours - theirs) / theirs[:, 1:]
    # Where the CPU has a standard error, a NaN on the device must count against it.
    worst = np.where(np.isnan(theirs[:, 1:]), 0, gaps).max((0, 2), initial=0)
    return float(same.mean()), float(worst[0]), float(worst[1])
