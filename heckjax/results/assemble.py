"""From the engine's arrays to a labelled `Fit`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from heckjax.estimation.estimators import ML, OLS, TwoStep
from heckjax.estimation.ml import MLFit
from heckjax.estimation.solution import Solution
from heckjax.estimation.twostep import TwoStepFit
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.models.gaussian import Gaussian
from heckjax.results.covariance import Influence, likelihood_scores, sandwich, twostep_influence
from heckjax.results.fit import Fit
from heckjax.results.hypotheses import ChiSquared, wald
from heckjax.results.layout import Layout, labelled
from heckjax.results.rowwise import Floats
from heckjax.solvers.status import Status, has_estimate


def assemble(
    estimator: ML | TwoStep | OLS,
    method: str,
    vcov: str,
    sample: Sample,
    solution: Solution,
    notes: list[str],
) -> Fit:
    family, found, scale = estimator.family, solution.fit, sample.survey.scale
    layout, status = Layout(family, sample), Status(int(found.status))
    blank = 1.0 if has_estimate(found.status) else np.nan
    theta = layout.split(np.asarray(found.theta) * blank)
    index, places = layout.index, list(layout.reported.values())
    params = pd.Series(np.asarray(solution.reported.values)[places] * blank, index, name="estimate")
    dependence = [p.name for p in family.parameters if p.dependence]
    facts: dict[str, Any] = {}

    if isinstance(found, TwoStepFit):
        facts["raw_rho"] = dict(zip(dependence, found.raw_rho.tolist(), strict=True))
        # A truncated rho stays finite on its link's scale, so that errors can pass through it.
        theta |= {name: np.clip(theta[name], -11, 11) for name in dependence}
        bases = {
            name: np.asarray(found.basis)[np.ix_(layout.places[name], layout.places[name])]
            for name in sample.regressors
        }
        influence = partial(_twostep_influence, layout, theta, bases, facts["raw_rho"])
        known = ~np.isnan(np.asarray(solution.reported.se)[places])
        cov = np.where(
            np.outer(known, known), np.asarray(found.cov)[np.ix_(places, places)], np.nan
        )
    else:
        facts["loglik"] = float(found.loglik) * scale * blank
        root = np.asarray(found.root)[layout.real] * blank
        report = (np.asarray(solution.reported.jacobian)[np.ix_(places, layout.real)] @ root).T
        influence = partial(_likelihood_influence, layout, theta, root, report)
        cov = report.T @ report
    estimated = status not in (Status.BOUNDARY, Status.NOT_CONVERGED)
    if vcov in ("opg", "robust", "cluster") and estimated:
        cov = sandwich(vcov, sample.survey, influence())

    if isinstance(found, MLFit) and dependence:
        facts["maxima"] = _maxima(layout, found, dependence)
    else:
        facts["maxima"] = pd.DataFrame(columns=["loglik", *dependence, "local"])
    if isinstance(found, MLFit) and status in (Status.BOUNDARY, Status.BOUNDARY_HIGHER):
        facts["boundary"] = _boundary(layout, found)
    said = _status_notes(family, status, facts.get("boundary"), facts.get("raw_rho", {}))
    return Fit(
        family=family,
        method=method,
        vcov=vcov,
        sample=sample,
        params=params,
        cov=pd.DataFrame(cov, index, index),
        theta=theta,
        influence=influence,
        estimator=estimator,
        search=getattr(estimator, "search", "global"),
        status=status.name.lower(),
        notes=(*said, *notes, *family.notes, *_exclusion_notes(family, sample)),
        **facts,
    )


def _boundary(layout: Layout, found: MLFit) -> dict[str, float]:
    """The parameters that are at an end there, and the log-likelihood."""
    edge = layout.split(np.asarray(found.boundary_theta))
    ends = {}
    for parameter in filter(lambda p: p.reach, layout.family.parameters):
        slopes = (":".join(label) for label in layout.labels[parameter.name][1:])
        for name, value in zip((parameter.name, *slopes), edge[parameter.name], strict=True):
            if np.isinf(value):
                ends[name] = float(parameter.natural(value))
    return ends | {"loglik": float(found.boundary_loglik) * layout.sample.survey.scale}


def _likelihood_influence(
    layout: Layout, theta: Mapping[str, Floats], root: Floats, report: Floats
) -> Influence:
    return Influence(likelihood_scores(layout.family, layout.sample, theta), root, report)


def _twostep_influence(
    layout: Layout,
    theta: Mapping[str, Floats],
    bases: Mapping[str, Floats],
    raw_rho: Mapping[str, float],
) -> Influence:
    assert isinstance(layout.family, Gaussian)
    influence, names = twostep_influence(layout.family, layout.sample, theta, bases, raw_rho)
    labels = [label for name in names for label in layout.labels.get(name, [("error", name)])]
    report = pd.DataFrame(influence.report, columns=labelled(labels))
    for name in (name for name, value in raw_rho.items() if abs(value) > 1):
        report[[("error", name), ("error", name.replace("rho", "sigma"))]] = np.nan
    return influence._replace(report=report[layout.index].to_numpy())


def independence_tests(fit: Fit, independent_loglik: float) -> dict[str, ChiSquared]:
    """Of no dependence between the equations, where that lies inside the parameter space."""
    tested = [p for p in fit.family.parameters if p.dependence and p.independent_at_zero]
    if not tested:
        return {}
    layout, stem = Layout(fit.family, fit.sample), tested[0].name.rstrip("01")
    labels = [label for parameter in tested for label in layout.labels[parameter.name]]
    if fit.method == "twostep":
        labels, stem = [("error", name.replace("rho", "lambda")) for _, name in labels], "lambda"
    at = layout.positions(labels)
    shown = (term if equation == "error" else f"{equation}:{term}" for equation, term in labels)
    null = " = ".join([*shown, "0"])
    tests = {
        f"wald_{stem}": wald(null, fit.params.to_numpy()[at], fit.cov.to_numpy()[np.ix_(at, at)])
    }
    if fit.method == "twostep" or labels[0][0] != "error":
        return tests
    if tested[0].high == 1:
        places = np.searchsorted(layout.real, [layout.places[p.name][0] for p in tested])
        values = np.concatenate([fit.theta[p.name] for p in tested])
        linked = " = ".join(f"atanh({p.name})" for p in tested) + " = 0"
        cov = (
            np.full((len(at),) * 2, np.nan)
            if fit.status == "boundary"
            else fit.theta_cov[np.ix_(places, places)]
        )
        tests[f"wald_atanh_{stem}"] = wald(linked, values, cov)
    if fit.sample.survey.columns.is_simple and fit.status != "boundary":
        gain = fit.loglik - independent_loglik
        tests[f"lr_{stem}"] = ChiSquared("LR", null, float(np.maximum(2 * gain, 0)), len(at))
    return tests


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
    family: Family,
    status: Status,
    boundary: Mapping[str, float] | None,
    raw_rho: Mapping[str, float],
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
        yield from (
            p.at_boundary for p in family.parameters if p.name in boundary and p.at_boundary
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
