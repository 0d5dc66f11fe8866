"""Everything that one fit on a data frame reports, from one compiled call."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from heckjax.estimation.estimators import ML, OLS, TwoStep
from heckjax.estimation.ml import MLFit, ml_fit, solver_for
from heckjax.estimation.ols import OLSFit, fit_ols
from heckjax.estimation.reporting import Reported, report
from heckjax.estimation.twostep import TwoStepFit, fit_twostep
from heckjax.models import Family
from heckjax.models.likelihood import Data, blocks
from heckjax.runtime import Plan
from heckjax.solvers.likelihoods import make_problem
from heckjax.solvers.machine import fit_independent
from heckjax.solvers.olsen import OlsenProblem
from heckjax.solvers.phases import Search
from heckjax.solvers.profile import profile


class Solution(NamedTuple):
    fit: MLFit | TwoStepFit | OLSFit
    reported: Reported
    collinear: Array
    independent_loglik: Array
    """The maximum with no dependence between the equations."""
    drift: Array


def solve(estimator: ML | TwoStep | OLS, plan: Plan, data: Data, search: Search) -> Solution:
    family = estimator.family
    if isinstance(estimator, OLS):
        ols = fit_ols(data)
        reported = report(family, blocks(family, data), ols)
        return Solution(ols, reported, ols.collinear, ols.loglik, 0 * ols.theta)
    problem = make_problem(family, data, plan)
    fit: MLFit | TwoStepFit
    if isinstance(estimator, TwoStep):
        assert isinstance(problem, OlsenProblem)
        found = fit_independent(problem, plan.lockstep)
        fit = fit_twostep(problem, found)
    else:
        search = search if problem.geometry.dependence else Search(walk=False, local=True)
        found = solver_for(problem, search, 0, estimator.optimizer).run(plan.lockstep)
        fit = ml_fit(problem, found)
    reported = report(family, problem.blocks, fit)
    restricted = found.origin.value + problem.constant
    return Solution(fit, reported, problem.collinear, restricted, found.origin.drift(problem))


def solve_profile(
    family: Family, plan: Plan, name: str, data: Data, theta: Array, grid: Array, count: Array
) -> tuple[Array, Array]:
    """The profile of `name`. Any other dependence parameter starts from its estimate in `theta`."""
    problem = make_problem(family, data, plan._replace(mixed=False))
    axis, origin = problem.blocks[name].start, fit_independent(problem, plan.lockstep).origin
    others = np.isin(np.arange(len(theta)), problem.geometry.dependence)
    others[axis] = False
    start = jnp.where(others, jnp.clip(jnp.nan_to_num(theta), -4, 4), origin.point)
    return profile(problem, start, axis, grid, count)
