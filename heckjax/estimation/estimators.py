"""The estimator seam: a key and arrays in; estimates, errors, intervals and a status out.

This is all that batches and studies know of an estimator. Each is a frozen record, so that equal
ones share a compilation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from heckjax.checks import check_choice
from heckjax.estimation.ml import ml_fit, solver_for
from heckjax.estimation.ols import fit_ols
from heckjax.estimation.reporting import Reported, by_name, interval, report
from heckjax.estimation.twostep import fit_twostep
from heckjax.models import Family, Heckman, Linear, Probit
from heckjax.models.gaussian import Gaussian, is_gaussian
from heckjax.models.likelihood import Data, blocks
from heckjax.runtime import Plan
from heckjax.solvers.likelihoods import make_problem
from heckjax.solvers.machine import fit_independent
from heckjax.solvers.olsen_basis import olsen_problem
from heckjax.solvers.phases import Search
from heckjax.solvers.status import Status, has_estimate

METHODS = ("ml", "twostep", "ols", "probit")

Named = Mapping[str, Array]
"""A vector for each equation ("outcome", "selection"), and scalars such as "rho" or "att"."""


class Estimate(NamedTuple):
    params: Named
    se: Named
    status: Array | int = Status.CONVERGED
    lower: Named | None = None
    upper: Named | None = None
    """The interval's ends. Without them, it is the normal one."""
    diagnostics: Named | None = None
    """Scalars to keep for each data set, such as the log-likelihood."""
    draws: Named | None = None
    """A few posterior draws along a last axis. A study keeps the truth's rank among them."""


class Estimator(Protocol):
    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate: ...


def critical_value(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}")
    return NormalDist().inv_cdf((1 + level) / 2)


def _estimate(
    family: Family,
    blocks: dict[str, slice],
    reported: Reported,
    status: Array,
    level: float,
    **diagnostics: Array,
) -> Estimate:
    values = jnp.where(has_estimate(status), reported.values, jnp.nan)
    se = jnp.where(has_estimate(status), reported.se, jnp.nan)
    low, high = np.full((2, len(values)), [[-np.inf], [np.inf]], values.dtype)
    for parameter in family.parameters:
        low[blocks[parameter.name]], high[blocks[parameter.name]] = parameter.low, parameter.high
    ends = interval(low, high, values, se, critical_value(level))
    params, errors, lower, upper = (by_name(family, blocks, v) for v in (values, se, *ends))
    return Estimate(params, errors, status, lower, upper, diagnostics)


@dataclass(frozen=True)
class ML:
    family: Family = field(default_factory=Heckman)
    search: str = "global"
    optimizer: optax.GradientTransformation | None = None
    level: float = 0.95

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        problem = make_problem(self.family, data.for_all(self.family), plan)
        searched = int(problem.geometry.searched.sum())
        walk = self.search == "global" and searched > 0
        # The walk corrects for a start that is a standard error out. The two-step cannot.
        search, start_within = Search(walk, local=not walk or searched > 1), 1 if walk else 0.01
        solver = solver_for(problem, search, start_within, self.optimizer)
        fit = ml_fit(problem, solver.run(plan.lockstep))
        reported = report(self.family, problem.blocks, fit)
        loglik = jnp.where(has_estimate(fit.status), fit.loglik, jnp.nan)
        return _estimate(
            self.family, problem.blocks, reported, fit.status, self.level, loglik=loglik
        )


@dataclass(frozen=True)
class TwoStep:
    family: Gaussian = field(default_factory=Heckman)
    level: float = 0.95

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        problem = olsen_problem(self.family, data.for_all(self.family), plan)
        fit = fit_twostep(problem, fit_independent(problem, plan.lockstep))
        reported = report(self.family, problem.blocks, fit)
        raw = jnp.where(has_estimate(fit.status), fit.raw_rho, jnp.nan)
        names = (p.name for p in self.family.parameters if p.dependence)
        diagnostics = {f"raw_{name}": raw[i] for i, name in enumerate(names)}
        return _estimate(
            self.family, problem.blocks, reported, fit.status, self.level, **diagnostics
        )


@dataclass(frozen=True)
class OLS:
    """Least squares on the selected rows, as if selection were random."""

    family: ClassVar[Family] = Linear()
    level: float = 0.95

    def __call__(self, key: Array, data: Data, plan: Plan) -> Estimate:
        fit, where = fit_ols(data), blocks(Linear(), data)
        return _estimate(Linear(), where, report(Linear(), where, fit), fit.status, self.level)


def estimator_for(
    method: str,
    family: Family,
    search: str = "global",
    optimizer: optax.GradientTransformation | None = None,
    level: float = 0.95,
) -> ML | TwoStep | OLS:
    """The estimator that `method` names. Options that it cannot honour are refused."""
    critical_value(level)
    check_choice("method", method, METHODS)
    check_choice("search", search, ["global", "local"])
    if method == "ml":
        return ML(family, search, optimizer, level)
    if search != "global" or optimizer is not None:
        raise ValueError(f"search and optimizer apply to method='ml', not to {method!r}")
    if method in ("probit", "ols") and family != Heckman():
        raise ValueError(
            f"method={method!r} is a baseline for the Heckman model, not for {family.name}"
        )
    if method == "probit":
        return ML(Probit(), level=level)
    if method == "ols":
        return OLS(level)
    if not (is_gaussian(family) and family.outcomes):
        raise ValueError(f"the {family.name} model has no two-step estimator; use method='ml'")
    return TwoStep(family, level)
