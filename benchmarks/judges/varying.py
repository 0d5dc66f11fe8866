"""The judge of Heckman's model with atanh(rho) = a0 + a1 w.

As (a0, a1) runs out along a ray, rho goes to 1 on one side of a threshold in w and to -1 on the
other. Every threshold has a limit of its own, and a row that sits on the threshold keeps a free
rho. Short of the limit, a few rows near the threshold can make a maximum where a1 is in the
hundreds. All these count as the boundary.
"""

import numpy as np

from judges.concave import profile
from judges.olsen import OlsenLikelihood
from judges.two_rhos import GRID, GRID_TOLERANCE, grid_peaks, polish, two_groups
from judges.verdict import highest_of_each

# Where heckjax documents the boundary of a rho with a formula to begin.
REACH = 6.0
# The values of |a1| at which the rays are compared. The last few part even the closest w's.
RINGS = np.r_[0.5 * 2.0 ** np.arange(11), 2e3, 1e4, 1e5]
# A ray is given up once it is this far below the best on its ring.
HOPELESS = 20.0
CLIMBS_PER_RING = 6


def varying(X, Z, D, y):
    """Judges a stack of one sample. `REACH` applies to w standardised on the selected rows."""
    seen = X[D][:, 1]
    levels = np.unique(seen)
    if len(levels) == 2:
        loadings = D[:, None] & (X[:, None, :, 1] == levels[:, None])
        found = two_groups(OlsenLikelihood(X, Z, D, y, [D], loadings))
        to_coefficients = np.linalg.inv(np.column_stack([np.ones(2), levels]))
    else:
        mean, sd = seen.mean(), seen.std()
        loadings = np.stack([D, np.where(D, (X[..., 1] - mean) / sd, 0)], 1)
        found = _continuous(OlsenLikelihood(X, Z, D, y, [D], loadings), (levels - mean) / sd)
        to_coefficients = np.array([[1, -mean / sd], [0, 1 / sd]])
    return *found[:2], *(np.matvec(to_coefficients, a) for a in found[2:])


def _continuous(likelihood, levels):
    # A row on the threshold may gain by going to either side, so the gaps get rays of their own.
    thresholds = np.r_[levels, (levels[:-1] + levels[1:]) / 2, levels[0] - 1, levels[-1] + 1]
    starts = [grid_peaks(likelihood, GRID)[1:], *_ring_peaks(likelihood, thresholds)]
    a, psi = map(np.concatenate, zip(*starts, strict=True))
    sets = np.zeros(len(a), int)
    a, value, is_maximum = polish(likelihood, sets, a, psi)
    far = np.abs(a).max(1) > REACH
    return highest_of_each(1, sets, value, a, is_maximum & ~far, far)


def _ring_peaks(likelihood, thresholds):
    """Follows the two rays of each threshold outward, and yields each ring's best a's and psi's."""
    rays = np.column_stack([-thresholds, np.ones_like(thresholds)])
    rays = np.r_[rays, -rays]
    psi = np.repeat(likelihood.start, len(rays), 0)
    for ring in RINGS:
        sets = np.zeros(len(rays), int)
        psi, value, _ = profile(likelihood, sets, ring * rays, psi, tolerance=GRID_TOLERANCE)
        best = np.argsort(-value)[:CLIMBS_PER_RING]
        if ring > REACH / 2:
            yield ring * rays[best], psi[best]
            hopeful = value > value.max() - HOPELESS
            rays, psi = rays[hopeful], psi[hopeful]
