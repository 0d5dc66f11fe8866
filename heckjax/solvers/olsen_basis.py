"""From a data set to Olsen's coordinates: an orthonormal basis for each regime and equation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax.models.gaussian import Gaussian, suffix
from heckjax.models.likelihood import Data, blocks
from heckjax.numerics import normal
from heckjax.numerics.linalg import diagonal, factor, matmul, whiten
from heckjax.runtime import Plan
from heckjax.solvers.olsen import OlsenProblem, Regression
from heckjax.solvers.problem import Geometry, data_status
from heckjax.solvers.rows import Rows, Sums, arrange, in_float32


def _moments(rows: Rows, width: int) -> tuple[Array, Array, Array]:
    def ones(index: Array) -> Sums:
        one = jnp.ones_like(index)
        return Sums((one,), (one,), (one,))

    (counts,), (first,), (second,) = rows.sums(jnp.zeros((2, width), rows.basis.dtype), ones)
    return counts, first, second


class _Coordinates(NamedTuple):
    """What each coordinate multiplies."""

    column: Array
    """Among the data's columns and then the outcome. It is -1 for padding, and for rho."""
    equation: np.ndarray
    """0 for selection, 1, 2, ... for the outcomes, and -1 for rho."""
    seen: np.ndarray
    """A row for each regime, which is one if the coordinate enters its likelihood."""


def _coordinates(family: Gaussian, data: Data) -> _Coordinates:
    equations = {"selection": 0}
    for number, outcome in enumerate(family.outcomes, 1):
        equations |= {outcome.name: number, "sigma" + suffix(outcome): number}
    columns, equation, seen = [], [], []
    for name in family.equations:
        alone = data.columns.shape[1] if name in equations else -1
        columns.append(data.picks.get(name, np.array([alone], np.int32)).astype(np.int32))
        equation += [equations.get(name, -1)] * data.width(name)
        seen += [np.isin([0, 1], family.regimes(name))] * data.width(name)
    dtype = data.columns.dtype
    return _Coordinates(jnp.concatenate(columns), np.array(equation), np.array(seen, dtype).T)


def olsen_problem(family: Gaussian, data: Data, plan: Plan) -> OlsenProblem:
    dtype, where = data.columns.dtype, blocks(family, data)
    parts = [data.columns, data.y[:, None]] if family.outcomes else [data.columns]
    column, equation, seen = _coordinates(family, data)
    m, width = sum(part.shape[1] for part in parts), len(equation)
    picked = jnp.arange(m, dtype=jnp.int32)[:, None] == column[None]
    selector = jnp.where(picked[None], seen[:, None], 0)

    # First each regime's columns get an orthonormal basis. All else happens in those bases.
    if any(0 in outcome.seen for outcome in family.outcomes):
        plan = plan._replace(selection_width=None)
    raw = arrange(parts, (selector > 0).any(2), data.d, data.weights, plan)
    counts, sums, gram = _moments(raw, m)
    size = counts.sum()
    bases = jax.vmap(factor)(gram / size)
    rows = raw.transformed(bases.whitener)
    totals = (bases.whitener * sums[:, None]).sum(2)
    # Unless the columns are nearly collinear, their new moments need no second pass over the rows.
    amplification = (bases.whitener**2 * jax.vmap(diagonal)(gram / size)[:, None]).sum(2).max()
    moments = lax.cond(
        amplification * jnp.finfo(dtype).eps < 1e-13,
        lambda: matmul(matmul(bases.whitener, gram), bases.whitener.mT),
        lambda: _moments(rows, m)[2],
    )

    def weigh(loadings: Array) -> Array:
        return matmul(moments / size, loadings.reshape(2, m, -1)).reshape(loadings.shape)

    original = matmul(bases.lower.mT, selector).reshape(2 * m, width)
    loadings, whitener, independent = whiten(original, weigh, equation)
    counted = seen[0] * counts[0] + seen[1] * counts[1]
    stretch = jnp.sqrt(counted / size)
    signed = np.array([-1, 1], dtype)[:, None, None] * (loadings * stretch[None]).reshape(2, m, -1)
    inverse = matmul(original.T, weigh(loadings)) / stretch[None]
    inverse = jnp.where(jnp.equal(equation[:, None], equation[None, :]), inverse, 0)

    regressions, is_tau, ties = [], np.zeros(width, bool), np.zeros((2, m, width), dtype)
    for outcome in family.outcomes:
        place = np.r_[where[outcome.name], where["sigma" + suffix(outcome)]]
        axis = where["rho" + suffix(outcome)].start
        regressions.append(Regression(outcome, place, axis, counted[place[-1]]))
        is_tau[place[-1]], ties[list(outcome.seen), :, axis] = True, 1
    selection_map = jnp.where((equation == 0)[None, None], signed, 0)
    means = (totals[:, :, None] * selection_map).sum(1) / size
    collinear = (column >= 0) & ~is_tau & ~independent
    noisy = (independent | ~is_tau).all()
    whitener *= stretch[:, None]
    log_sigmas = -jnp.log(jnp.where(is_tau, diagonal(whitener), 1))
    return OlsenProblem(
        geometry=Geometry.of(family, where, dtype),
        size=size,
        constant=jnp.where(is_tau, counted * family.log_density(0 * size, log_sigmas), 0).sum(),
        start=jnp.where(is_tau, 1, _probit_start(means, counts[1] / size)),
        live=(column >= 0) | (equation < 0),
        collinear=collinear,
        status=data_status(counts, jnp.isfinite(gram).all(), collinear, noisy),
        family=family,
        regressions=tuple(regressions),
        rows=rows,
        rough_rows=in_float32(rows) if plan.mixed and dtype == jnp.float64 else None,
        whitener=whitener,
        unwhitener=inverse + jnp.diag((equation < 0).astype(dtype)),
        maps=jnp.stack([selection_map, jnp.where((equation > 0)[None, None], signed, 0), ties]),
        # A dropped selection column gets a quadratic term too, which holds it at zero.
        counts=jnp.where((equation > 0) | ((equation == 0) & ~independent), counted, 0),
    )


def _probit_start(means: Array, share: Array) -> Array:
    """The probit that the regimes' means of whitened regressors imply, were those normal."""
    constant = means[1] - means[0]
    quantile = 4.91 * (share**0.14 - (1 - share) ** 0.14)  # Tukey's approximation
    slopes = (means[1] - share * constant) / jnp.exp(normal.log_pdf(quantile))
    return (quantile * constant + slopes) / jnp.sqrt(jnp.maximum(1 - (slopes**2).sum(), 0.1))
