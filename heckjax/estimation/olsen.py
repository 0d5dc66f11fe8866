"""The Gaussian families' likelihood in Olsen's (1982) coordinates, with exact derivatives.

The coordinates are (beta/sigma, gamma, 1/sigma, atanh rho), whitened. For fixed rho the
likelihood is concave in the rest. Each regime's regressors and outcome are replaced by an
orthonormal basis b, so that a row contributes log Phi(u'b) for a short vector u, and the
normal density's part collapses to n (log tau - |coordinates|^2 / 2). One pass over the rows then
gives the value, score and information.
"""

from dataclasses import dataclass
from typing import NamedTuple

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
from heckjax.numerics.linalg import einsum, factor, matmul, whiten

# The index is scaled by cosh(a), and float32 rounding with it.
_FLOAT32_REACH = 4.0


class Linear(NamedTuple):
    """One outcome equation, whitened along with its outcome, which comes last."""

    outcome: Outcome
    place: np.ndarray
    """Where its coordinates lie. The last is tau, proportional to 1/sigma."""
    axis: int
    """Where its atanh(rho) lies."""
    whitener: Array
    size: Array


@dataclass(frozen=True)
class OlsenProblem:
    blocks: dict[str, slice]
    reaches: dict[int, float]
    linears: tuple[Linear, ...]
    rows: Rows
    rough_rows: Rows | None
    selection_whitener: Array
    unwhitener: Array
    """The inverses of all the whiteners, in one matrix."""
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
        terms = (o.size * (jnp.log(o.whitener[-1, -1]) - normal.LOG_SQRT_2PI) for o in self.linears)
        return sum(terms, jnp.zeros_like(self.size))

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

        is_tau = np.zeros(len(point), bool)
        is_tau[[linear.place[-1] for linear in self.linears]] = True
        counts, tau = jnp.where(is_tau, self.ridge, 0), jnp.where(is_tau, point, 1)
        return Derivatives(
            value.sum() + (counts * jnp.log(tau) - self.ridge * point**2 / 2).sum(),
            matmul(first.ravel(), flat) + counts / tau - self.ridge * point,
            information - cross - cross.T + jnp.diag(self.ridge + counts / tau**2),
            sums,
        )

    def theta(self, point: Array) -> Array:
        selection = self.blocks["selection"]
        theta = point.at[selection].set(matmul(point[selection], self.selection_whitener))
        for linear in self.linears:
            raw = matmul(point[linear.place], linear.whitener)
            theta = theta.at[linear.place].set(jnp.append(-raw[:-1] / raw[-1], -jnp.log(raw[-1])))
        return theta

    def point(self, theta: Array) -> Array:
        # Both steps are linear but for the factor 1/sigma, which keeps NUTS's gradient short.
        is_tau, ties = np.zeros(len(theta), bool), np.zeros((len(theta),) * 2, theta.dtype)
        for linear in self.linears:
            is_tau[linear.place[-1]], ties[linear.place[-1], linear.place] = True, 1
        in_outcome = ties.any(0)
        raw = jnp.where(is_tau, 1, jnp.where(in_outcome, -theta, theta))
        return matmul(raw * jnp.exp(-matmul(theta, jnp.asarray(ties))), self.unwhitener)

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


