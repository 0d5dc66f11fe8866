"""Every feature through each interface, at three sizes and on wide designs, with peak memory.

Each case runs in a process of its own, from an empty cache. At each size it runs twice, on
different data: the first run compiles, and the second is the time shown. Arguments choose the
cases whose names contain them.
"""

import os
import resource
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import timed

import heckjax as hj

SIZES = (1000, 30_000, 300_000)
FEWER = (1000, 5000, 50_000)  # for features that fit or evaluate the model a thousand times
WIDE_ROWS = 20_000
TERMS = {
    "usual": "x1 + x2 + x3 + age + age^2 + region",
    "200 columns": " + ".join(f"x{j}" for j in range(1, 199)),
    "500 levels": "x1 + C(county)",
}


def survey(n, layout, seed):
    """A made-up survey, with an outcome of each kind."""
    rng = np.random.default_rng([n, seed])
    k = 198 if layout == "200 columns" else 3
    frame = pd.DataFrame(rng.normal(size=(n, k)), columns=[f"x{j + 1}" for j in range(k)])
    z, u, v = rng.normal(size=(3, n))
    age, psu = rng.integers(18, 65, n), rng.permutation(n) // 20
    d = 0.3 * frame.x1 + 0.01 * (age - 40) + 0.7 * z + u > 0
    latent = 0.5 * frame.x1 + 0.01 * age + 0.5 * u + 0.87 * v
    outcomes = {
        "y": latent * np.sqrt(1 + rng.exponential(0.3, n)),
        "binary": latent > 0.5,
        "band": np.digitize(latent, [0, 1, 2]) + 1,
        "count": rng.poisson(np.exp(latent / 2)),
    }
    columns = {
        "z": z,
        "d": d.astype(int),
        "age": age,
        "region": rng.choice(["north", "east", "south", "west"], n),
        "county": rng.permutation(n) % 500,
        "weight": rng.uniform(1, 3, n),
        "psu": psu,
        "stratum": psu % 10,
        "earnings": latent + d,
    }
    seen = {name: np.where(d, values, np.nan) for name, values in outcomes.items()}
    return pd.concat([frame, pd.DataFrame(columns | seen)], axis=1)


# A case takes the data and the regressors, does what is not to be timed, and returns the work.


def formulas(function, outcome="y", extra="", **options):
    return lambda data, x: partial(
        function, f"d ~ {x} + z", f"{outcome} ~ {x}{extra}", data, **options
    )


fit = partial(formulas, hj.fit)


def after(case, use):
    return lambda data, x: partial(use, case(data, x)())


def match(**options):
    return lambda data, x: partial(hj.match, f"d ~ {x} + z", "earnings", data, **options)


def as_arrays(data, x):
    X = np.column_stack([np.ones(len(data)), data.filter(regex=r"^x\d")])
    return X, np.column_stack([X, data.z]), data.d.to_numpy(bool), data.y.to_numpy()


def fit_many(**options):
    def case(data, x):
        arrays = [np.stack([array] * 8) for array in as_arrays(data, x)]
        return partial(hj.fit_many, *arrays, **options)

    return case


@cache
def jitted_gradient():
    import jax  # only this case needs it directly

    return jax.jit(jax.grad(hj.loglik))


def gradient(data, x):
    X, Z, D, y = as_arrays(data, x)
    theta = np.zeros(X.shape[1] + Z.shape[1] + 2)
    return lambda: jitted_gradient()(theta, X, Z, D, y).block_until_ready()


def study(data, x):
    config = {"replications": 200, "design": {"n": len(data)}, "seed": int(data.age.sum())}
    return partial(hj.run_study, config, tempfile.mkdtemp(), progress=False)


