"""A million replications at N = 1,000 on the default device, and its accuracy against the CPU.

An argument sets another count, which is how to try this script without a GPU.
"""

import sys

import jax
import numpy as np
from common import timed
from studies import study

import heckjax as hj

count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
print(f"{jax.local_device_count()} x {jax.devices()[0].device_kind}, jax {jax.__version__}")
data = hj.simulate(1000, min(count, 4096))
with jax.default_device(jax.devices("cpu")[0]):
    reference = hj.fit_many(*data)

print(
    "| dtype | study, s | compile, s | same status | worst estimate, in SEs | worst SE, relative |"
)
print("|---|---|---|---|---|---|")
for dtype in ("float64", "float32"):
    first, later, _ = timed(lambda dtype=dtype: study(1000, count, dtype=dtype), repeats=1)
    fits = hj.fit_many(*data, dtype=dtype)
    print(
        f"| {dtype} | {later:.2f} | {first - later:.1f} | "
        f"{(fits.status == reference.status).mean():.2%} | "
        f"{np.nanmax(np.abs(fits.params - reference.params) / reference.se):.0e} | "
        f"{np.nanmax(np.abs(fits.se / reference.se - 1)):.0e} |"
    )
