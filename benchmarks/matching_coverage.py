"""Coverage of default 95% intervals for each matching and semiparametric estimator."""

import tempfile

import heckjax as hj

MATCHERS = {
    "nearest": {},
    "4 nearest, adjusted": {"neighbors": 4, "bias_adjust": True},
    "caliper": {"caliper": 0.2},
    "radius": {"matcher": "radius", "caliper": 0.1},
    "greedy, adjusted": {"replace": False, "bias_adjust": True},
    "ATC, adjusted": {"estimand": "atc", "bias_adjust": True},
    "ATE, adjusted": {"estimand": "ate", "population_share": 0.2, "bias_adjust": True},
    "kernel": {"matcher": "kernel", "bootstrap": 50},
    "local linear": {"matcher": "local_linear", "bootstrap": 50},
}
CONFIG = {
    "replications": 1000,
    "design": {"function": "treatment", "n": 1500, "population_share": 0.2},
    "grid": {"sampling": [{}, {"sample_share": 0.35}]},
    "estimators": [
        *({"name": name, "method": "match", **settings} for name, settings in MATCHERS.items()),
        *({"name": c, "method": "semiparametric", "control": c} for c in ("series", "pairwise")),
    ],
}

with tempfile.TemporaryDirectory() as out:
    summary = (
        hj.run_study(CONFIG, out, report=False, progress=False).summary().dropna(subset="coverage")
    )
    print(
        summary.pivot_table(["bias", "coverage"], ["estimator", "term"], "cell", sort=False)
        .round(3)
        .to_string()
    )
