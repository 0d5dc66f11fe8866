"""From the engine's arrays to a labelled `Fit`."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from heckjax.estimation.ml import MLFit
from heckjax.estimation.solution import Solution
from heckjax.estimation.status import Status, has_estimate
from heckjax.estimation.twostep import TwoStepFit
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.results.covariance import covariance
from heckjax.results.fit import Fit
from heckjax.results.hypotheses import ChiSquared, wald
from heckjax.results.layout import Layout


def assemble(
    family: Family, method: str, search: str, vcov: str, sample: Sample, solution: Solution,
    notes: list[str],
) -> Fit:  # fmt: skip
    found, layout, scale = solution.fit, Layout(family, sample), sample.survey.scale
    status = Status(int(found.status))
    blank = 1.0 if has_estimate(found.status) else np.nan
    theta = layout.split(np.asarray(found.theta) * blank)
    index, places = layout.reported()
    params = pd.Series(np.asarray(solution.reported.values)[places] * blank, index, name="estimate")
    dependence = [p.name for p in family.parameters if p.dependence]
    loglik, raw_rho, boundary, tests = np.nan, {}, None, {}
    maxima = pd.DataFrame(columns=["loglik", *dependence, "local"])

    if isinstance(found, TwoStepFit):
        cov = np.asarray(solution.reported.cov)[np.ix_(places, places)]
        raw_rho = dict(zip(dependence, found.raw_rho.tolist(), strict=True))
    else:
        loglik = float(found.loglik) * scale * blank
        theta_cov = covariance(
            vcov, family, sample, theta, np.asarray(found.root)[layout.real] * blank
        )
        jacobian = np.asarray(solution.reported.jacobian)[np.ix_(places, layout.real)]
        cov = jacobian @ theta_cov @ jacobian.T
    table = pd.DataFrame(cov, index, index)

    def wald_of(names: list[str]) -> ChiSquared:
        at = [index.get_loc(("error", name)) for name in names]
        return wald(" = ".join(names) + " = 0", params.to_numpy()[at], cov[np.ix_(at, at)])

    if isinstance(found, TwoStepFit):
        tests["wald_lambda"] = wald_of([name.replace("rho", "lambda") for name in dependence])
    elif isinstance(found, MLFit) and dependence:
        maxima = _maxima(layout, found, dependence)
        if status in (Status.BOUNDARY, Status.BOUNDARY_HIGHER):
            edge = layout.natural_table(np.asarray(found.boundary_theta)[None]).iloc[0]
            boundary = {
                **edge[dependence].to_dict(),
                "loglik": float(found.boundary_loglik) * scale,
            }
        tests["wald_rho"] = rho = wald_of(dependence)
        at = np.searchsorted(layout.real, [layout.places[name][0] for name in dependence])
        tests["wald_atanh_rho"] = wald(
            " = ".join(f"atanh({name})" for name in dependence) + " = 0",
            np.concatenate([theta[name] for name in dependence]),
            theta_cov[np.ix_(at, at)],
        )
        if sample.survey.is_simple and status != Status.BOUNDARY:
            gain = loglik - float(solution.independent_loglik) * scale
            tests["lr_rho"] = ChiSquared("LR", rho.null, float(np.maximum(2 * gain, 0)), rho.df)

    notes = [*_status_notes(status, boundary, raw_rho), *notes, *_exclusion_notes(family, sample)]
    return Fit(
        family, method, search, vcov, sample, params, table, loglik, status.name.lower(), theta,
        maxima, boundary, raw_rho, tests, tuple(notes),
    )  # fmt: skip


def _maxima(layout: Layout, found: MLFit, dependence: list[str]) -> pd.DataFrame:
    """The distinct interior maxima. The climb from the two-step estimate is in slot 0."""
    theta, loglik = np.asarray(found.maxima.theta), np.asarray(found.maxima.loglik)
    where = theta[:, [layout.places[name][0] for name in dependence]]
    distinct: list[int] = []
    for slot in np.flatnonzero(np.asarray(found.maxima.status) == Status.CONVERGED):
        if not any(np.abs(where[slot] - where[other]).max() < 1e-3 for other in distinct):
            distinct.append(int(slot))
    order = np.array(sorted(distinct, key=lambda slot: -loglik[slot]), int)
    parts = layout.split(theta[order])
    natural = {p.name: p.natural(parts[p.name][:, 0]) for p in layout.family.parameters}
    first = {"loglik": loglik[order] * layout.sample.survey.scale}
    return pd.DataFrame(
        first | {name: natural[name] for name in dependence} | natural | {"local": order == 0}
    )


def _status_notes(
    status: Status, boundary: Mapping[str, float] | None, raw_rho: Mapping[str, float]
) -> Iterator[str]:
    if boundary:
        where = ", ".join(
            f"{name} = {value:.4g}" for name, value in boundary.items() if name != "loglik"
        )
        if status == Status.BOUNDARY:
            yield (
                f"No interior maximum was found: the likelihood rises all the way to {where}. The "
                "values shown are that limit. They are not estimates, and have no standard errors."
            )
        else:
            yield (
                "This is the best interior maximum, but the log-likelihood is higher on the "
                f"boundary: {boundary['loglik']:.4f} at {where}. See profile()."
            )
    if status == Status.NOT_CONVERGED:
        yield "The optimiser did not converge, so there are no estimates."
    for name, value in raw_rho.items():
        if abs(value) > 1:
            yield (
                f"The two-step {name} is {value:.4f}, outside [-1, 1]. It is truncated to "
                f"{np.sign(value):.0f}, and sigma is set to |lambda|."
            )


def _exclusion_notes(family: Family, sample: Sample) -> Iterator[str]:
    if "selection" not in sample.regressors:
        return
    selection = set(sample.regressors["selection"].variables)
    for outcome in family.outcomes:
        if selection <= set(sample.regressors[outcome.name].variables):
            yield (
                f"There is no exclusion restriction: every selection variable is in the "
                f"{outcome.name} equation too, so the correction rests on functional form alone."
            )
