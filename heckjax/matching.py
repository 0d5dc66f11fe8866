"""`match`: treatment effects from a data frame."""

from collections.abc import Sequence
from dataclasses import replace as replaced
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from heckjax import runtime
from heckjax.causal import matching
from heckjax.causal.estimators import LogitFit, fit_logit
from heckjax.causal.settings import NEEDS_SHARE, is_choice_based, matching_options
from heckjax.causal.variances import FirstStep, bootstrap_variance, neighbour_variance
from heckjax.checks import check_choice, check_number, check_seed
from heckjax.errors import DataError
from heckjax.frames.treatment import Units, read_units
from heckjax.models import Logit
from heckjax.results.match import Match
from heckjax.results.problems import raise_if_unidentified, without_collinear
from heckjax.results.rowwise import Floats
from heckjax.simulation.batching import plan_for_one
from heckjax.solvers.status import Status


def match(
    treatment: str,
    outcome: str,
    data: Any,
    *,
    estimand: str = "att",
    method: str = "nearest",
    neighbors: int = 1,
    replace: bool = True,
    caliper: float | None = None,
    bandwidth: float | None = None,
    bias_adjust: Sequence[str] | str | bool | None = None,
    baseline: str | None = None,
    trim: str | float | None = None,
    score: str | None = None,
    scale: str = "log_odds",
    sampling: str = "random",
    population_share: float | None = None,
    score_known: bool = False,
    variance_neighbors: int | None = None,
    sample_variance: bool = False,
    bootstrap: int | None = None,
    seed: int = 0,
) -> Match:
    """Estimate a treatment effect by matching on the log-odds of a logit.

    Args:
        treatment: The logit's formula, such as "treated ~ age + educ".
        outcome: A column, or an expression such as "log(earnings)".
        data: A pandas, polars or Arrow table.
        estimand: "att", "atc" or "ate".
        method: "nearest", "radius", "kernel" or "local_linear".
        neighbors: How many nearest neighbours. Ties with the last are included.
        replace: If false, matching is greedy, from the highest score down.
        caliper: The farthest a match may be, in standard deviations of the score.
        bandwidth: Of the kernel, in the same unit. The default follows the pool's size.
        bias_adjust: Regressors that correct for inexact matches: a list of terms, or True for the
            logit's.
        baseline: The outcome before treatment, for difference-in-differences.
        trim: "common" drops seekers outside the pool's range of scores. A number a drops those
            with a population probability outside [a, 1 - a].
        score: A column to match on, in place of the logit. It is taken as known.
        scale: "log_odds", or "probability", which depends on the population share.
        sampling: "random" or "choice_based".
        population_share: The treated share of the population. It implies choice-based sampling.
        score_known: Whether the standard error ignores that the score is estimated.
        variance_neighbors: How many neighbours estimate each unit's variance (by default 2), or 0
            to take it as constant.
        sample_variance: Whether the estimand is the effect in this sample, not the population.
        bootstrap: The number of draws behind a kernel method's standard error (by default 200).
        seed: For that bootstrap.
    """
    score_known = score_known or score is not None
    options, draws = matching_options(
        estimand=estimand,
        method=method,
        neighbors=neighbors,
        replace=replace,
        caliper=caliper,
        bandwidth=bandwidth,
        common_support=trim == "common",
        sampling=sampling,
        population_share=population_share,
        score_known=score_known,
        variance_neighbors=variance_neighbors,
        sample_variance=sample_variance,
        bootstrap=bootstrap,
    )
    least = None
    if trim is not None and trim != "common":
        least = check_number("trim", trim, lambda a: 0 < a < 0.5, "'common', or between 0 and 0.5")
    choice_based = is_choice_based(sampling, population_share)
    if check_choice("scale", scale, ["log_odds", "probability"]) == "probability" or least:
        if score is not None:
            raise DataError(
                "scale and a numeric trim apply to the logit, not to a score of your own."
            )
        if choice_based and population_share is None:
            raise DataError(NEEDS_SHARE.format("a probability") + ", or stay on the log-odds.")

    units = read_units(treatment, outcome, data, bias_adjust, baseline, score)
    first, notes = None, list[str]()
    if score is None:
        units, first, notes = _with_log_odds(units)
    _check_groups(units, options)
    estimated = None if score_known else first
    estimate = partial(_estimate, units, estimated, scale, least, draws, check_seed(seed))
    return Match(
        units,
        options,
        *estimate(options),
        choice_based=choice_based,
        scale=scale if first else None,
        trim=least,
        score_known=score_known,
        draws=draws,
        notes=tuple(notes),
        _again=estimate,
    )


