"""A study's own programs, compiled for an H100: kernels, traffic and modelled time.

This is a model, not a measurement; kernel_model.py has its rules. It needs no GPU, but it does need
the CUDA wheels (4 GB), so give it an environment of its own. The arguments are cases to run.

    uv run --isolated --extra cuda python benchmarks/gpu_model.py
"""

import os
import sys
from functools import partial
from typing import NamedTuple

os.environ |= {"JAX_PLATFORMS": "cpu", "HECKJAX_LAYOUT": "accelerator", "HECKJAX_CACHE": "off"}

import jax
import numpy as np
from kernel_model import FREE_MEMORY, Counted, compile_for_h100, model

from heckjax import runtime
from heckjax.runtime.batches import USABLE_SHARE, Batch, Capacity
from heckjax.simulation.batching import Arrays, estimate_batch
from heckjax.simulation.drawing import cell_key, draw_batch
from heckjax.study.config import read_config
from heckjax.study.run import chunk_size
from heckjax.study.work import make_job

MILLION = 1_000_000
EASY = {"n": 1000}
HARD = {"n": 1000, "exclusion": 0.0, "errors": "t", "df": 4.0}
WIDE = {"n": 10_000, "beta": [1.0, -0.5] * 5, "gamma": [0.25, *[0.4, -0.4] * 4, 0.4, 1.0]}


class Case(NamedTuple):
    design: dict
    estimator: str
    lanes: int
    batches: int
    """The CPU runs this many batches, of `lanes` each, to count the loops' rounds."""


CASES = {
    "easy": Case(EASY, "ml", 2048, 8),
    "hard": Case(HARD, "ml", 2048, 8),
    "N=10,000": Case(WIDE, "ml", 512, 1),
    "twostep": Case(EASY, "twostep", 2048, 2),
    "nuts": Case(EASY, "nuts", 64, 1),
}


def draw_and_fit(job, estimator, batch):
    """What a study does with a batch."""
    drawn, keys = draw_batch(job.design, job.key, batch)
    return batch.run(estimate_batch, (estimator,), keys, Arrays(*drawn[:4]), job.sharing)


def count_rounds(job, estimator, case):
    """The two programs, each with its loops' rounds in the slowest of the CPU's batches."""
    programs = {}

    class OnCPU(Batch):
        def run(self, function, static, *arguments):
            counted = programs.setdefault(function, Counted(partial(function, *static, True)))
            return counted(*arguments, np.int32(self.length))

    for first in range(0, case.lanes * case.batches, case.lanes):
        draw_and_fit(job, estimator, OnCPU(first, case.lanes, case.lanes))
    return [counted.trips for counted in programs.values()]


def compile_widest(job, estimator, width):
    """The two programs at the width that a study settles on, and the memory that they need."""
    programs = []

    class OnH100(Batch):
        def run(self, function, static, *arguments):
            whole, shapes = partial(function, *static, True), (*arguments, np.int32(self.length))
            programs.append(compile_for_h100(whole, shapes))
            return programs[-1].out_info

    draw_and_fit(job, estimator, OnH100(0, width, width))
    needed = max(
        m.argument_size_in_bytes + m.temp_size_in_bytes + m.output_size_in_bytes
        for m in (program.memory_analysis() for program in programs)
    )
    if needed > USABLE_SHARE * FREE_MEMORY:
        return compile_widest(job, estimator, width // 2)
    return programs, width, needed


def prepare(case):
    config = read_config({"design": case.design, "estimators": [case.estimator]})
    design, (method,) = config.cells[0].design, config.methods.values()
    job = make_job(design, cell_key(1, design.values), None)
    width = chunk_size(config, job, Capacity(True, FREE_MEMORY, 1), MILLION)
    return count_rounds(job, method.estimator, case), *compile_widest(job, method.estimator, width)


def main(names):
    print(f"Modelled, not measured. jax {jax.__version__}\n")
    print(
        "| case | lanes | GB | kernels a batch | MB a replication | of which draws "
        "| seconds a million | of which draws |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name in names:
        with runtime.precision():
            rounds, programs, width, needed = prepare(CASES[name])
        draws, fits = map(model, programs, rounds)
        total, batches = draws + fits, -(-MILLION // width)
        print(
            f"| {name} | {width:,} | {needed / 1e9:.0f} | {total.kernels:,.0f} "
            f"| {total.traffic / width / 1e6:,.2f} | {draws.traffic / width / 1e6:.2f} "
            f"| {total.seconds * batches:,.2f} | {draws.seconds * batches:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
