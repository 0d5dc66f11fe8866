"""`propensity`: the probability of treatment, from a random or a choice-based sample."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heckjax.causal.settings import NEEDS_SHARE, check_share, is_choice_based
from heckjax.checks import check_choice
from heckjax.errors import DataError
from heckjax.fitting import fit
from heckjax.models import Family, Logit, Probit
from heckjax.results.fit import Fit


@dataclass(frozen=True)
class _UnscaledLogit(Logit):
    """A logit on a choice-based sample, whose probabilities mean nothing."""

    @property
    def name(self) -> str:
        return "Logit"

    def refusal(self, kind: str) -> str | None:
        reason = (
            NEEDS_SHARE.format("a probability")
            + ", or use 'selection_index', the log-odds up to a constant."
        )
        return reason if kind == "selection_probability" else None


def propensity(
    formula: str,
    data: Any,
    *,
    link: str = "logit",
    sampling: str = "random",
    population_share: float | None = None,
    correction: str | None = None,
    **options: Any,
) -> Fit:
    """Fit a logit or a probit for treatment.

    Args:
        formula: Such as "treated ~ age + educ".
        data: A pandas, polars or Arrow table.
        link: "logit" or "probit".
        sampling: "random" or "choice_based". Without a population share, a choice-based sample
            gives the logit's slopes and its odds up to scale, but no probabilities.
        population_share: The treated share of the population. It implies choice-based sampling.
        correction: How the share is used: "intercept" shifts it, and is the logit's default;
            "weights" applies Manski and Lerman's, and is the only choice for a probit.
        options: `weights`, `freq_weights`, `cluster`, `vcov` and the like, as in `fit`.
    """
    logit = check_choice("link", link, ["logit", "probit"]) == "logit"
    share = check_share(population_share)
    family: Family = Logit() if logit else Probit()
    if not is_choice_based(sampling, share) or share is None:
        if correction is not None:
            raise DataError("correction needs a population_share.")
        if sampling == "random":
            return fit(formula, (), data, model=family, **options)
    correction = check_choice(
        "correction", correction or ("intercept" if logit else "weights"), ["intercept", "weights"]
    )
    if correction == "weights" and share is not None:
        return fit(formula, (), data, model=family, population_share=share, **options)
    if not logit:
        raise DataError(
            "Choice-based sampling shifts only the intercept of a logit. It distorts all of a "
            "probit's coefficients, so a probit needs population_share and correction='weights'."
        )
    if options.get("weights"):
        raise DataError(
            "Sampling weights already undo the sampling. Leave out weights, or the share."
        )
    found = fit(formula, (), data, model=family, **options)
    if ("selection", "Intercept") not in found.params:
        raise DataError("The logit needs its intercept, which is what absorbs the sampling shares.")
    if share is None:
        note = (
            "The sample is choice-based, so the intercept is off by an unknown amount. The "
            "slopes are not."
        )
        return replace(found, family=_UnscaledLogit(), notes=(note, *found.notes))

    treated = found.n_selected
    controls = found.nobs - found.n_selected
    at = found.params.index.get_loc(("selection", "Intercept"))
    shift = np.log(treated / controls * (1 - share) / share)
    params, cov = found.params.copy(), found.cov.copy()
    params.iloc[at] -= shift
    if found.vcov != "cluster":
        # The groups' sizes are fixed by design, so their log-ratio adds no variance.
        cov.iloc[at, at] = max(cov.iloc[at, at] - 1 / treated - 1 / controls, 0)
    note = (
        f"The intercept is shifted by {-shift:.4f}, from the sample's treated share to the "
        f"population's {share:g}."
    )
    return replace(
        found,
        params=params,
        cov=cov,
        estimator=None,
        theta={"selection": params.to_numpy()},
        notes=(note, *found.notes),
    )
