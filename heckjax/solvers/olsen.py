"""The Gaussian families' likelihood in Olsen's (1982) coordinates.

The coordinates are (beta/sigma, gamma, 1/sigma, atanh rho), whitened. For fixed rho the
likelihood is concave in the rest. Each regime's regressors and outcome are replaced by an
orthonormal basis b. A row's threshold is then u'b for a short vector u, so one weighted Gram
matrix carries all that the rows say, and the outcome's density needs no rows at all.

Nothing here is differentiated by hand. The derivatives are autodiff's, of the family's own
`log_probability`, `threshold` and `log_density`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from heckjax.models.family import Outcome
from heckjax.models.gaussian import Gaussian
from heckjax.numerics.linalg import matmul
from heckjax.numerics.smooth import three_orders
from heckjax.solvers.problem import Derivatives, Problem
from heckjax.solvers.rows import Products, Rows, Sums

# The threshold is scaled by cosh(a), and float32 rounding with it.
_FLOAT32_REACH = 4.0


class Regression(NamedTuple):
    """One outcome equation, whitened along with its outcome, which comes last."""

    outcome: Outcome
    place: np.ndarray
    """Where its coordinates lie. The last is tau, proportional to 1/sigma."""
    axis: int
    """Where its atanh(rho) lies."""
    size: Array


class RowSums(NamedTuple):
    """By regime, the sum of the rows' log-probabilities, with its derivatives in u."""

    value: Array
    score: Array
    information: Array
    for_twostep: tuple[Array, ...]
    """The sums of the rows' squared slopes and of their curvatures: at rho = 0, m^2 and delta."""


