"""The likelihood of the probit with selection."""

import numpy as np
from scipy.special import log_ndtr

from judges.bivariate_normal import log_cdf, log_density_in_a
from judges.concave import Newton, solve
from judges.olsen import LOG_ROOT_2PI


class HeckprobitLikelihood:
    """In psi = (gamma, beta). A selected row adds log Phi2(h, k), and another log Phi(h)."""

    def __init__(self, X, Z, D, y):
        self.selected, self.sign = D, np.where(y == 1, 1.0, -1.0)
        X = np.where(D[..., None], self.sign[..., None] * X, 0)
        self.to_h = np.concatenate([np.where(D[..., None], Z, -Z), 0 * X], 2)
        self.to_k = np.concatenate([0 * Z, X], 2)
        self.start = np.zeros((len(D), self.to_h.shape[2]))

    def newton(self, sets, psi, a):
        to_h, to_k, D = self.to_h[sets], self.to_k[sets], self.selected[sets]
        h, k, sign = np.matvec(to_h, psi), np.matvec(to_k, psi), self.sign[sets]
        terms = np.zeros((7, *D.shape))
        terms[:, D] = _bivariate_terms(h[D], k[D], (sign * a)[D])
        terms[:3, ~D] = _probit_terms(h[~D])
        value, dh, hh, dk, kk, hk, da = terms
        gradient = np.vecmat(dh, to_h) + np.vecmat(dk, to_k)
        information = to_h.mT @ (hh[..., None] * to_h + hk[..., None] * to_k)
        information += to_k.mT @ (hk[..., None] * to_h + kk[..., None] * to_k)
        # Near |rho| = 1 a coefficient can cease to matter, which a ridge keeps from being singular.
        step = solve(information + 1e-8 * np.eye(psi.shape[1]), gradient)
        slope = np.vecdot(sign, da)[:, None]
        return Newton(value.sum(1), step, np.abs(np.vecdot(step, gradient)), slope)


def _probit_terms(h):
    value = log_ndtr(h)
    mills = np.exp(-h * h / 2 - LOG_ROOT_2PI - value)
    return value, mills, mills * (mills + h)


def _bivariate_terms(h, k, a):
    """log Phi2 with its derivatives: the first as they are, and the second negated."""
    value, cosh, sinh = log_cdf(h, k, a), np.cosh(a), np.sinh(a)
    # A wild trial step may overflow here. Its value has it rejected.
    with np.errstate(over="ignore", invalid="ignore"):
        dh = np.exp(-h * h / 2 - LOG_ROOT_2PI + log_ndtr(cosh * k - sinh * h) - value)
        dk = np.exp(-k * k / 2 - LOG_ROOT_2PI + log_ndtr(cosh * h - sinh * k) - value)
        da = np.exp(log_density_in_a(h, k, a) - value)
        hh, kk = dh * (dh + h) + sinh * cosh * da, dk * (dk + k) + sinh * cosh * da
        return value, dh, hh, dk, kk, dh * dk - cosh**2 * da, da
