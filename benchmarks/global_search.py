"""How often each program finds the highest interior maximum, on data sets built to be hard."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import gretl_heckit
from judges import judge as dense_judge

import heckjax as hj

NO_EXCLUSION = {"beta": [1, 1], "gamma": [0.2, 0.8]}
EXCLUSION = {"beta": [1, 1], "gamma": [0.2, 0.8, 0.8]}
KINDS = {
    "no exclusion, N = 100": {"n": 100, "rho": 0.5, **NO_EXCLUSION},
    "no exclusion, N = 250": {"n": 250, "rho": -0.3, **NO_EXCLUSION},
    "t(3) errors, N = 100": {"n": 100, "rho": 0.7, "errors": "t", "df": 3, **NO_EXCLUSION},
    "t(4) errors, N = 250": {"n": 250, "rho": 0.3, "errors": "t", "df": 4, **NO_EXCLUSION},
    "rho = 0.95, N = 100": {"n": 100, "rho": 0.95, **NO_EXCLUSION},
    "rho = 0.99, N = 250": {"n": 250, "rho": 0.99, **EXCLUSION},
}


def judge(design, count, seed):
    """Data sets with an interior maximum, each program's hits, and heckjax's wrong statuses."""
    data = hj.simulate(datasets=count, seed=seed, **design)
    interior, boundary, *_ = dense_judge("heckman", *data)
    exists = np.isfinite(interior)
    status = np.where(
        exists, np.where(boundary > interior, "boundary_higher", "converged"), "boundary"
    )
    fits = [
        hj.fit_many(*data),
        hj.fit_many(*data, search="local"),
        hj.fit_many(*data, dtype="float32"),
    ]
    logliks = [*(fit.loglik for fit in fits), gretl_heckit(*data)[0]]
    hits = [(exists & (np.abs(loglik - interior) < 1e-3)).sum() for loglik in logliks]
    return np.array([exists.sum(), *hits, (fits[0].status != status).sum()])


def main(count=800, seed=20270102):
    with ThreadPoolExecutor(2) as pool:
        rows = dict(
            zip(KINDS, pool.map(lambda d: judge(d, count, seed), KINDS.values()), strict=True)
        )
    rows["all"] = sum(rows.values())
    print("| kind | with a maximum | global | local | global, float32 | gretl | wrong statuses |")
    print("|---|---|---|---|---|---|---|")
    for kind, (total, *hits, wrong) in rows.items():
        print(f"| {kind} | {total:,} |", *(f"{hit / total:.2%} |" for hit in hits), f"{wrong} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
