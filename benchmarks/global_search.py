"""How often the search finds the highest interior maximum, on data sets built to be hard.

An independent dense search in `judges/` says where that is. The arguments are the models to try.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from common import gretl_heckit
from hard_samples import KINDS, hard_samples
from judges import judge

import heckjax as hj

SEED = 20270102
SAMPLES = {"heckman": 800, "switching": 300, "varying": 300, "heckprobit": 400}
NO_EXCLUSION = {"beta": [1, 1], "gamma": [0.2, 0.8]}
EXCLUSION = {"beta": [1, 1], "gamma": [0.2, 0.8, 0.8]}
MORE_FOR_HECKMAN = {
    "N = 250": {"n": 250, "rho": -0.3, **NO_EXCLUSION},
    "t(4), N = 250": {"n": 250, "rho": 0.3, "errors": "t", "df": 4, **NO_EXCLUSION},
    "rho = 0.95, N = 100": {"n": 100, "rho": 0.95, **NO_EXCLUSION},
    "rho = 0.99, N = 250": {"n": 250, "rho": 0.99, **EXCLUSION},
}


def fit_varying(X, Z, D, y, search):
    """Only `fit` takes a formula for rho."""
    frame = pd.DataFrame({"x": X[:, 1], "z": Z[:, -1], "d": D, "y": y})
    selection = "d ~ x + z" if Z.shape[1] == 3 else "d ~ x"
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = hj.fit(selection, "y ~ x", frame, varying={"rho": "~ x"}, search=search)
        except hj.DataError:
            return np.nan, "refused"
    return fit.loglik, fit.status


def fit_all(model, data, search="global"):
    """The log-likelihoods and statuses."""
    if model == "varying":
        found = [fit_varying(*sample, search) for sample in zip(*data, strict=True)]
        return tuple(map(np.array, zip(*found, strict=True)))
    fits = hj.fit_many(*data, model=model, search=search)
    return fits.loglik, fits.status


def score(model, kind):
    """Counts for one kind of sample."""
    if kind in MORE_FOR_HECKMAN:
        data = tuple(hj.simulate(datasets=SAMPLES[model], seed=SEED, **MORE_FOR_HECKMAN[kind]))
    else:
        data = hard_samples(model, kind, SAMPLES[model], SEED)
    verdict = judge(model, *data)
    exists, judged = np.isfinite(verdict.interior), ~verdict.separated
    higher = verdict.boundary > verdict.interior
    right = np.where(exists, np.where(higher, "boundary_higher", "converged"), "boundary")

    def hits(loglik):
        return (exists & (np.abs(loglik - verdict.interior) < 1e-3)).sum()

    loglik, status = fit_all(model, data)
    counts = {"samples": judged.sum(), "with a maximum": exists.sum(), "global": hits(loglik)}
    counts["local"] = hits(fit_all(model, data, "local")[0])
    if model == "heckman":
        counts["global, float32"] = hits(hj.fit_many(*data, dtype="float32").loglik)
        counts["gretl"] = hits(gretl_heckit(*data)[0])
    counts["wrong status"] = (judged & (status != right)).sum()
    counts["not converged"] = (status == "not_converged").sum()
    return pd.Series(counts, name=(model, kind))


def main(models):
    cases = [(model, kind) for model in models for kind in KINDS[model]]
    cases += [("heckman", kind) for kind in MORE_FOR_HECKMAN if "heckman" in models]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        counts = pd.DataFrame(pool.map(score, *zip(*cases, strict=True)))
    for table in counts, counts.groupby(level=0).sum(min_count=1):
        for name in table.columns.intersection(["global", "local", "global, float32", "gretl"]):
            table[name] = (table[name] / table["with a maximum"]).map("{:.2%}".format, "ignore")
        print(table.to_string(na_rep="", float_format="{:,.0f}".format), end="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(KINDS))
