"""A fit's time on one core, beside a floor from its operations and this machine's rates.

The floor is one read of the data, the multiply-adds of every pass over the rows at the rate of a
large matrix product, and the normal tail of each row in each pass at its rate in cache. Symmetric
products count once. Nothing is allowed for small matrices, copies or calls.
"""

import os
from collections import Counter
from unittest.mock import patch

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jax
import numpy as np
from common import pin, timed
from fits import WORKLOADS, draw

import heckjax as hj
from heckjax import runtime
from heckjax.numerics import normal
from heckjax.runtime import programs
from heckjax.solvers import machine, rows


def multiply_adds_a_second(dtype):
    a = np.ones((1024, 1024), dtype)
    return 1024**3 / timed(lambda: a @ a, repeats=5)[1]


def tails_a_second(dtype):
    def repeat(t):
        return jax.lax.fori_loop(0, 1000, lambda _, t: t + 1e-6 * sum(normal.tail(t)), t)

    t = np.linspace(-3, 3, 2048, dtype=dtype)
    return 1000 * len(t) / timed(lambda: runtime.compute(repeat, (), t), repeats=5)[1]


def bytes_a_second():
    a = np.ones(50_000_000)
    return a.nbytes / timed(lambda: a @ a)[1]


def passes(data, search):
    """The mean number of sums over a data set's rows, by precision."""
    counts = Counter()

    def counting(sums):
        def counted(self, *arguments):
            jax.debug.callback(lambda: counts.update([self.basis.dtype.name]))
            return sums(self, *arguments)

        return counted

    programs._entry.cache_clear()
    with (
        patch.object(machine, "as_one_kernel", lambda loop: loop()),  # it admits no callback
        patch.object(rows.Products, "sums", counting(rows.Products.sums)),
        patch.object(rows.Blocks, "sums", counting(rows.Blocks.sums)),
    ):
        hj.fit_many(*data, search=search)
        jax.effects_barrier()
    programs._entry.cache_clear()
    return {dtype: counts[dtype] / len(data[0]) for dtype in ("float32", "float64")}


def main():
    pin(1)
    products, tails = (
        {dtype: rate(dtype) for dtype in ("float32", "float64")}
        for rate in (multiply_adds_a_second, tails_a_second)
    )
    bandwidth = bytes_a_second()
    for dtype in products:
        print(f"{dtype}: {products[dtype]:.2g} multiply-adds and {tails[dtype]:.2g} tails a second")
    print(f"memory: {bandwidth:.2g} bytes a second\n")
    print("| N | search | passes: float32, float64 | floor, ms | fit, ms | x floor |")
    print("|---" * 6 + "|")
    for n, k, count, _ in WORKLOADS:
        data, m = list(draw(n, k, min(count, 512))), k + 2
        gram = m * (m + 1) / 2
        for search in ("global", "local"):
            seconds = timed(lambda d=data, s=search: hj.fit_many(*d, search=s))[1] / len(data[0])
            made = passes([array[:64] for array in data], search)
            # One float64 pass, and one more product, only make the columns orthonormal.
            newton = made | {"float64": made["float64"] - 1}
            a_row = 8 * (2 * k + 2) / bandwidth + 2 * gram / products["float64"]
            a_row += sum(
                p * ((gram + 3 * m) / products[t] + 1 / tails[t]) for t, p in newton.items()
            )
            print(
                f"| {n:,} | {search} | {newton['float32']:.1f}, {newton['float64']:.1f} | "
                f"{1e3 * n * a_row:.3g} | {1e3 * seconds:.3g} | {seconds / (n * a_row):.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
