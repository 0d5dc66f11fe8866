"""The Gaussian families' likelihood in Olsen's (1982) coordinates, with exact derivatives.

The coordinates are (beta/sigma, gamma, 1/sigma, atanh rho), whitened. For fixed rho the
likelihood is concave in the rest. Each regime's regressors and outcome are replaced by an
orthonormal basis b, so that a row contributes log Phi(u'b) for a short vector u, and the
normal density's part collapses to n (log tau - |coordinates|^2 / 2). One pass over the rows then
gives the value, score and information.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax.estimation.problem import Derivatives, Plan, data_status, reaches_of
from heckjax.estimation.rows import Rows, Sums, arrange, in_float32
from heckjax.models.family import Outcome
from heckjax.models.gaussian import Gaussian, suffix
from heckjax.models.likelihood import Data, blocks
from heckjax.numerics import normal
from heckjax.numerics.linalg import diagonal, einsum, factor, matmul, whiten

# The index is scaled by cosh(a), and float32 rounding with it.
_FLOAT32_REACH = 4.0


class Linear(NamedTuple):
    """One outcome equation, whitened along with its outcome, which comes last."""

    outcome: Outcome
    place: np.ndarray
    """Where its coordinates lie. The last is tau, proportional to 1/sigma."""
    axis: int
    """Where its atanh(rho) lies."""
    size: Array


@dataclass(frozen=True)
class OlsenProblem:
    blocks: dict[str, slice]
    reaches: dict[int, float]
    linears: tuple[Linear, ...]
    rows: Rows
    rough_rows: Rows | None
    whitener: Array
    """Takes a point to (-beta/sigma, gamma, 1/sigma). No block mixes equations."""
    unwhitener: Array
    selection_map: Array
    """Takes a point to the coefficients of +-z'gamma on each regime's basis."""
    residual_map: Array
    """Likewise for the standardised residual. The sign is minus where d = 0."""
    ridge: Array
    """The diagonal of the quadratic part's information."""
    size: Array
    start: Array
    collinear: Array
    status: Array

    @property
    def dependence(self) -> tuple[int, ...]:
        return tuple(linear.axis for linear in self.linears)

    @property
    def constant(self) -> Array:
        taus = [linear.place[-1] for linear in self.linears]
        terms = (self.ridge[j] * (jnp.log(self.whitener[j, j]) - normal.LOG_SQRT_2PI) for j in taus)
        return sum(terms, jnp.zeros_like(self.size))

    def _marks(self, places: Iterable[Any]) -> np.ndarray:
        return np.isin(np.arange(len(self.start)), list(places))

    @property
    def _is_tau(self) -> np.ndarray:
        return self._marks(linear.place[-1] for linear in self.linears)

    def _ties(self) -> np.ndarray:
        """A row for each regime, marking the coordinate of its atanh(rho), if it has one."""
        ties = np.zeros((2, len(self.start)), self.start.dtype)
        for linear in self.linears:
            ties[list(linear.outcome.seen), linear.axis] = 1
        return ties

    def _maps(self, point: Array) -> tuple[Array, Array, Array]:
        """The map from a point to u, its derivative in atanh(rho), and atanh(rho), by regime."""
        a = (self._ties() * point[None]).sum(1)
        up = jnp.exp(a)[:, None, None]
        cosh, sinh = (up + 1 / up) / 2, (up - 1 / up) / 2
        along = cosh * self.selection_map + sinh * self.residual_map
        return along, sinh * self.selection_map + cosh * self.residual_map, a

    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives:
        ties = self._ties()
        along, turned, a = self._maps(point)
        u, du = _apply(along, point), _apply(turned, point)
        if self.rough_rows is None or exact is True:
            sums = _log_cdf_sums(self.rows, u)
        else:
            rough = self.rough_rows
            sums = lax.cond(
                exact | (jnp.abs(a).max() > _FLOAT32_REACH),
                lambda: _log_cdf_sums(self.rows, u),
                lambda: _log_cdf_sums(rough, u),
            )
        value, first, second = sums

        jacobian = along + du[:, :, None] * ties[:, None, :]
        flat = jacobian.reshape(-1, len(point))
        information = matmul(flat.T, matmul(second, jacobian).reshape(flat.shape))
        # u is not linear in a: its cross derivatives are `turned`, and d2u/da2 = u.
        bend = (first[:, :, None] * (turned + u[:, :, None] * ties[:, None, :] / 2)).sum(1)
        cross = (bend[:, :, None] * ties[:, None, :]).sum(0)

        counts, tau = jnp.where(self._is_tau, self.ridge, 0), jnp.where(self._is_tau, point, 1)
        return Derivatives(
            value.sum() + (counts * jnp.log(tau) - self.ridge * point**2 / 2).sum(),
            matmul(first.ravel(), flat) + counts / tau - self.ridge * point,
            information - cross - cross.T + jnp.diag(self.ridge + counts / tau**2),
            sums,
        )

    def theta(self, point: Array) -> Array:
        # A truncated two-step's atanh(rho) is infinite, and must not meet a zero of the product.
        is_rho = self._marks(self.dependence)
        theta = raw = jnp.where(is_rho, point, matmul(jnp.where(is_rho, 0, point), self.whitener))
        for linear in self.linears:
            tau = raw[linear.place[-1]]
            own = jnp.where(self._is_tau, -jnp.log(tau), -raw / tau)
            theta = jnp.where(self._marks(linear.place), own, theta)
        return theta

    def point(self, theta: Array) -> Array:
        raw = theta
        for linear in self.linears:
            own = jnp.where(self._is_tau, 1, -theta) * jnp.exp(-theta[linear.place[-1]])
            raw = jnp.where(self._marks(linear.place), own, raw)
        return matmul(raw, self.unwhitener)

    def ceiling(self, point: Array, step: Array, at: Derivatives, axis: int, sign: Array) -> Array:
        """A bound by duality, derived in docs/methods.md.

        log Phi lies under its tangents. Shrinking the tied rows' tangent slopes by
        k = cosh(a) / cosh(a') keeps gamma's first-order condition at any a' further out, and
        what is left to maximise has a closed form.
        """
        linear = next(linear for linear in self.linears if linear.axis == axis)
        along, _, _ = self._maps(point)
        value, first, second = at.sums
        moved = _apply(along, step)
        change = (second * moved[:, None, :]).sum(2)
        slopes = first - change
        intercepts = value + ((first - change / 2) * moved).sum(1)
        intercepts -= (slopes * _apply(along, point + step)).sum(1)
        tied = self._ties()[:, axis]
        pull = einsum("rm,rmp->p", slopes * tied[:, None], self.residual_map)[linear.place]

        k = jnp.linspace(1, 0, 9, dtype=point.dtype)
        cosh = jnp.cosh(point[axis])
        sinh = sign * jnp.sqrt(cosh**2 - k**2)
        push = sinh * pull[-1] / linear.size
        tau = (push + jnp.sqrt(push**2 + 4)) / 2
        gaussian = sinh**2 * (pull[:-1] ** 2).sum() / (2 * linear.size)
        gaussian += linear.size * (push * tau - tau**2 / 2 + jnp.log(tau))
        # The Gaussian part is convex in rho and the other is monotone, so ends bound each piece.
        linear_part = (k - 1) * (tied * intercepts).sum()
        rise = sum(jnp.maximum(part[1:], part[:-1]) for part in (gaussian, linear_part))
        return at.value + matmul(at.score, step) / 2 + jnp.max(rise) - gaussian[0]