def grid_study(data, x):
    """A cell for each hundred rows of the data."""
    grid = {"rho": np.linspace(-0.9, 0.9, len(data) // 100)}
    config = {"replications": 50, "design": {"n": 200}, "grid": grid}
    return partial(hj.run_study, config, tempfile.mkdtemp(), progress=False)


def heckjax(*words):
    command = [sys.executable, "-m", "heckjax", *map(str, words)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def command(name, *words, ending="csv"):
    def case(data, x):
        path = Path(tempfile.mkdtemp()) / f"survey.{ending}"
        writers = {"csv": data.to_csv, "parquet": data.to_parquet, "xlsx": data.to_excel}
        writers.get(ending, data.to_stata)(path)
        outcome = "earnings" if name == "match" else f"y ~ {x}"
        return heckjax(name, path, "--selection", f"d ~ {x} + z", "--outcome", outcome, *words)

    return case


def study_command(data, x):
    folder = Path(tempfile.mkdtemp())
    (folder / "study.toml").write_text(f"replications = 200\n[design]\nn = {len(data)}")
    return heckjax("study", folder / "study.toml", "--out", folder / "out")


MEAN, BOTH, COLUMNS = "conditional_selected", ("200 columns", "500 levels"), ("200 columns",)
SAMPLE = formulas(hj.sample, progress=False)
CASES = {
    "arrays: simulate, 100 sets": (lambda d, x: partial(hj.simulate, len(d), 100), FEWER, ()),
    "arrays: loglik's gradient": (gradient, SIZES, COLUMNS),
    "arrays: fit_many, 8 sets": (fit_many(), SIZES, COLUMNS),
    "arrays: fit_many, two-step": (fit_many(method="twostep"), SIZES, COLUMNS),
    "arrays: study of 200": (study, FEWER, ()),
    "arrays: study, rows/100 cells": (grid_study, FEWER, ()),
    "fit": (fit(), SIZES, BOTH),
    "fit: two-step": (fit(method="twostep"), SIZES, BOTH),
    "fit: OLS": (fit(method="ols"), SIZES, BOTH),
    "fit: semiparametric": (fit(method="semiparametric"), SIZES, BOTH),
    "fit: survey design": (fit(weights="weight", cluster="psu", strata="stratum"), SIZES, BOTH),
    "fit: varying sigma": (fit(varying={"sigma": "~ x1"}), FEWER, ()),
    "fit: switching": (fit("earnings", model="switching"), SIZES, COLUMNS),
    "fit: treatment": (fit("earnings", " + d", model="treatment"), SIZES, ()),
    "fit: heckprobit": (fit("binary", model="heckprobit"), FEWER, ()),
    "fit: ordered": (fit("band", model="ordered:4"), FEWER, ()),
    "fit: Poisson": (fit("count", model="poisson"), FEWER, ()),
    "fit: Student-t": (fit(model="student_t"), FEWER, ()),
    "fit: Clayton copula": (fit(model="copula:clayton"), FEWER, COLUMNS),
    "result: predict": (after(fit(), lambda f: f.predict(MEAN, level=0.95)), SIZES, BOTH),
    "result: marginal effects": (after(fit(), lambda f: f.marginal_effects(MEAN)), SIZES, BOTH),
    "result: Wald test": (after(fit(), lambda f: f.wald_test("outcome.x1 = 1")), SIZES, BOTH),
    "result: diagnostics": (after(fit(), lambda f: f.diagnostics()), SIZES, BOTH),
    "result: tables": (after(fit(), lambda f: (str(f), hj.compare(f, f).to_latex())), SIZES, BOTH),
    "result: profile interval": (after(fit(), lambda f: f.profile_interval()), SIZES, COLUMNS),
    "result: bootstrap": (after(fit(), lambda f: f.bootstrap()), FEWER, ()),
    "sample": (SAMPLE, FEWER, ()),
    "sample: predictive check": (after(SAMPLE, lambda p: p.predictive_check()), FEWER, ()),
    "propensity": (lambda d, x: partial(hj.propensity, f"d ~ {x} + z", d), SIZES, BOTH),
    "match": (match(), SIZES, BOTH),
    "match: greedy, adjusted": (match(replace=False, bias_adjust=True), SIZES, BOTH),
    "match: kernel": (match(method="kernel"), FEWER, ()),
    "match: balance": (after(match(), lambda m: m.balance()), SIZES, BOTH),
    "command: fit, CSV": (command("fit"), SIZES, BOTH),
    "command: fit, Parquet": (command("fit", ending="parquet"), SIZES, COLUMNS),
    "command: fit, Stata": (command("fit", ending="dta"), SIZES, ()),
    "command: fit, xlsx": (command("fit", ending="xlsx"), FEWER, ()),
    "command: sample": (command("sample"), FEWER, ()),
    "command: match": (command("match"), SIZES, ()),
    "command: study": (study_command, FEWER, ()),
}


def peak_gigabytes(name):
    who = resource.RUSAGE_CHILDREN if name.startswith("command") else resource.RUSAGE_SELF
    return resource.getrusage(who).ru_maxrss / 2**20


def measure(name, layouts):
    """Print the row's cells. Sizes rise, so the peak so far is the last size's own."""
    case, sizes, _ = CASES[name]
    warnings.simplefilter("ignore", hj.HeckjaxWarning)
    for layout in layouts:
        for n in sizes if layout == "usual" else [WIDE_ROWS]:
            first, second = (
                timed(case(survey(n, layout, seed), TERMS[layout]), repeats=0)[0] for seed in (1, 2)
            )
            if n == sizes[0]:
                print(f"{max(first - second, 0):.1f} |", end=" ")
            peak = f" ({peak_gigabytes(name):.1f})" if n != sizes[0] and n != sizes[1] else ""
            print(f"{second:.3g}{peak} |", end=" ", flush=True)


def main(words):
    print("Seconds, and (peak GB).\n")
    print("| feature | most rows | compile | 1,000 rows | a tenth | most |", " | ".join(BOTH), "|")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"HECKJAX_CACHE": folder, "TMPDIR": folder}
        for name, (_, sizes, wide) in CASES.items():
            if words and not any(word in name for word in words):
                continue
            print(f"| {name} | {sizes[-1]:,} |", end=" ", flush=True)
            for layouts in ["usual"], wide:
                if layouts:
                    command = [sys.executable, __file__, "--case", name, *layouts]
                    subprocess.run(command, env=environment, check=True)
            print("| " * (len(BOTH) - len(wide)), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--case"]:
        measure(sys.argv[2], sys.argv[3:])
    else:
        main(sys.argv[1:])
