"""Coverage of 95% intervals for the weighted, clustered two-step and its marginal effects."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

import heckjax as hj


def draw(seed, clusters=200, size=8):
    """Clustered errors and regressors, and rows kept with a chance that depends on the outcome."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(4, clusters)).repeat(size, 1)
    x, z, u, v = np.sqrt(0.3) * shared + np.sqrt(0.7) * rng.normal(size=shared.shape)
    y, d = 1 + x + 0.5 * u + np.sqrt(0.75) * v, 0.6 * x + 0.8 * z + u > 0
    chance = np.where(d & (y > 1.5), 0.4, 0.7)
    frame = pd.DataFrame(
        {"x": x, "z": z, "d": d, "y": y, "w": 1 / chance, "g": np.arange(len(x)) // size}
    )
    return frame[rng.random(len(x)) < chance]


def coverage(replications):
    index = np.linspace(-8, 8, 2001)
    mills = np.exp(stats.norm.logpdf(index) - stats.norm.logcdf(index))
    bend = 0.5 * np.average(mills * (mills + index), weights=stats.norm.pdf(index))
    truth = [0, 0.6, 0.8, 1, 1, 1, 0.5, 0.5, 1 - 0.6 * bend, -0.8 * bend]
    covered = []
    for seed in range(replications):
        fit = hj.fit("d ~ x + z", "y ~ x", draw(seed), method="twostep", weights="w", cluster="g")
        effects = fit.marginal_effects("conditional_selected", ["x", "z"])
        table = pd.concat(
            [
                fit.tidy().set_index(fit.params.index.map(":".join)),
                effects.set_index("effect of " + effects.variable),
            ]
        )
        covered.append((table.conf_low < truth) & (table.conf_high > truth))
    return pd.DataFrame(covered).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", hj.BoundaryWarning)
    print(coverage(600).round(3).to_string())
