"""From a data frame to a standard error on one core, beside R's Matching and MatchIt.

MATCHIT_RSCRIPT names an Rscript that has MatchIt 4.7, if the default one does not.
"""

import os
import tempfile

import numpy as np
import pandas as pd
from common import on_one_core, pin, timed

import heckjax as hj

FORMULA = "d ~ x1 + x2 + x3"
MATCHING = f"""library(Matching); f <- read.csv("data.csv")
    seconds <- system.time({{score <- predict(glm({FORMULA}, binomial, f))
        m <- Match(f$y, f$d, score, distance.tolerance = 0)}})[3]
    cat(seconds, m$est)"""
MATCHIT = f"""library(MatchIt); f <- read.csv("data.csv")
    seconds <- system.time(m <- matchit({FORMULA}, f, link = "linear.logit"))[3]
    cat(seconds, mean(f$y[f$d == 1]) - weighted.mean(f$y, m$weights * (1 - f$d)))"""


def draw(n, ties=False):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(3, n)).round(0 if ties else 8)
    d = [0.6, 0.4, -0.8] @ x - 1.2 + rng.logistic(size=n) > 0
    return pd.DataFrame(
        {
            "d": d.astype(int),
            "y": x.sum(0) + d + rng.normal(size=n),
            "x1": x[0],
            "x2": x[1],
            "x3": x[2],
        }
    )


def in_r(rscript, program, frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(f"{folder}/data.csv", index=False)
        return map(
            float, on_one_core([rscript, "-e", program.replace("\n", ";")], folder).split()[-2:]
        )


def main():
    pin(1)
    print("| N | method | heckjax, s | compile, s | peer, s | ratio |")
    print("|---|---|---|---|---|---|")
    runs = [
        (20_000, "nearest, against Matching", {}, ("Rscript", MATCHING)),
        (
            10**6,
            "greedy, against MatchIt",
            {"replace": False},
            (os.environ.get("MATCHIT_RSCRIPT", "Rscript"), MATCHIT),
        ),
        *(
            (10**power, name, {}, None)
            for name in ("nearest", "nearest, heavy ties")
            for power in (6, 7)
        ),
    ]
    for n, name, options, peer in runs:
        frame = draw(n, "ties" in name)
        first, best, found = timed(
            lambda f=frame, o=options: hj.match(FORMULA, "y", f, **o), 1 if n > 10**6 else 3
        )
        versus = "|"
        if peer:
            seconds, estimate = in_r(*peer, frame)
            assert abs(estimate - found.estimate) < 0.1 * found.se, "the two programs disagree"
            versus = f"{seconds:.2f} | {seconds / best:.1f}"
        print(
            f"| {n:,} | {name} | {best:.3f} | {max(first - best, 0):.1f} | {versus} |", flush=True
        )


if __name__ == "__main__":
    main()
