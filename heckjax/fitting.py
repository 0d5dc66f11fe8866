"""`fit`: from formulas and a data frame to a result, with statuses turned into messages."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax

from heckjax import runtime
from heckjax.errors import BoundaryWarning, CollinearityWarning, ConvergenceWarning, DataError
from heckjax.estimation.estimators import ML, OLS, TwoStep, estimator_for
from heckjax.estimation.ml import Search
from heckjax.estimation.solution import Solution, solve
from heckjax.estimation.status import Status
from heckjax.frames.sample import Sample, prepare
from heckjax.frames.survey import SurveyColumns
from heckjax.models import Family, family_for
from heckjax.results.assemble import assemble
from heckjax.results.covariance import choose_vcov
from heckjax.results.fit import Fit
from heckjax.results.layout import Layout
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
    sample, solution, notes = solve_sample(estimator, sample)
    result = assemble(estimator.family, method, search, vcov, sample, solution, notes)
    if result.status != "converged":
        category = ConvergenceWarning if result.status == "not_converged" else BoundaryWarning
        warnings.warn(result.notes[0], category, stacklevel=2)
    return result


def formulas_for(family: Family, selection: str, outcome: str | Sequence[str]) -> dict[str, str]:
    names = [equation.name for equation in family.outcomes]
    outcomes: list[Any] = (
        list(outcome) if isinstance(outcome, list | tuple) else [outcome] * len(names)
    )
    if names and len(outcomes) != len(names):
        raise ValueError(
            f"the {family.name} model takes {len(names)} outcome formulas, not {len(outcomes)}"
        )
    return {"selection": selection, **dict(zip(names, outcomes, strict=False))}


def solve_sample(
    estimator: ML | TwoStep | OLS, sample: Sample
) -> tuple[Sample, Solution, list[str]]:
    """Run the engine, dropping collinear columns, and raise if the data allow no estimate."""
    margin = np.inf if len(sample.rows) <= _EXHAUSTIVE_ROWS else 10.0
    walk = isinstance(estimator, ML) and estimator.search == "global"
    search = Search(np.bool_(walk), np.True_, np.float64(margin))  # type: ignore[arg-type]
    static = (estimator, plan_for_one(len(sample.data.d)))
    notes: list[str] = []
    while True:
        with runtime.precision():
            solution: Solution = jax.device_get(runtime.run(solve, static, sample.data, search))
        if solution.fit.status != Status.RANK_DEFICIENT:
            break
        for name, flags in (
            Layout(estimator.family, sample).split(np.asarray(solution.collinear)).items()
        ):
            if flags.any():
                terms = [
                    t for t, flag in zip(sample.regressors[name].terms, flags, strict=True) if flag
                ]
                if flags.all():
                    raise DataError(
                        f"The {name} equation's regressors are all zero: {', '.join(terms)}."
                    )
                among = (
                    "" if len(estimator.family.regimes(name)) == 2 else " where the outcome is seen"
                )
                notes.append(
                    f"Dropped from the {name} equation, as collinear{among}: {', '.join(terms)}."
                )
                warnings.warn(notes[-1], CollinearityWarning, stacklevel=3)
                sample = sample.without(name, terms)
    _raise_for_status(Status(int(solution.fit.status)), estimator.family, sample, solution)
    return sample, solution, notes


def _raise_for_status(status: Status, family: Family, sample: Sample, solution: Solution) -> None:
    if status == Status.SEPARATION:
        drift = Layout(family, sample).split(np.asarray(solution.drift))["selection"]
        raise DataError(
            f"Separation: {_separating(sample, drift)} predicts {sample.responses['selection']!r} "
            "perfectly on some or all rows, so its coefficient is infinite. Remove it from the "
            "selection formula, merge its categories, or drop those rows."
        )
    if status == Status.PERFECT_FIT:
        outcome = sample.responses[family.outcomes[0].name]
        raise DataError(f"The regressors give the outcome {outcome!r} exactly, so sigma is zero.")
    if status == Status.NOT_IDENTIFIED:
        raise DataError(
            "The selection correction is not identified: the inverse Mills ratio is collinear "
            "with the outcome's regressors. Add to the selection formula a variable that is not "
            "in the outcome's, or use method='ml' with search='global'."
        )
    if status == Status.INVALID_DATA:
        raise DataError("Some values are too large to square. Rescale them to below 1e150.")


def _separating(sample: Sample, drift: Any) -> str:
    """A variable that separates alone, if there is one, or else those in the runaway direction."""
    terms, design = np.array(sample.regressors["selection"].terms), sample.design("selection")
    ones, zeros = design[sample.d], design[~sample.d]
    apart = (ones.min(0) >= zeros.max(0)) | (ones.max(0) <= zeros.min(0))
    if (alone := apart & (np.ptp(design, axis=0) > 0)).any():
        return " and ".join(terms[alone])
    pull = np.abs(drift) * design.std(0)
    return "a combination of " + ", ".join(terms[pull > 0.02 * pull.max()])
