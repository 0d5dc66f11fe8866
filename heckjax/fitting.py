"""`fit`: from formulas and a data frame to a result, with statuses turned into messages."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import optax

from heckjax import runtime
from heckjax.causal.settings import check_share, control_options
from heckjax.errors import BoundaryWarning, ConvergenceWarning, did_you_mean
from heckjax.estimation.estimators import ML, OLS, TwoStep, estimator_for
from heckjax.estimation.solution import solve
from heckjax.frames.sample import Sample, formulas_for, prepare
from heckjax.frames.survey import SurveyColumns
from heckjax.models import Family, Heckman, family_for
from heckjax.results.assemble import assemble, independence_tests
from heckjax.results.covariance import choose_vcov
from heckjax.results.fit import Fit
from heckjax.results.problems import raise_if_unidentified, without_collinear
from heckjax.results.rowwise import indices_of, log_density, rowwise
from heckjax.results.semiparametric import fit_semiparametric
from heckjax.simulation.batching import is_large, plan_for_one
from heckjax.solvers.phases import Search
from heckjax.solvers.status import Status
from heckjax.solvers.walk import NEAR


def fit(
    selection: str,
    outcome: str | Sequence[str],
    data: Any,
    *,
    model: str | Family = "heckman",
    method: str = "ml",
    search: str = "global",
    weights: str | None = None,
    freq_weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    strata: str | None = None,
    subpop: str | None = None,
    population_share: float | None = None,
    vcov: str | None = None,
    seed: int = 0,
    varying: Mapping[str, str] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    **control: Any,
) -> Fit:
    """Fit a selection model to a pandas, polars or Arrow table.

    Args:
        selection: A formula such as "works ~ age + kids".
        outcome: A formula such as "log(wage) ~ educ". Unselected rows may hold anything in it.
        data: The table. Rows that lack a value they need are dropped, and counted by reason.
        model: A family, or its name.
        method: "ml", "twostep" or "semiparametric"; or a baseline, "probit" (selection alone) or
            "ols" (the outcome alone, on the selected rows).
        search: "global" gives the highest interior maximum, and "local" the one reached from the
            two-step estimate.
        weights: The column of sampling weights.
        freq_weights: The column that says how many times each row occurs.
        cluster: The column of cluster labels, or two columns for two-way clustering.
        strata: The column of strata.
        subpop: A 0/1 column. Only its rows are fitted, but all count in the survey's design.
        population_share: The share selected in the population, for a choice-based sample.
        vcov: "oim", "opg", "robust", "cluster", "bootstrap", or for the two-step "heckman". The
            default is the one that is valid for the weights and clusters.
        seed: For vcov="bootstrap".
        varying: Formulas for error parameters, such as {"sigma": "~ age"}.
        optimizer: An Optax optimiser to use in place of Newton's method.
        control: For the semiparametric method: `control` is "series" (with an `order`) or
            "pairwise" (with a `bandwidth`).

    Raises:
        DataError: The data or a formula cannot give an answer.
    """
    family = family_for(model, varying)
    survey = SurveyColumns(
        weights, freq_weights, cluster, strata, subpop, check_share(population_share)
    )
    vcov = choose_vcov(vcov, method, survey)
    formulas = formulas_for(family, selection, outcome, varying)
    if method == "semiparametric":
        if family != Heckman() or search != "global" or optimizer is not None:
            raise ValueError("model, search and optimizer do not apply to method='semiparametric'")
        settings = control_options(**control)
        return fit_semiparametric(prepare(family, formulas, data, survey), vcov, *settings)
    for name in control:
        hint = did_you_mean(name, signature(fit).parameters)
        raise TypeError(f"fit() with method={method!r} takes no {name!r}.{hint}")

    estimator = estimator_for(method, family, search, optimizer)
    names = {"selection", *estimator.family.equations}
    sample = prepare(
        estimator.family, {k: v for k, v in formulas.items() if k in names}, data, survey
    )
    while True:
        fitted, notes, (status, _, solution) = without_collinear(
            estimator.family, sample, _solver(estimator)
        )
        raise_if_unidentified(Status(int(status)), estimator.family, fitted, solution.drift)
        result = assemble(estimator, method, vcov, fitted, solution, notes)
        if (finer := _finer_if_needed(result)) is None:
            break
        estimator = estimator_for(method, finer, search, optimizer)
    if vcov == "bootstrap":
        draws = result.bootstrap(seed=seed)
        result = replace(result, cov=draws.draws.cov(), resampled=draws)
    result = replace(result, tests=independence_tests(result, float(solution.independent_loglik)))
    if result.status != "converged":
        category = ConvergenceWarning if result.status == "not_converged" else BoundaryWarning
        warnings.warn(result.notes[0], category, stacklevel=2)
    return result


def _solver(estimator: ML | TwoStep | OLS) -> Callable[[Sample], tuple[Any, ...]]:
    def look(sample: Sample) -> tuple[Any, ...]:
        # Every maximum is listed, unless that is slow. Then those provably far down are skipped.
        margin = NEAR if is_large(sample.data) else np.inf
        walk = isinstance(estimator, ML) and estimator.search == "global"
        search: Any = (np.bool_(walk), np.True_, np.float64(margin))
        static = (estimator, plan_for_one(sample.data))
        solution = runtime.compute(solve, static, sample.data, Search(*search))
        return solution.fit.status, solution.collinear, solution

    return look


def _finer_if_needed(result: Fit) -> Family | None:
    """A family with more quadrature nodes, if that would move the log-likelihood."""
    finer, sample = result.family.refined(), result.sample
    if finer is None or result.status in ("boundary", "not_converged"):
        return None
    index = indices_of(sample.designs(result.theta), result.theta)
    now, then = (
        rowwise(log_density, (f,), index, sample.d, sample.y) for f in (result.family, finer)
    )
    seen = result.family.rows_used("y", sample.d)
    return finer if np.average(np.abs(now - then)[seen]) > 1e-7 else None
