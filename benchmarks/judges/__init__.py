"""Independent judges of where a selection model's likelihood is highest, in NumPy and SciPy.

Once the correlations are fixed, each log-likelihood is concave in the other parameters. So its
profile in a = atanh(rho) can be found exactly, and a dense grid in one or two a's shows every peak.
"""

import numpy as np

from judges import one_rho, two_rhos, varying
from judges.separation import separated
from judges.verdict import Verdict

__all__ = ["Verdict", "judge"]

# Each model's judge, its number of a's, and how many samples fit in the processor's cache at once.
_JUDGES = {
    "heckman": (one_rho.heckman, 1, 100),
    "heckprobit": (one_rho.heckprobit, 1, 10),
    "switching": (two_rhos.switching, 2, 2),
    "varying": (varying.varying, 2, 1),
}


def judge(model, X, Z, D, y):
    """The `Verdict` on a stack of samples: D and y are (samples, N), and X and Z (samples, N, k).

    `model` is "heckman", "heckprobit", "switching", or "varying": Heckman's model with
    atanh(rho) = a0 + a1 X[..., 1].
    """
    search, width, chunk = _JUDGES[model]
    X, Z, D, y = np.asarray(X, float), np.asarray(Z, float), np.asarray(D, bool), np.asarray(y)
    flagged = separated(Z, D)
    if model == "heckprobit":
        flagged |= separated(np.where(D[..., None], X, 0), y == 1)

    found = (*np.full((2, len(D)), np.nan), *np.full((2, len(D), width), np.nan))
    sound = np.flatnonzero(~flagged)
    for first in range(0, len(sound), chunk):
        sets = sound[first : first + chunk]
        for whole, part in zip(found, search(X[sets], Z[sets], D[sets], y[sets]), strict=True):
            whole[sets] = part
    return Verdict(*found, flagged)
