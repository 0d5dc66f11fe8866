"""The semiparametric fit, from a prepared sample to a `Fit`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from heckjax import runtime
from heckjax.causal.estimators import two_steps
from heckjax.errors import DataError
from heckjax.frames.sample import Sample
from heckjax.models import Heckman, Logit
from heckjax.results.covariance import Influence, sandwich
from heckjax.results.fit import Fit
from heckjax.results.layout import labelled
from heckjax.results.problems import raise_if_unidentified, without_collinear
from heckjax.simulation.batching import plan_for_one
from heckjax.solvers.status import Status


def fit_semiparametric(
    sample: Sample, vcov: str, control: str, order: int, bandwidth: float
) -> Fit:
    if not all("Intercept" in regressors.terms for regressors in sample.regressors.values()):
        raise DataError(
            "Keep both intercepts: the logit's absorbs the sampling, and the outcome's "
            "goes into the control function."
        )
    if sample.regressors["selection"].variables <= sample.regressors["outcome"].variables:
        raise DataError(
            "With no law assumed for the errors, the slopes are identified only by an exclusion "
            "restriction. Add to the selection formula a variable that is not in the outcome's."
        )

    def look(sample: Sample) -> tuple[Any, ...]:
        static = control, plan_for_one(sample.data)
        settings = np.int64(order), np.float64(bandwidth)
        logit, influence, slopes = runtime.compute(two_steps, static, sample.data, *settings)
        collinear = np.r_[slopes.collinear, logit.collinear, False, False]
        return slopes.status, collinear, logit, influence, slopes

    sample, notes, (status, _, logit, influence, slopes) = without_collinear(
        Heckman(), sample, look
    )
    if status == Status.NOT_IDENTIFIED:
        raise DataError(
            "The slopes are not identified: the selection index is collinear with the "
            "outcome's regressors."
        )
    raise_if_unidentified(
        Status.SEPARATION if status else Status.CONVERGED, Logit(), sample, logit.drift
    )
    selection, outcome = (sample.regressors[name].terms for name in ("selection", "outcome"))
    kept = [j for j, term in enumerate(outcome) if term != "Intercept"]
    k = len(selection)
    n = len(sample.rows)
    labels = [("selection", term) for term in selection] + [("outcome", outcome[j]) for j in kept]
    index = labelled(labels)
    influence = np.hstack([influence[:n, :k], slopes.influence[:n, kept]])
    units = np.diag(influence.std(0))
    rows = partial(Influence, [(np.ones(n), influence)], np.linalg.inv(units), units)
    if control == "series":
        chosen = "" if order else ", chosen by cross-validation,"
        how = f"a polynomial of order {slopes.order}{chosen} in the log-odds"
    else:
        how = f"differenced out of pairs with near log-odds (bandwidth {slopes.bandwidth:.3g} sd)"
    notes += [
        f"Selection is a logit, and its effect on the outcome is {how}.",
        "The outcome's intercept is not identified, so none is shown.",
    ]
    return Fit(
        family=Logit(), method="semiparametric", vcov=vcov, sample=sample,
        params=pd.Series(np.r_[logit.gamma[:k], slopes.beta[kept]], index, name="estimate"),
        cov=pd.DataFrame(sandwich(vcov, sample.survey, rows()), index, index),
        theta={"selection": logit.gamma[:k]}, influence=rows, notes=tuple(notes),
    )  # fmt: skip
