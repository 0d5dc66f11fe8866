"""Matching, weighting and control functions as estimators for studies.

Z holds the score's regressors.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from heckjax.causal.matching import Matched, Options, match
from heckjax.causal.semiparametric import Slopes, fit_slopes
from heckjax.causal.variances import FirstStep, bootstrap_variance, neighbour_variance
from heckjax.estimation.estimators import Estimate
from heckjax.models import Logit
from heckjax.models.likelihood import Data, designs
from heckjax.numerics.linalg import matmul
from heckjax.runtime import Plan
from heckjax.solvers.likelihoods import make_problem
from heckjax.solvers.machine import fit_independent
from heckjax.solvers.status import Status, first_of


class LogitFit(NamedTuple):
    status: Array
    collinear: Array
    gamma: Array
    root: Array
    drift: Array


def fit_logit(plan: Plan, data: Data) -> LogitFit:
    problem = make_problem(Logit(), data, plan)
    found = fit_independent(problem, plan.lockstep)
    gamma, push = jax.linearize(problem.theta, found.origin.point)
    root = jax.vmap(push, out_axes=1)(found.whitener)
    return LogitFit(
        found.origin.status, problem.collinear, gamma, root, found.origin.drift(problem)
    )


def _first_step(logit: LogitFit, data: Data) -> tuple[Array, FirstStep]:
    Z = designs(Logit(), data)["selection"]
    score = matmul(Z, logit.gamma)
    return score, FirstStep(Z, data.d - jax.nn.sigmoid(score), logit.root)


def _influence(first: FirstStep) -> Array:
    return matmul(matmul(first.design * first.residuals[:, None], first.root), first.root.T)


def _effect(name: str, value: Array, variance: Array, status: Array, y: Array) -> Estimate:
    status = first_of(
        (status != 0, status),
        (~jnp.isfinite(y).all(), Status.INVALID_DATA),
        (jnp.isnan(value), Status.NO_OVERLAP),
    )
    value, se = (jnp.where(status == 0, x, jnp.nan) for x in (value, jnp.sqrt(variance)))
    return Estimate({name: value}, {name: se}, status)


def _stratified_rows(key: Array, d: Array) -> Array:
    """A bootstrap sample in which each row is replaced by one of its own group."""
    grouped, controls = jnp.argsort(d), (~d).sum()
    return grouped[jax.random.randint(key, d.shape, d * controls, jnp.where(d, len(d), controls))]


@dataclass(frozen=True)
class Matching:
    options: Options
    bias_adjust: bool
    """On the columns of X."""
    score_known: bool
    bootstrap: int

    @property
    def cost(self) -> int:
        return 4 * (self.bootstrap if self.options.smooths else 1)

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        def run(data: Data, weigh_pool: bool) -> tuple[LogitFit, FirstStep, Matched]:
            logit = fit_logit(plan, data)
            score, first = _first_step(logit, data)
            adjust = data.columns[:, data.picks["outcome"]] if self.bias_adjust else None
            matched = match(self.options, score, data.d, data.y, adjust, None, weigh_pool)
            return logit, first, matched

        def again(key: Array) -> Array:
            rows = _stratified_rows(key, data.d)
            logit, _, matched = run(
                data._replace(columns=data.columns[rows], y=data.y[rows]), False
            )
            return jnp.where(logit.status == 0, matched.estimate, jnp.nan)

        with jax.default_matmul_precision(None if data.y.dtype == jnp.float64 else "highest"):
            logit, first, matched = run(data, not self.options.smooths)
            if self.options.smooths:
                estimates = lax.map(again, jax.random.split(key, self.bootstrap))
                variance = bootstrap_variance(self.options, matched, estimates)
            else:
                estimated = None if self.score_known else first
                variance = neighbour_variance(self.options, matched, data.y, estimated)
        return _effect(self.options.estimand, matched.estimate, variance, logit.status, data.y)


@dataclass(frozen=True)
class InverseWeighting:
    """The ATE by normalised inverse probabilities, which a choice-based sample gets wrong."""

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        logit = fit_logit(plan, data)
        score, first = _first_step(logit, data)
        sign = jnp.where(data.d, 1, -1)
        odds = jnp.exp(-sign * score)
        totals = [jnp.where(data.d == side, 1 + odds, 0) for side in (False, True)]
        means = [jnp.average(data.y, weights=weights) for weights in totals]
        total = jnp.where(data.d, totals[1].sum(), totals[0].sum())
        scaled = (data.y - jnp.where(data.d, means[1], means[0])) / total
        through_logit = matmul(_influence(first), matmul(odds * scaled, first.design))
        influence = sign * (1 + odds) * scaled - through_logit
        return _effect("ate", means[1] - means[0], (influence**2).sum(), logit.status, data.y)


def two_steps(
    control: str, plan: Plan, data: Data, order: Array, bandwidth: Array
) -> tuple[LogitFit, Array, Slopes]:
    """The logit, each row's influence on it, and the slopes."""
    logit = fit_logit(plan, data)
    influence = _influence(_first_step(logit, data)[1])
    slopes = fit_slopes(control, data, logit.gamma, influence, order, bandwidth)
    status = first_of((logit.status != 0, logit.status), (slopes.status != 0, slopes.status))
    return logit, influence, slopes._replace(status=status)


@dataclass(frozen=True)
class Semiparametric:
    control: str
    order: int
    bandwidth: float
    cost: ClassVar[int] = 2

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        _, _, found = two_steps(
            self.control, plan, data, jnp.asarray(self.order), jnp.asarray(self.bandwidth)
        )
        beta = jnp.where(found.status == 0, found.beta, jnp.nan)
        se = jnp.sqrt((found.influence**2).sum(0)) + 0 * beta
        return Estimate(
            {"outcome": beta}, {"outcome": se}, found.status, diagnostics={"order": found.order}
        )
