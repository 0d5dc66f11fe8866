"""Smallest bulk ESS per second on one core, beside CmdStan and NumPyro's own NUTS.

Each runs 4 chains of 1,000 draws with the same priors. Warm-up counts, and compiling does not.
CMDSTAN must name CmdStan's folder. An argument, "mroz" or "large", runs that workload alone.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd
from arviz import ess
from common import on_one_core, pin, timed
from numpyro import distributions as dist

import heckjax as hj

PRIORS = {
    "selection": dist.Normal(0, 1), "outcome": dist.Normal(0, 1),
    "sigma": dist.HalfNormal(1), "rho": dist.Normal(0, 0.25),
}  # fmt: skip


def mroz():
    data = hj.datasets.mroz().assign(exper_2=lambda f: f.exper**2)
    selection = ["age", "educ", "hushrs", "husage", "huswage", "kids5"]
    outcome = ["age", "educ", "huswage", "exper", "exper_2"]
    frame = ((data - data.mean()) / data.std()).assign(
        d=data.lfp, y=np.log(data.wage.where(data.lfp == 1))
    )
    return frame, selection, outcome


def large():
    design = {"beta": np.resize([0.5, -0.3], 14), "gamma": np.resize([0.3, -0.3], 16)}
    data = hj.simulate(20_000, correlation=0.3, rho=0.3, **design)
    return data.frame(), data.terms["selection"][1:], data.terms["outcome"][1:]


def smallest_ess(draws):
    return min(float(ess(draws[..., j], method="bulk")) for j in range(draws.shape[2]))


def heckjax(frame, selection, outcome, seed):
    formulas = "d ~ " + " + ".join(selection), "y ~ " + " + ".join(outcome)
    return hj.sample(*formulas, frame, priors=PRIORS, seed=seed, progress=False).values[..., :-1]


def numpyro_nuts(X, Z, d, y):
    def model():
        beta = numpyro.sample("beta", PRIORS["outcome"].expand([X.shape[1]]))
        gamma = numpyro.sample("gamma", PRIORS["selection"].expand([Z.shape[1]]))
        sigma = numpyro.sample("sigma", PRIORS["sigma"])
        rho = numpyro.sample("rho", dist.TruncatedNormal(0, 0.25, low=-1, high=1))
        r = (y[d] - X[d] @ beta) / sigma
        log_cdf = jax.scipy.special.log_ndtr
        selected = (
            log_cdf((Z[d] @ gamma + rho * r) / (1 - rho**2) ** 0.5)
            - r**2 / 2
            - jax.numpy.log(sigma)
        )
        numpyro.factor("rows", selected.sum() + log_cdf(-Z[~d] @ gamma).sum())

    @jax.jit
    def chain(key):
        kernel = numpyro.infer.NUTS(model, dense_mass=True)
        mcmc = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=1000, progress_bar=False)
        mcmc.run(key)
        return jax.numpy.column_stack(list(mcmc.get_samples().values()))

    with jax.enable_x64(True):
        compiling, _, compiled = timed(lambda: chain.lower(jax.random.key(0)).compile(), repeats=0)
        seconds, _, draws = timed(
            lambda: np.stack([compiled(jax.random.key(c)) for c in range(4)]), repeats=0
        )
    return compiling, seconds, smallest_ess(draws)


def build_stan(folder):
    shutil.copy(Path(__file__).with_name("heckman.stan"), folder)
    command = ["make", "STAN_CPP_OPTIMS=true", "STANCFLAGS=--O1", str(folder / "heckman")]
    return timed(
        lambda: subprocess.run(command, cwd=os.environ["CMDSTAN"], check=True, capture_output=True),
        0,
    )[0]


def cmdstan(folder, metric, X, Z, d, y):
    sizes = {"n1": d.sum(), "n0": (~d).sum(), "kx": X.shape[1], "kz": Z.shape[1]}
    data = sizes | {"X": X[d], "Z1": Z[d], "Z0": Z[~d], "y": y[d]}
    (folder / "data.json").write_text(json.dumps(data, default=lambda a: a.tolist()))
    seconds, draws = 0, []
    for chain in range(4):
        start = time.perf_counter()
        settings = (
            f"sample algorithm=hmc metric={metric} data file=data.json random seed={chain + 1}"
        )
        on_one_core([str(folder / "heckman"), *settings.split()], folder)
        seconds += time.perf_counter() - start
        draws.append(pd.read_csv(folder / "output.csv", comment="#").filter(regex="[^_]$"))
    return seconds, smallest_ess(np.stack(draws))


def main(names):
    pin(1)
    print("| workload | sampler | seconds | ESS | ESS/s | x CmdStan dense | compile, s |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        building = build_stan(Path(folder))
        for name in names:
            frame, selection, outcome = problem = {"mroz": mroz, "large": large}[name]()
            X, Z = (np.c_[np.ones(len(frame)), frame[terms]] for terms in (outcome, selection))
            arrays = X, Z, frame.d.to_numpy() == 1, frame.y.to_numpy()
            runs = [
                timed(lambda s=s, p=problem: heckjax(*p, s), 0)
                for s in range(8 if name == "mroz" else 2)
            ]
            seconds = np.mean([run[0] for run in runs[1:]])
            rows = {
                "CmdStan, dense metric": (building, *cmdstan(Path(folder), "dense_e", *arrays)),
                "CmdStan, diagonal metric": (building, *cmdstan(Path(folder), "diag_e", *arrays)),
                "NumPyro, dense metric": numpyro_nuts(*arrays),
                "hj.sample": (
                    runs[0][0] - seconds,
                    seconds,
                    np.mean([smallest_ess(run[2]) for run in runs[1:]]),
                ),
            }
            _, base_seconds, base_ess = rows["CmdStan, dense metric"]
            for sampler, (compiling, seconds, size) in rows.items():
                print(
                    f"| {name} | {sampler} | {seconds:.2f} | {size:,.0f} | {size / seconds:,.0f} | "
                    f"{size / seconds * base_seconds / base_ess:.1f} | {compiling:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:] or ["mroz", "large"])
