"""`fit`: from formulas and a data frame to a result, with statuses turned into messages."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax

from heckjax import runtime
from heckjax.errors import BoundaryWarning, ConvergenceWarning
from heckjax.estimation.estimators import ML, OLS, TwoStep, estimator_for
from heckjax.estimation.ml import Search
from heckjax.estimation.solution import Solution, solve
from heckjax.estimation.status import Status
from heckjax.frames.sample import Sample, formulas_for, prepare
from heckjax.frames.survey import SurveyColumns
from heckjax.models import Family, family_for
from heckjax.results.assemble import assemble
from heckjax.results.covariance import choose_vcov
from heckjax.results.fit import Fit
from heckjax.results.problems import raise_if_unidentified, without_collinear
from heckjax.simulation.batching import plan_for_one

# Up to this many rows every maximum is listed. Beyond, the search skips those provably far down.
_EXHAUSTIVE_ROWS = 50_000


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
    cluster: str | None = None,
    vcov: str | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Fit:
    """Fit a selection model to a pandas, polars or Arrow table.

    Args:
        selection: A formula such as "works ~ age + kids".
        outcome: A formula such as "log(wage) ~ educ". Unselected rows may hold anything in it.
        data: The table. Rows that lack a value they need are dropped, and counted by reason.
        model: A family, or its name.
        method: "ml" or "twostep"; or a baseline, "probit" (selection alone) or "ols" (the outcome
            alone, on the selected rows).
        search: "global" gives the highest interior maximum, and "local" the one reached from the
            two-step estimate.
        weights: The column of sampling weights.
        freq_weights: The column that says how many times each row occurs.
        cluster: The column of cluster labels.
        vcov: "oim", "opg", "robust", "cluster", or for the two-step "heckman". The default is the
            one that is valid for the weights and clusters.
        optimizer: An Optax optimiser to use in place of Newton's method.

    Raises:
        DataError: The data or a formula cannot give an answer.
    """
    family = family_for(model)
    estimator = estimator_for(method, family, search, optimizer)
    vcov = choose_vcov(vcov, method, weights is not None, cluster is not None)
    survey = SurveyColumns(weights, freq_weights, cluster)
    sample = prepare(
        estimator.family, formulas_for(estimator.family, selection, outcome), data, survey
    )
    sample, notes, (status, _, solution) = without_collinear(
        estimator.family, sample, _solver(estimator)
    )
    raise_if_unidentified(Status(int(status)), estimator.family, sample, solution.drift)
    result = assemble(estimator.family, method, search, vcov, sample, solution, notes)
    if result.status != "converged":
        category = ConvergenceWarning if result.status == "not_converged" else BoundaryWarning
        warnings.warn(result.notes[0], category, stacklevel=2)
    return result


def _solver(estimator: ML | TwoStep | OLS) -> Callable[[Sample], tuple[Any, ...]]:
    def look(sample: Sample) -> tuple[Any, ...]:
        margin = np.inf if len(sample.rows) <= _EXHAUSTIVE_ROWS else 10.0
        walk = isinstance(estimator, ML) and estimator.search == "global"
        search: Any = (np.bool_(walk), np.True_, np.float64(margin))
        static = (estimator, plan_for_one(len(sample.data.d)))
        with runtime.precision():
            solution: Solution = jax.device_get(
                runtime.run(solve, static, sample.data, Search(*search))
            )
        return solution.fit.status, solution.collinear, solution

    return look
