"""Heckman's two-step estimator, with the Heckman-Greene covariance."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.models.family import Index, by_index
from heckjax.models.gaussian import Gaussian, suffix
from heckjax.numerics import normal
from heckjax.numerics.linalg import einsum, factor, matmul
from heckjax.solvers.ascent import Iterate
from heckjax.solvers.olsen import OlsenProblem, Regression
from heckjax.solvers.phases import Findings
from heckjax.solvers.rows import Sums
from heckjax.solvers.status import Status, first_of


class TwoStepFit(NamedTuple):
    theta: Array
    cov: Array
    """Of the coefficients, laid out as theta, and then each lambda. Zero for sigma and rho."""
    raw_rho: Array
    """Each rho before truncation."""
    status: Array
    basis: Array
    """Its diagonal blocks whiten each equation's design."""


class _SecondStep(NamedTuple):
    """The whitened outcome on the whitened regressors and the Mills ratio."""

    slopes: Array
    lambda_: Array
    sigma: Array
    raw_rho: Array
    cross: Array
    """Of the Mills ratio with the regressors."""
    square: Array
    identified: Array


def _mills_sums(problem: OlsenProblem, probit: Array) -> Sums:
    def terms(index: Array) -> Sums:
        _, mills, delta = normal.tail(index)
        return Sums((mills**2, delta, delta * mills**2), (mills, delta * mills), (delta,))

    return problem.rows.sums(matmul(problem.selection_map, probit), terms)


def _regress(
    problem: OlsenProblem, equation: Regression, sums: Sums, rows_dtype: Any
) -> _SecondStep:
    seen, n = np.array(equation.outcome.seen), equation.size
    square, deltas = (total[seen].sum().astype(n.dtype) for total in sums.scalars[:2])
    moments = einsum("rm,rmk->k", sums.vectors[0].astype(n.dtype), problem.residual_map)
    cross, with_outcome = moments[equation.place[:-1]], moments[equation.place[-1]]
    left = square - (cross**2).sum() / n
    identified = left > 100 * jnp.finfo(rows_dtype).eps ** 0.9 * square
    lambda_ = jnp.where(identified, with_outcome / left, 0)
    sigma = jnp.sqrt(1 - lambda_ * with_outcome / n + lambda_**2 * deltas / n)
    # Stata's rule: a rho outside [-1, 1] is truncated, and sigma made to agree.
    return _SecondStep(
        -lambda_ * cross / n, lambda_, jnp.maximum(sigma, jnp.abs(lambda_)), lambda_ / sigma,
        cross, square, identified,
    )  # fmt: skip


def _point(probit: Array, equation: Regression, step: _SecondStep, largest_rho: float) -> Array:
    point = probit.at[equation.place].set(jnp.append(-step.slopes, 1) / step.sigma)
    return point.at[equation.axis].set(
        jnp.arctanh(jnp.clip(step.raw_rho, -largest_rho, largest_rho))
    )


def twostep_start(problem: OlsenProblem, probit: Iterate) -> tuple[Array, Array]:
    """The two-step estimate, from the probit's last pass, and whether it exists."""
    rows, passed = problem.rough_rows or problem.rows, probit.at.sums
    sums = Sums(passed.for_twostep, (passed.score,))
    point, identified = probit.best_point, jnp.array(True)
    for equation in problem.regressions:
        step = _regress(problem, equation, sums, rows.basis.dtype)
        point, identified = _point(point, equation, step, 0.99), identified & step.identified
    return point, identified


def fit_twostep(problem: OlsenProblem, first: Findings) -> TwoStepFit:
    """The second step, given `fit_independent`."""
    point, status, selection = first.origin.point, first.origin.status, problem.blocks["selection"]
    sums = _mills_sums(problem, point)
    (weighted_gram,), z = sums.matrices, problem.selection_map[:, :, selection]

    size, whitener = len(point) + len(problem.regressions), problem.whitener
    probit_root = first.whitener[selection, selection].T
    # Each estimate's error is its own part, plus a multiple of the probit's.
    own = jnp.zeros((size, size), point.dtype)
    inherited = jnp.zeros((size, z.shape[2]), point.dtype)
    inherited = inherited.at[selection].set(matmul(whitener[selection, selection].T, probit_root))
    steps = [_regress(problem, equation, sums, point.dtype) for equation in problem.regressions]
    for number, (equation, step) in enumerate(zip(problem.regressions, steps, strict=True)):
        point = _point(point, equation, step, 1.0)
        seen, k = np.array(equation.outcome.seen), len(step.slopes)
        x = problem.residual_map[seen][:, :, equation.place[:-1]]
        gram, with_mills = weighted_gram[seen], sums.vectors[1][seen]
        plain = _bordered(equation.size * jnp.eye(k, dtype=point.dtype), step.cross, step.square)
        weighted = _bordered(
            einsum("rmi,rmn,rnj->ij", x, gram, x),
            einsum("rm,rmi->i", with_mills, x),
            sums.scalars[2][seen].sum(),
        )
        with_z = jnp.vstack(
            [einsum("rmi,rmn,rnj->ij", x, gram, z[seen]), einsum("rm,rmj->j", with_mills, z[seen])]
        )
        slopes, tau = problem.blocks[equation.outcome.name], equation.place[-1]
        unwhiten = _bordered(whitener[slopes, slopes].T, jnp.zeros_like(step.cross), 1.0)
        bread = matmul(unwhiten / whitener[tau, tau], factor(plain).inverse())
        meat = step.sigma**2 * plain - step.lambda_**2 * weighted
        place = np.append(equation.place[:-1], len(point) + number)
        own = own.at[np.ix_(place, place)].set(einsum("ia,ab,jb->ij", bread, meat, bread))
        spill = step.lambda_ * einsum("ia,ab,bj->ij", bread, with_z, probit_root)
        inherited = inherited.at[place].set(spill)

    raw_rho = jnp.stack([step.raw_rho for step in steps])
    status = first_of(
        (status != 0, status),
        (~jnp.stack([step.identified for step in steps]).all(), Status.NOT_IDENTIFIED),
        ((jnp.abs(raw_rho) > 1).any(), Status.RHO_TRUNCATED),
    )
    cov = own + matmul(inherited, inherited.T)
    return TwoStepFit(
        problem.theta(point), cov, raw_rho, status, jax.jacfwd(problem.theta)(first.origin.point)
    )


def _bordered(matrix: Array, edge: Array, corner: Array | float) -> Array:
    return jnp.vstack([jnp.column_stack([matrix, edge]), jnp.append(edge, corner)])


def estimating_equations(
    family: Gaussian, index: Index, d: Array, y: Array
) -> tuple[Index, dict[str, Index]]:
    """Each row's terms in the equations that both steps solve, and their derivatives.

    `index` has the selection and outcome indices, and each lambda and sigma on its natural scale.
    """

    def moments(index: Index) -> Index:
        sign = jnp.where(d, 1, -1)
        _, mills, delta = normal.tail(sign * index["selection"])
        found = {"selection": sign * mills}
        for outcome in family.outcomes:
            end, seen = suffix(outcome), family.rows_used(outcome.name, d)
            lambda_, sigma = index["lambda" + end], index["sigma" + end]
            # In units of sigma, held fixed, so that the equations are of one size.
            unit = seen / jax.lax.stop_gradient(sigma)
            e = y - index[outcome.name] - lambda_ * sign * mills
            found[outcome.name], found["lambda" + end] = e * unit**2, e * sign * mills * unit**2
            found["sigma" + end] = (e**2 + lambda_**2 * delta - sigma**2) * unit**3
        return found

    return by_index(moments, index)