def _apply(maps: Array, point: Array) -> Array:
    return (maps * point[None, None]).sum(2)


def _log_cdf_sums(rows: Rows, u: Array) -> tuple[Array, Array, Array]:
    def terms(index: Array) -> Sums:
        value, mills, delta = normal.tail(index)
        return Sums((value,), (mills,), (delta,))

    (value,), (first,), (second,) = rows.sums(u, terms)
    return value.astype(u.dtype), first.astype(u.dtype), second.astype(u.dtype)


def _moments(rows: Rows, width: int) -> tuple[Array, Array, Array]:
    def ones(index: Array) -> Sums:
        one = jnp.ones_like(index)
        return Sums((one,), (one,), (one,))

    (counts,), (first,), (second,) = rows.sums(jnp.zeros((2, width), rows.weights.dtype), ones)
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
    raw = arrange(parts, (selector > 0).any(2), data.d, data.row_weights, plan)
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

    linears, is_tau = [], np.zeros(width, bool)
    for outcome in family.outcomes:
        place = np.r_[where[outcome.name], where["sigma" + suffix(outcome)]]
        axis = where["rho" + suffix(outcome)].start
        linears.append(Linear(outcome, place, axis, counted[place[-1]]))
        is_tau[place[-1]] = True
    selection_map = jnp.where((equation == 0)[None, None], signed, 0)
    means = (totals[:, :, None] * selection_map).sum(1) / size
    collinear = (column >= 0) & ~is_tau & ~independent
    noisy = (independent | ~is_tau).all()
    return OlsenProblem(
        blocks=where,
        reaches=reaches_of(family, where, dtype),
        linears=tuple(linears),
        rows=rows,
        rough_rows=in_float32(rows) if plan.mixed and dtype == jnp.float64 else None,
        whitener=whitener * stretch[:, None],
        unwhitener=inverse + jnp.diag((equation < 0).astype(dtype)),
        selection_map=selection_map,
        residual_map=jnp.where((equation > 0)[None, None], signed, 0),
        # A dropped selection column gets a quadratic term too, which holds it at zero.
        ridge=jnp.where((equation > 0) | ((equation == 0) & ~independent), counted, 0),
        size=size,
        start=jnp.where(is_tau, 1, _probit_start(means, counts[1] / size)),
        collinear=collinear,
        status=data_status(counts, jnp.isfinite(gram).all(), collinear, noisy),
    )


def _probit_start(means: Array, share: Array) -> Array:
    """The probit that the regimes' means of whitened regressors imply, were those normal."""
    constant = means[1] - means[0]
    quantile = 4.91 * (share**0.14 - (1 - share) ** 0.14)  # Tukey's approximation
    slopes = (means[1] - share * constant) / jnp.exp(normal.log_pdf(quantile))
    return (quantile * constant + slopes) / jnp.sqrt(jnp.maximum(1 - (slopes**2).sum(), 0.1))
