"""How far float32 fits are from float64 fits of the same data."""

import numpy as np

import heckjax as hj

print("| N | rho | same status | estimates, in SEs: median, worst | SEs, relative: median, worst |")
print("|---|---|---|---|---|")
for n, count, rho in [(200, 4000, 0.5), (1000, 4000, 0.5), (1000, 4000, 0.98), (100_000, 40, 0.5)]:
    data = hj.simulate(n, count, rho=rho, seed=32)
    double, single = (hj.fit_many(*data, dtype=dtype) for dtype in ("float64", "float32"))
    both = (double.status == "converged") & (single.status == "converged")
    estimates = (np.abs(single.params - double.params) / double.se)[both].max(1)
    errors = np.abs(single.se / double.se - 1)[both].max(1)
    print(
        f"| {n:,} | {rho} | {(double.status == single.status).mean():.2%} |",
        *(f"{np.median(gap):.0e}, {gap.max():.0e} |" for gap in (estimates, errors)),
    )
