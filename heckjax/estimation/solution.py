"""Everything that one fit on a data frame reports, from one compiled call."""

from typing import NamedTuple

from jax import Array

from heckjax.estimation.estimators import ML, OLS, TwoStep
from heckjax.estimation.independence import drift, fit_independent
from heckjax.estimation.ml import MLFit, Search, fit_ml, make_problem
from heckjax.estimation.ols import OLSFit, fit_ols
from heckjax.estimation.olsen import OlsenProblem
from heckjax.estimation.problem import Plan
from heckjax.estimation.reporting import Reported, report
from heckjax.estimation.search import profile
from heckjax.estimation.twostep import TwoStepFit, fit_twostep
from heckjax.models import Family
from heckjax.models.likelihood import Data, blocks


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
    origin, status = fit_independent(problem, precise=True)
    fit: MLFit | TwoStepFit
    if isinstance(estimator, TwoStep):
        assert isinstance(problem, OlsenProblem)
        fit = fit_twostep(problem, origin, status)
    else:
        search = search if problem.dependence else Search(walk=False, local=True)
        fit = fit_ml(problem, origin, status, search, estimator.optimizer)
    reported = report(family, problem.blocks, fit)
    restricted = origin.best_value + problem.constant
    return Solution(fit, reported, problem.collinear, restricted, drift(problem, origin))


def solve_profile(
    family: Family, plan: Plan, name: str, data: Data, grid: Array, count: Array
) -> tuple[Array, Array]:
    problem = make_problem(family, data, plan)
    origin, _ = fit_independent(problem, precise=True)
    return profile(problem, origin, problem.blocks[name].start, grid, count)
