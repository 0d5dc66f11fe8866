"""The printed summary of a fit."""

import math
from typing import TYPE_CHECKING

from heckjax.frames.sample import Sample, describe_dropped
from heckjax.results.covariance import VCOV_NAMES
from heckjax.results.text import Text, aligned, parameter_table, wrapped

if TYPE_CHECKING:
    from heckjax.results.fit import Fit

_METHOD_NAMES = {
    "ml": "maximum likelihood",
    "twostep": "two-step",
    "ols": "least squares on the selected rows",
    "probit": "maximum likelihood",
}


def sample_facts(sample: Sample) -> list[tuple[str, str]]:
    survey = sample.survey
    total, selected = int(survey.frequency.sum()), int(survey.frequency[sample.d].sum())
    facts = [(name.capitalize(), text) for name, text in sample.responses.items()]
    facts.append(("Observations", f"{total:,} ({selected:,} selected, {total - selected:,} not)"))
    if sample.dropped:
        facts.append(("Rows dropped", describe_dropped(sample.dropped)))
    weights = {
        "Sampling weights": survey.columns.weights,
        "Frequency weights": survey.columns.freq_weights,
    }
    return facts + [(title, name) for title, name in weights.items() if name]


def fit_summary(fit: "Fit", level: float) -> Text:
    survey, facts = fit.sample.survey, sample_facts(fit.sample)
    if not math.isnan(fit.loglik):
        title = "Log-pseudolikelihood" if survey.columns.weights else "Log-likelihood"
        facts.append((title, f"{fit.loglik:.4f}"))
    errors = VCOV_NAMES[fit.vcov]
    if survey.clusters is not None:
        errors += f" by {survey.columns.cluster} ({survey.clusters.max() + 1:,} clusters)"
    facts += [("Standard errors", errors), ("Status", fit.status)]
    if fit.method == "ml" and any(p.dependence for p in fit.family.parameters):
        facts.append(("Search", fit.search))
    columns = {
        "estimate": ("estimate", "#.5g"),
        "std_error": ("std. err.", "#.5g"),
        "statistic": ("z", ".2f"),
        "p_value": ("P>|z|", ".3f"),
        "conf_low": (f"[{100 * level:g}% conf.", "#.5g"),
        "conf_high": ("interval]", "#.5g"),
    }
    lines = [
        f"{fit.family.name} model, {_METHOD_NAMES[fit.method]}",
        "",
        *aligned(facts, left=2),
        "",
    ]
    if len(fit.maxima) > 1:
        lines += [*_maxima(fit), ""]
    lines += parameter_table(fit.tidy(level), columns)
    lines += [str(test) for test in fit.tests.values() if not math.isnan(test.statistic)]
    return Text("\n".join(lines + wrapped(fit.notes)))


def _maxima(fit: "Fit") -> list[str]:
    names = [p.name for p in fit.family.parameters if p.dependence]
    rows = [["", "log-likelihood", *names]]
    for record in fit.maxima.to_dict("records"):
        rows.append(["", f"{record['loglik']:.4f}", *(f"{record[name]:.4f}" for name in names)])
    lines = aligned(rows)
    lines[1] += "  reported"
    for rank in fit.maxima.index[fit.maxima["local"]]:
        lines[rank + 1] += ", and " if rank == 0 else "  "
        lines[rank + 1] += 'what search="local" gives, as Stata, R and gretl do'
    if not fit.maxima["local"].any():
        lines.append('search="local", which starts as Stata, R and gretl do, reaches none of them.')
    return [f"The likelihood has {len(fit.maxima)} maxima:", *lines]
