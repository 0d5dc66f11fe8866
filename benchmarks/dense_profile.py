"""A slow, independent judge of where the maxima are: NumPy, SciPy and a dense grid."""

import numpy as np
from scipy.special import log_ndtr

# Maxima count up to atanh(rho) = 10. The grid goes on to pin down the boundary's value.
GRID = np.r_[np.arange(0, 4, 0.04), np.arange(4, 10, 0.08), np.arange(10, 14, 0.25)]


def _terms(psi, a, X, Z, D, y):
    """Value, gradient and Hessian in (gamma, beta/sigma, 1/sigma), and the slope in a."""
    kz = Z.shape[2]
    selection = np.concatenate([Z, np.zeros((*D.shape, X.shape[2] + 1))], 2)
    residual = np.concatenate([0 * Z, -X, y[..., None]], 2) * D[..., None]
    rows = np.where(D[..., None], np.cosh(a) * selection + np.sinh(a) * residual, -selection)
    t, r = (np.matvec(m, psi) for m in (rows, residual))
    log_cdf = log_ndtr(t)
    mills = np.exp(-t * t / 2 - 0.5 * np.log(2 * np.pi) - log_cdf)
    n, tau = D.sum(1), psi[:, -1]
    with np.errstate(invalid="ignore"):
        value = (log_cdf - r * r / 2).sum(1) + n * (np.log(tau) - 0.5 * np.log(2 * np.pi))
    gradient = np.vecmat(mills, rows) - np.vecmat(r, residual)
    gradient[:, -1] += n / tau
    weight = np.clip(mills * (mills + t), 0, 1)
    hessian = (rows * weight[..., None]).mT @ rows + residual.mT @ residual
    hessian[:, -1, -1] += n / tau**2
    turn = np.sinh(a) * np.matvec(Z, psi[:, :kz]) + np.cosh(a) * r
    return value, gradient, hessian, (mills * turn * D).sum(1)


def _maximise(psi, a, data):
    psi, value, slope = psi.copy(), np.full(len(psi), -np.inf), np.zeros(len(psi))
    step, active = np.zeros_like(psi), np.arange(len(psi))
    for _ in range(300):
        trial = psi[active] + step[active]
        new, gradient, hessian, turn = _terms(trial, a, *(array[active] for array in data))
        better = new >= value[active] - 1e-10
        step[active[~better]] /= 2
        moved = active[better]
        psi[moved], value[moved], slope[moved] = trial[better], new[better], turn[better]
        step[moved] = np.linalg.solve(hessian[better], gradient[better, :, None])[..., 0]
        active = active[~better | (np.vecdot(step[active], gradient) > 1e-14)]
        if not len(active):
            break
    return psi, value, slope


def dense_profile(X, Z, D, y):
    """For each data set: the highest interior maximum (-inf if none), and the higher end's limit.

    A maximum is read off the grid from the cubic through the values and slopes around it.
    """
    data = (np.where(D[..., None], X, 0), Z, D, np.where(D, y, 0))
    start = np.zeros((len(D), Z.shape[2] + X.shape[2] + 1))
    start[:, -1] = 1
    interior, boundary = np.full((2, len(D)), -np.inf)
    f = np.linspace(0, 1, 101)[:, None]
    for sign in (1, -1):
        psi, value, slope = _maximise(start, 0.0, data)
        before = psi
        for a, width in zip(sign * GRID[1:], np.diff(GRID), strict=True):
            guess, before, left, rise = 2 * psi - before, psi, value, sign * slope * width
            psi, value, slope = _maximise(guess, a, data)
            fall, gain = sign * slope * width, value - left
            cubic = left + f * gain + f * (1 - f) * ((rise - gain) * (1 - f) - (fall - gain) * f)
            interior = np.where(
                (rise > 0) & (fall <= 0) & (abs(a) <= 10),
                np.maximum(interior, cubic.max(0)),
                interior,
            )
        boundary = np.where(sign * slope > 0, np.maximum(boundary, value + sign * slope), boundary)
    return interior, boundary
