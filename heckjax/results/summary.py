"""The printed summary of a fit."""

import math
from typing import TYPE_CHECKING

from heckjax.frames.sample import Sample, describe_dropped
from heckjax.models.gaussian import Gaussian
from heckjax.results.covariance import VCOV_NAMES
from heckjax.results.inference import wald_columns
from heckjax.results.text import Summary, aligned

if TYPE_CHECKING:
    from heckjax.results.fit import Fit

_METHOD_NAMES = {
    "ml": "maximum likelihood",
    "twostep": "two-step",
    "ols": "least squares on the selected rows",
    "semiparametric": "with semiparametric slopes for the outcome",
    "probit": "maximum likelihood",
}


def sample_facts(sample: Sample) -> list[tuple[str, str]]:
    survey = sample.survey
    total, selected = sample.nobs, sample.n_selected
    facts = [(name.capitalize(), text) for name, text in sample.responses.items()]
    facts.append(("Observations", f"{total:,} ({selected:,} selected, {total - selected:,} not)"))
    if sample.dropped:
        facts.append(("Rows dropped", describe_dropped(sample.dropped)))
    weights = {
        "Sampling weights": survey.columns.weights,
        "Frequency weights": survey.columns.freq_weights,
    }
    if survey.columns.population_share:
        facts.append(
            ("Population share", f"{survey.columns.population_share:g} (Manski-Lerman weights)")
        )
    return facts + [(title, name) for title, name in weights.items() if name]


def fit_summary(fit: "Fit", level: float) -> Summary:
    survey, facts = fit.sample.survey, sample_facts(fit.sample)
    if not math.isnan(fit.loglik):
        title = "Log-pseudolikelihood" if survey.columns.is_weighted else "Log-likelihood"
        criteria = "" if math.isnan(fit.aic) else f" (AIC {fit.aic:.1f}, BIC {fit.bic:.1f})"
        facts.append((title, f"{fit.loglik:.4f}{criteria}"))
    errors = VCOV_NAMES[fit.vcov] + (f": {fit.resampled.describe()}" if fit.resampled else "")
    for name, grouping in zip(survey.columns.clusters, survey.groupings, strict=False):
        errors += f", by {name} ({grouping.counts.sum():,.0f} clusters)"
    if survey.columns.strata:
        errors += f", within {survey.columns.strata} ({len(survey.groupings[0].counts):,} strata)"
    facts += [("Standard errors", errors), ("Status", fit.status)]
    if fit.method == "ml" and any(p.dependence for p in fit.family.parameters):
        facts.append(("Search", fit.search))
    return Summary(
        f"{fit.family.name} model, {_METHOD_NAMES[fit.method]}",
        facts,
        fit.tidy(level),
        wald_columns(level),
        _maxima(fit) if len(fit.maxima) > 1 else [],
        [str(test) for test in fit.tests.values() if not math.isnan(test.statistic)],
        fit.notes,
    )


def _maxima(fit: "Fit") -> list[str]:
    names = [p.name for p in fit.family.parameters if p.dependence]
    rows = [["", "log-likelihood", *names]]
    for record in fit.maxima.to_dict("records"):
        rows.append(["", f"{record['loglik']:.4f}", *(f"{record[name]:.4f}" for name in names)])
    lines = aligned(rows)
    lines[1] += "  reported"
    for rank in fit.maxima.index[fit.maxima["local"]]:
        lines[rank + 1] += ", and " if rank == 0 else "  "
        lines[rank + 1] += 'what search="local" gives'
        if isinstance(fit.family, Gaussian):
            lines[rank + 1] += ", as Stata, R and gretl do"
    if not fit.maxima["local"].any():
        lines.append('search="local" reaches none of them.')
    return [f"The likelihood has {len(fit.maxima)} maxima:", *lines]