def _with_log_odds(units: Units) -> tuple[Units, FirstStep, list[str]]:
    sample, notes, (*_, logit) = without_collinear(Logit(), units.sample, lambda s: _logit(s.data))
    raise_if_unidentified(Status(int(logit.status)), Logit(), sample, logit.drift)
    design = sample.design("selection")
    score = design @ logit.gamma[: design.shape[1]]
    first = FirstStep(design, sample.d - expit(score), logit.root[: design.shape[1]])
    return replaced(units, sample=sample, score=score), first, notes


def _logit(data: Any) -> tuple[Any, Any, LogitFit]:
    found = runtime.compute(fit_logit, (plan_for_one(data),), data)
    if found.status == Status.NOT_CONVERGED:
        found = found._replace(status=Status.SEPARATION)
    return found.status, found.collinear, found


def _check_groups(units: Units, options: matching.Options) -> None:
    names = ("controls", "treated")
    groups = [units.score[units.sample.d == side] for side in (False, True)]
    for side in matching.ESTIMANDS[options.estimand]:
        if options.neighbors > len(groups[1 - side]):
            raise DataError(
                f"neighbors is {options.neighbors}, but there are only "
                f"{len(groups[1 - side]):,} {names[1 - side]}."
            )
    for name, group in zip(names, groups, strict=True):
        if len(group) < 2:
            raise DataError(f"A standard error needs at least two {name}; there is one.")
    if max(map(np.min, groups)) > min(map(np.max, groups)):
        raise DataError(
            "There is no overlap: all the treated have scores on one side of all the controls."
        )


def _estimate(
    units: Units,
    first: FirstStep | None,
    scale: str,
    least: float | None,
    draws: int,
    seed: int,
    options: matching.Options,
) -> tuple[matching.Matched, Floats, float, int]:
    """The matches, the score they are on, the standard error, and the bootstrap's failures.

    Without `first`, the score is taken as known.
    """
    d, shift = units.sample.d, 0.0
    if share := options.population_share:
        shift = np.log(share / (1 - share) * (~d).sum() / d.sum())

    def run(log_odds: Floats, rows: Any, weigh_pool: bool) -> tuple[matching.Matched, Floats]:
        probability = expit(log_odds + shift) if least or scale == "probability" else log_odds
        eligible = None if least is None else (probability >= least) & (probability <= 1 - least)
        score = probability if scale == "probability" else log_odds
        adjust = None if units.adjust is None else units.adjust[rows]
        found = matching.match(options, score, d[rows], units.y[rows], adjust, eligible, weigh_pool)
        return found, score

    matched, score = run(units.score, ..., True)
    for each in matched.directions:
        if not each.weights.any():
            who = "treated unit" if each.side else "control"
            raise DataError(
                f"There is no overlap: no {who} has a match within the caliper, bandwidth or trim."
            )
    if not options.smooths:
        variance = neighbour_variance(options, matched, units.y, first)
        return matched, score, float(np.sqrt(max(variance, 0))), 0

    # In order of score, and then of outcome, so that the draws do not depend on row order.
    order = np.lexsort((units.y, np.round(units.score / matched.spread, 9)))
    groups = [order[d[order] == side] for side in (False, True)]

    def again(draw: int) -> float:
        generator = np.random.default_rng([seed, draw])
        rows = np.concatenate(
            [group[np.sort(generator.integers(len(group), size=len(group)))] for group in groups]
        )
        log_odds = units.score[rows]
        if first is not None:
            counts: Any = np.bincount(rows, minlength=len(units.sample.data.d)).astype(float)
            status, _, logit = _logit(units.sample.data._replace(weights=counts))
            if status != Status.CONVERGED:
                return np.nan
            log_odds = first.design[rows] @ logit.gamma[: first.design.shape[1]]
        return float(run(log_odds, rows, False)[0].estimate)

    estimates = np.fromiter(runtime.in_parallel(again, range(draws)), float)
    failed = int(np.isnan(estimates).sum())
    if failed > draws // 2:
        raise DataError(
            f"The logit failed in {failed} of {draws} bootstrap samples. Merge its rare categories."
        )
    variance = bootstrap_variance(options, matched, estimates)
    return matched, score, float(np.sqrt(variance)), failed
