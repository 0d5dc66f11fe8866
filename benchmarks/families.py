"""Each family at N = 1,000 on one core: fits per second, a SciPy baseline, and coverage.

The baseline is not a peer. It is the same compiled likelihood, under SciPy's BFGS with numerical
derivatives from one start, and then a numerical Hessian. Arguments name the models to run.
"""

import sys

import jax
import numpy as np
from common import pin, timed
from scipy import optimize

import heckjax as hj
from heckjax.estimation.reporting import interval
from heckjax.models.likelihood import Data, pointwise

COUNT = 400
MODELS = {
    "heckman": {}, "switching": {}, "treatment": {}, "heckprobit": {}, "ordered:4": {},
    "interval:-inf:0:1:2:inf": {}, "student_t": {"df": 5}, "poisson": {},
    "copula:gaussian": {}, "copula:frank": {}, "copula:clayton": {}, "copula:gumbel": {},
    "copula:joe": {}, "copula:fgm": {"theta": 0.2}, "copula:amh": {"theta": 0.2},
}  # fmt: skip


def baseline(family, arrays):
    """Seconds a fit, over a few data sets."""
    loss = jax.jit(lambda theta, data: -pointwise(family, theta, data.for_all(family)).sum())

    def fit(data):
        def f(theta):
            return float(loss(theta, data))

        size = len(family.outcomes) * data.width("outcome") + data.width("selection")
        theta = optimize.minimize(f, np.r_[np.zeros(size), [p.start for p in family.parameters]]).x
        steps = 1e-4 * np.eye(len(theta))
        return [
            [
                f(theta + a + b) - f(theta + a - b) - f(theta - a + b) + f(theta - a - b)
                for b in steps[: i + 1]
            ]
            for i, a in enumerate(steps)
        ]

    with jax.enable_x64(True):
        sets = [
            jax.device_put(Data.of(X, Z, D, np.where(np.isnan(y), 1, y)))
            for X, Z, D, y in zip(*arrays, strict=True)
        ]
        fit(sets[0])
        return timed(lambda: list(map(fit, sets)), 0)[0] / len(sets)


def main(names):
    pin(1)
    print("| model | fits/s | x baseline | compile, s | converged | coverage: mean, range |")
    print("|---|---|---|---|---|---|")
    for name in names:
        family = hj.models.family_for(name)
        data = hj.simulate(1000, COUNT, model=name, **MODELS[name])
        compiling, _, _ = timed(lambda d=data, m=name: hj.fit_many(*(a[:1] for a in d), model=m), 0)
        seconds, _, fits = timed(lambda d=data, m=name: hj.fit_many(*d, model=m), 0)
        bounds = [(p.low, p.high) for p in family.parameters]
        low, high = np.array([(-np.inf, np.inf)] * (len(data.truth) - len(bounds)) + bounds).T
        usable = np.isfinite(fits.se).all(1)
        with np.errstate(all="ignore"):
            lower, upper = interval(low, high, fits.params[usable], fits.se[usable], 1.96)
        coverage = ((lower < data.truth) & (data.truth < upper)).mean(0)
        ratio = baseline(family, [array[:2] for array in data]) * COUNT / seconds
        print(
            f"| {name} | {COUNT / seconds:,.0f} | {ratio:.1f} | {compiling:.0f} | "
            f"{(fits.status == 'converged').mean():.1%} | {coverage.mean():.1%}, "
            f"{coverage.min():.1%} to {coverage.max():.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