def olsen_problem(family: Gaussian, data: Data, plan: Plan) -> OlsenProblem:
    dtype, where = data.columns.dtype, blocks(family, data)
    width = sum(map(data.width, family.equations))
    columns = data.columns
    selectors = {name: data.selector(name) for name in data.picks}
    if family.outcomes:
        columns = jnp.concatenate([columns, data.y[:, None]], axis=1)
        selectors = {name: jnp.pad(s, ((0, 1), (0, 0))) for name, s in selectors.items()}
    m = columns.shape[1]
    seen = {"selection": np.ones(2, dtype)}
    for outcome in family.outcomes:
        last = (jnp.arange(m) == m - 1).astype(dtype)[:, None]
        selectors[outcome.name] = jnp.concatenate([selectors[outcome.name], last], axis=1)
        seen[outcome.name] = np.isin([0, 1], outcome.seen).astype(dtype)
    selectors = {name: seen[name][:, None, None] * selectors[name][None] for name in seen}
    used = sum(selector.sum(2) for selector in selectors.values()) > 0

    raw = arrange(columns, jnp.asarray(used), data.d, data.row_weights, plan.block)
    counts, _, gram = _moments(raw, m)
    size = counts.sum()
    bases = jax.vmap(factor)(gram / size)
    rows = raw.transformed(bases.whitener)
    _, totals, moments = _moments(rows, m)

    signs = np.array([-1, 1], dtype)[:, None, None]

    inverses = []

    def weigh(loadings: Array) -> Array:
        return matmul(moments / size, loadings.reshape(2, m, -1)).reshape(loadings.shape)

    def equation(name: str, place: np.ndarray) -> tuple[Array, Array, Array, Array]:
        count = (seen[name] * counts).sum()
        stretch = jnp.sqrt(count / size)
        original = matmul(bases.lower.mT, selectors[name]).reshape(2 * m, -1)
        loadings, whitener, independent = whiten(original, weigh)
        inverses.append((place, matmul(original.T, weigh(loadings)) / stretch))
        loadings = loadings.reshape(2, m, -1)
        spread = jnp.zeros((2, m, width), dtype).at[:, :, place].set(signs * loadings * stretch)
        return whitener * stretch, spread, independent, count

    place = np.arange(width)[where["selection"]]
    selection_whitener, selection_map, independent, _ = equation("selection", place)
    collinear = jnp.zeros(width, bool).at[place].set(~independent & (data.picks["selection"] >= 0))
    # Dropped columns get a quadratic term, which holds their coordinates at zero.
    ridge = jnp.zeros(width, dtype).at[place].set(jnp.where(independent, 0, size))
    start = _probit_start(einsum("rm,rmp->rp", totals, selection_map) / size, counts[1] / size)

    linears, residual_map, noisy = [], jnp.zeros_like(selection_map), jnp.array(True)
    for outcome in family.outcomes:
        end = suffix(outcome)
        place = np.r_[where[outcome.name], where["sigma" + end]]
        whitener, spread, independent, count = equation(outcome.name, place)
        linears.append(Linear(outcome, place, where["rho" + end].start, whitener, count))
        residual_map += spread
        collinear = collinear.at[place[:-1]].set(
            ~independent[:-1] & (data.picks[outcome.name] >= 0)
        )
        noisy &= independent[-1]
        ridge, start = ridge.at[place].set(count), start.at[place[-1]].set(1)

    unwhitener = jnp.eye(width, dtype=dtype)
    for place, inverse in inverses:
        unwhitener = unwhitener.at[np.ix_(place, place)].set(inverse)

    status = data_status(counts, jnp.isfinite(gram).all(), collinear, noisy)
    rough_rows = in_float32(rows) if plan.mixed and dtype == jnp.float64 else None
    return OlsenProblem(
        where,
        reaches_of(family, where, dtype),
        tuple(linears),
        rows,
        rough_rows,
        selection_whitener,
        unwhitener,
        selection_map,
        residual_map,
        ridge,
        size,
        start,
        collinear,
        status,
    )


def _probit_start(means: Array, share: Array) -> Array:
    """The probit that the regimes' means of whitened regressors imply, were those normal."""
    constant = means[1] - means[0]
    quantile = 4.91 * (share**0.14 - (1 - share) ** 0.14)  # Tukey's approximation
    slopes = (means[1] - share * constant) / jnp.exp(normal.log_pdf(quantile))
    return (quantile * constant + slopes) / jnp.sqrt(jnp.maximum(1 - (slopes**2).sum(), 0.1))
