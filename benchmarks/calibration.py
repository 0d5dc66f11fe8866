"""Run configs/calibration.toml, and test each parameter's ranks for uniformity in 20 bins."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import heckjax as hj

with tempfile.TemporaryDirectory() as out:
    study = hj.run_study(Path(__file__).parent.parent / "configs" / "calibration.toml", out)
    print(study.statuses, end="\n\n")
    for name, ranks in study.diagnostics.filter(like="rank:").dropna().items():
        counts = np.bincount(ranks.astype(int) // 5, minlength=20)
        print(f"{name:26} chi-squared p = {stats.chisquare(counts).pvalue:.3f}")