@dataclass(frozen=True)
class OlsenProblem(Problem):
    family: Gaussian
    regressions: tuple[Regression, ...]
    rows: Rows
    rough_rows: Rows | None
    whitener: Array
    """Takes a point to (-beta/sigma, gamma, 1/sigma). No block mixes equations."""
    unwhitener: Array
    maps: Array
    """Takes a point to the arguments of `threshold`, by regime and by column of its basis.

    They are the coefficients of z'gamma and of the residual, negated where d = 0; and atanh(rho).
    """
    counts: Array
    """For each coordinate that enters an outcome's density, its number of rows."""

    @property
    def selection_map(self) -> Array:
        return self.maps[0]

    @property
    def residual_map(self) -> Array:
        return self.maps[1]

    def _marks(self, places: Iterable[Any]) -> np.ndarray:
        return np.isin(np.arange(len(self.start)), list(places))

    @property
    def _is_tau(self) -> np.ndarray:
        return self._marks(regression.place[-1] for regression in self.regressions)

    @property
    def is_tiny(self) -> bool:
        return isinstance(self.rows, Products) and len(self.start) <= 24

    def needs_float64(self, point: Array) -> Array | bool:
        if self.rough_rows is None:
            return True
        return ((jnp.abs(point) > _FLOAT32_REACH) & self.geometry.searched).any()

    def derivatives(self, point: Array, exact: Array | bool = True) -> Derivatives:
        arguments = _apply(self.maps, point)
        u, to_u = jax.linearize(self._coefficients, arguments)
        sums = self._row_sums(u, exact)

        def chain_rule(arguments: Array, score_in_u: Array) -> Array:
            return jax.vjp(self._coefficients, arguments)[1](score_in_u)[0]

        score, push = jax.linearize(chain_rule, arguments, sums.score)

        def change_in_score(move: Array) -> Array:
            return push(move, -(sums.information * to_u(move)[:, None]).sum(2))

        hessian = jax.vmap(change_in_score, -1, -1)(self.maps)
        maps = self.maps.reshape(-1, len(point))
        density, slope, curvature = three_orders(self._log_densities, point)
        return Derivatives(
            sums.value.sum() + density.sum(),
            matmul(score.ravel(), maps) + slope,
            -matmul(maps.T, hessian.reshape(maps.shape)) - jnp.diag(curvature),
            sums,
        )

    def _coefficients(self, arguments: Array) -> Array:
        """u. The threshold is linear in index and residual, so it applies to their coefficients."""
        return self.family.threshold(*arguments)

    def _row_sums(self, u: Array, exact: Array | bool) -> RowSums:
        def terms(threshold: Array) -> Sums:
            value, slope, curvature = three_orders(self.family.log_probability, threshold)
            return Sums((value, slope**2, -curvature), (slope,), (-curvature,))

        def over(rows: Rows) -> RowSums:
            sums = jax.tree.map(lambda total: total.astype(u.dtype), rows.sums(u, terms))
            return RowSums(sums.scalars[0], sums.vectors[0], sums.matrices[0], sums.scalars[1:])

        rough = self.rough_rows or self.rows
        if isinstance(exact, bool):
            return over(self.rows if exact else rough)
        return lax.cond(exact, lambda: over(self.rows), lambda: over(rough))

    def _log_densities(self, point: Array) -> Array:
        """The outcomes' log-density, less a constant, as a term for each coordinate.

        It is quadratic in the residual, which is the point times orthogonal columns of unit
        variance. So each coordinate counts as the residual of every row.
        """
        zero = jnp.zeros_like(point)
        log_sigma = -jnp.log(jnp.where(self._is_tau, point, 1))
        density = self.family.log_density
        return self.counts * (density(point, log_sigma) - density(zero, zero))

    def theta(self, point: Array) -> Array:
        # A truncated two-step's atanh(rho) is infinite, and must not meet a zero of the product.
        is_rho = self.geometry.searched
        theta = raw = jnp.where(is_rho, point, matmul(jnp.where(is_rho, 0, point), self.whitener))
        for regression in self.regressions:
            tau = raw[regression.place[-1]]
            own = jnp.where(self._is_tau, -jnp.log(tau), -raw / tau)
            theta = jnp.where(self._marks(regression.place), own, theta)
        return theta

    def point(self, theta: Array) -> Array:
        raw = theta
        for regression in self.regressions:
            own = jnp.where(self._is_tau, 1, -theta) * jnp.exp(-theta[regression.place[-1]])
            raw = jnp.where(self._marks(regression.place), own, raw)
        return matmul(raw, self.unwhitener)

    def ceiling(self, point: Array, step: Array, at: Derivatives, direction: Array) -> Array:
        """A bound by duality, derived in docs/methods.md, whose F, q and G are spelt out here."""
        walked = jnp.abs(direction)
        tied = _apply(self.maps[2, :, 0], walked)  # marks the regimes whose rho this is
        own = sum(walked[r.axis] * self._marks(r.place) for r in self.regressions)
        n = jnp.where(self._is_tau, own * self.counts, 0).sum()

        # The rows' tangents after the Newton step, where the score is zero.
        u, moved = (self._coefficients(_apply(self.maps, p)) for p in (point, point + step))
        shift = moved - u
        change = (at.sums.information * shift[:, None]).sum(2)
        slopes = at.sums.score - change
        values = at.sums.value + ((at.sums.score - change / 2) * shift).sum(1)
        intercept = (tied * (values - (slopes * moved).sum(1))).sum()
        g = own * matmul(
            (slopes * tied[:, None]).ravel(), self.residual_map.reshape(-1, len(point))
        )

        k = jnp.linspace(1, 0, 9, dtype=point.dtype)
        s = direction.sum() * jnp.sqrt(jnp.cosh((walked * point).sum()) ** 2 - k**2)
        push = s * jnp.where(self._is_tau, g, 0).sum() / n
        tau = (push + jnp.sqrt(push**2 + 4)) / 2
        gaussian = s**2 * jnp.where(self._is_tau, 0, g**2).sum() / (2 * n)
        gaussian += n * (push * tau - tau**2 / 2 + jnp.log(tau))
        # One part is convex in s and the other is monotone, so each cell's ends bound them.
        parts = gaussian - gaussian[0], (k - 1) * intercept
        rise = sum(jnp.maximum(part[1:], part[:-1]) for part in parts)
        return at.value + matmul(at.score, step) / 2 + jnp.max(rise)


def _apply(maps: Array, point: Array) -> Array:
    return (maps * jnp.expand_dims(point, range(maps.ndim - 1))).sum(-1)
