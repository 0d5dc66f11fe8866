"""ML fits per second, with standard errors, beside gretl's heckit on the same data."""

import resource
import sys

import numpy as np
from common import gretl_heckit, in_fresh_process, pin, timed

import heckjax as hj

# Rows, outcome coefficients, data sets, and how many of them gretl fits.
WORKLOADS = [(1000, 3, 4096, 1000), (10_000, 10, 256, 48), (1_000_000, 10, 1, 1)]


def draw(n, k, count):
    gamma = [0.25, *np.resize([0.4, -0.4], k - 1), 1.0]
    return hj.simulate(n, count, beta=np.resize([1.0, -0.5], k), gamma=gamma, rho=0.5, seed=2027)


def measure(cores, search, layout, n, k, count):
    pin(cores)
    X, Z, D, y = data = draw(n, k, count)
    if layout == "distinct":
        X[..., 1:] *= 2  # the same model, but no column of X now repeats one of Z
    if layout == "formula":
        frame, terms = data.frame(), {name: " + ".join(t[1:]) for name, t in data.terms.items()}
        del X, Z, D, y, data
        formulas = f"d ~ {terms['selection']}", f"y ~ {terms['outcome']}"
        first, best, fits = timed(lambda: hj.fit(*formulas, frame, search=search))
    else:
        first, best, fits = timed(lambda: hj.fit_many(X, Z, D, y, search=search))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(first - best, best / count, peak, np.ravel(fits.loglik)[0])


def main():
    print("| workload | input | search | cores | fits/s | x gretl | compile, s | peak GB |")
    print("|---|---|---|---|---|---|---|---|")
    for n, k, count, for_gretl in WORKLOADS:
        name = f"N = {n:,}, {k} + {k + 1}"
        loglik, seconds = gretl_heckit(*draw(n, k, for_gretl))
        print(f"| {name} | gretl | local | 1 | {1 / seconds.mean():,.4g} | 1 | | |")
        runs = [(1, "arrays"), (1, "distinct"), (2, "arrays") if count > 1 else (1, "formula")]
        for cores, layout in runs:
            for search in ("global", "local"):
                found = in_fresh_process(__file__, cores, search, layout, n, k, count)
                compiling, each, peak, value = found
                assert abs(value - loglik[0]) < 1e-3, "the two programs disagree"
                print(
                    f"| {name} | {layout} | {search} | {cores} | "
                    f"{1 / each:,.{0 if count > 1 else 2}f} | "
                    f"{seconds.mean() / each:.1f} | {compiling:.1f} | {peak:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(*(int(word) if word.isdigit() else word for word in sys.argv[1:]))
    else:
        main()
