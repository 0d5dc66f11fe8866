"""How long a user waits: a new process, a further fit, and twenty different specifications."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import in_fresh_process, timed

import heckjax as hj

SELECTION = "lfp ~ nwifeinc + educ + exper + exper^2 + age + kids5 + kids618"
OUTCOME = "log(wage) ~ educ + exper + exper^2"
MORE = ["kids5", "age", "nwifeinc", "kids618", "C(city)", "huswage", "unem", "motheduc", "husage"]


def median_seconds(work, count):
    return np.median([timed(work, repeats=0)[0] for _ in range(count)])


def in_a_notebook():
    mroz, fit = hj.datasets.mroz(), hj.fit

    def specifications():
        for i in range(20):
            selection = " + ".join(["lfp ~ educ + exper", *MORE[: 1 + i % 9]])
            outcome = " + ".join(["log(wage) ~ educ", "exper", "exper^2"][: 1 + i % 3])
            fit(selection, outcome, mroz.sample(753 - 15 * i, random_state=i))

    twenty, _, _ = timed(specifications, repeats=0)
    print(twenty, median_seconds(partial(fit, SELECTION, OUTCOME, mroz), 200))


def main():
    def python(*words):
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        hj.write_examples(folder)
        model = Path(folder) / "mroz.csv", "--selection", SELECTION, "--outcome", OUTCOME
        fit, sample = (partial(python, "-m", "heckjax", name, *model) for name in ("fit", "sample"))

        def from_empty(work):
            os.environ["HECKJAX_CACHE"] = tempfile.mkdtemp(dir=folder)
            return work()

        def study():
            config, out = Path(folder) / "quickstart.toml", tempfile.mkdtemp(dir=folder)
            python("-m", "heckjax", "study", config, "--out", out)

        imports = median_seconds(partial(python, "-c", "import jax, pandas, formulaic"), 7)
        print("| job | empty cache, s | warm cache, s |\n|---|---|---|")
        print(f"| `import jax, pandas, formulaic` | | {imports:.2f} |")
        asking = median_seconds(partial(python, "-m", "heckjax", "--help"), 7)
        print(f"| `heckjax --help` | | {asking:.2f} |")
        for name, work, count in ("fit", fit, 5), ("sample", sample, 1), ("study", study, 1):
            cold = median_seconds(partial(from_empty, work), count)
            warm = median_seconds(work, count)
            print(f"| `heckjax {name}` | {cold:.1f} | {warm:.2f} ({warm / imports:.2f}x imports) |")
        notebook = partial(in_fresh_process, __file__, "notebook")
        (cold, _), (warm, further) = from_empty(notebook), notebook()
        print(f"| 20 specifications in a notebook | {cold:.1f} | {warm:.2f} |")
        print(f"| a further `hj.fit` | | {further:.4f} |")


if __name__ == "__main__":
    in_a_notebook() if sys.argv[1:] else main()
