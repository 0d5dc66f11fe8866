"""Selection models with a normal outcome, in Olsen's coordinates (gamma, beta/sigma, 1/sigma).

Each row has a selection index s and a residual r, both linear in psi, and an atanh(rho) of A,
linear in a. It contributes log Phi(s cosh A + r sinh A), and a normal density if it has an outcome.
"""

import numpy as np
from scipy.special import log_ndtr

from judges.concave import Newton, solve

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
# A is cut off here: the likelihood is within about 1e-5 of its limit, and Newton's still works.
INFINITY = 19.0
# A maximum counts as interior if each |a| is at most this.
REACH = 10.0


class OlsenLikelihood:
    def __init__(self, X, Z, D, y, regimes, loadings):
        """`regimes` has a mask of rows for each outcome equation. `loadings` maps a to A.

        It and the maps from psi to s and r are shaped (samples, coefficients, N).
        """
        sign = np.where(D, 1.0, -1.0)[:, None]
        betas = [np.where(seen[:, None], -X.mT, 0) for seen in regimes]
        taus = [np.where(seen, y, 0)[:, None] for seen in regimes]
        self.residual = np.ascontiguousarray(sign * np.concatenate([0 * Z.mT, *betas, *taus], 1))
        self.selection = np.zeros_like(self.residual)
        self.selection[:, : Z.shape[2]] = sign * Z.mT
        self.loadings = loadings.astype(float)
        self.counts = np.stack([seen.sum(1) for seen in regimes], 1)
        self.gram = self.residual @ self.residual.mT
        self.taus = np.arange(-len(regimes), 0)
        self.start = np.zeros(self.residual.shape[:2])
        self.start[:, self.taus] = 1

    def newton(self, sets, psi, a):
        at = _Point(self, sets, psi, a)
        step = solve(at.information, at.gradient)
        # Near |rho| = 1 each row is a wall that Newton's method cannot see until t is small.
        room = np.maximum(np.abs(at.t) - 3, 3)
        overshoot = np.max(-np.vecmat(step, at.rows) / room, 1, keepdims=True, initial=1)
        slope = np.matvec(at.loadings, at.mills * at.turn)
        return Newton(at.value, step / overshoot, np.vecdot(step, at.gradient), slope)

    def curvature(self, sets, psi, a):
        """At a maximum over psi: minus the profile's Hessian in a, and d psi / d a."""
        at = _Point(self, sets, psi, a)
        turned_rows = at.sinh[:, None] * at.selection + at.cosh[:, None] * at.residual
        mixed = at.mills[:, None] * turned_rows - (at.weight * at.turn)[:, None] * at.rows
        mixed = mixed @ at.loadings.mT
        own = (at.weight * at.turn**2 - at.mills * at.t)[:, None] * at.loadings @ at.loadings.mT
        tangent = np.linalg.solve(at.information, mixed)
        return own - mixed.mT @ tangent, tangent


class _Point:
    """The value, gradient and information in psi. t is Phi's argument, and `turn` is dt / dA."""

    def __init__(self, likelihood, sets, psi, a):
        self.selection, self.residual = likelihood.selection[sets], likelihood.residual[sets]
        self.loadings = likelihood.loadings[sets]
        A = np.vecmat(a, self.loadings)
        self.loadings *= (np.abs(A) < INFINITY)[:, None]
        A = np.clip(A, -INFINITY, INFINITY)
        self.cosh, self.sinh = np.cosh(A), np.sinh(A)
        s, r = np.vecmat(psi, self.selection), np.vecmat(psi, self.residual)
        self.t = t = self.cosh * s + self.sinh * r
        self.turn = self.sinh * s + self.cosh * r
        self.rows = self.cosh[:, None] * self.selection + self.sinh[:, None] * self.residual

        # Capping t keeps the arithmetic clear of subnormal numbers, which are slow.
        capped = np.minimum(t, 20)
        log_cdf = log_ndtr(capped)
        # Far to the left the ratio loses its digits, and its asymptote has them.
        far = t < -1e3
        self.mills = np.exp(np.where(far, 0, -(capped**2) / 2 - LOG_ROOT_2PI - log_cdf))
        self.mills[far] = -t[far] - 1 / t[far]
        self.weight = np.where(far, 1, np.clip(self.mills * (self.mills + capped), 0, 1))

        taus, n = likelihood.taus, likelihood.counts[sets]
        tau = psi[:, taus]
        with np.errstate(invalid="ignore"):
            self.value = (log_cdf - r * r / 2).sum(1) + np.vecdot(n, np.log(tau) - LOG_ROOT_2PI)
        gram = likelihood.gram[sets]
        self.gradient = np.matvec(self.rows, self.mills) - np.matvec(gram, psi)
        self.gradient[:, taus] += n / tau
        self.information = (self.rows * self.weight[:, None]) @ self.rows.mT + gram
        self.information[:, taus, taus] += n / tau**2
