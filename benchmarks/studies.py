"""Whole studies (draw, fit, store, summarise, report) beside a gretl loop, and how they scale."""

import resource
import sys
import tempfile

from common import gretl, in_fresh_process, pin, timed

import heckjax as hj

GRETL_REPLICATIONS = 2000
GRETL_LOOP = f"""
    nulldata 1000
    matrix B = zeros({GRETL_REPLICATIONS}, 14)
    set stopwatch
    loop i = 1..{GRETL_REPLICATIONS}
        series x1 = normal()
        series x2 = normal()
        series z1 = normal()
        series u = normal()
        series d = 0.25 + 0.5*x1 - 0.5*x2 + z1 + u > 0
        series y = d ? 1 + x1 - 0.5*x2 + 0.5*u + sqrt(0.75)*normal() : NA
        heckit y const x1 x2 ; d const x1 x2 z1 --quiet
        B[i,] = $coeff[1:7]' ~ $stderr[1:7]'
    endloop
    matrix S = meanc(B) | sdc(B)
    matrix R = {{$stopwatch}}"""


def study(n, replications, **config):
    with tempfile.TemporaryDirectory() as out:
        config |= {"replications": replications, "estimators": ["ml"], "design": {"n": n}}
        return hj.run_study(config, out, progress=False).summary()


def measure(cores, n, replications):
    pin(cores)
    first, small, _ = timed(lambda: study(n, 8), repeats=1)
    seconds, _, _ = timed(lambda: study(n, replications), repeats=0)
    print(first - small, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def main():
    rate = GRETL_REPLICATIONS / gretl(GRETL_LOOP).item()
    print("| N | replications | cores | seconds | a second | x gretl | compile, s | peak GB |")
    print("|---|---|---|---|---|---|---|---|")
    print(f"| 1,000 | {GRETL_REPLICATIONS:,} (gretl) | 1 | | {rate:,.0f} | 1 | | |")
    runs = [(1, 1000, 150_000), (2, 1000, 150_000), (2, 200, 250_000), (2, 200, 1_000_000)]
    for cores, n, count in runs:
        compiling, seconds, peak = in_fresh_process(__file__, cores, n, count)
        ratio = f"{count / seconds / rate:.1f}" if n == 1000 else ""
        print(
            f"| {n:,} | {count:,} | {cores} | {seconds:.1f} | {count / seconds:,.0f} | {ratio} | "
            f"{compiling:.1f} | {peak:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(*map(int, sys.argv[1:]))
    else:
        main()
