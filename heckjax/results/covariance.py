"""Covariances from each row's influence on the estimates: the outer product, and sandwiches."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from heckjax.estimation.twostep import estimating_equations
from heckjax.frames.sample import Sample
from heckjax.frames.survey import Grouping, Survey, SurveyColumns
from heckjax.models import Family
from heckjax.models.gaussian import Gaussian, suffix
from heckjax.results.rowwise import Floats, index_scores, indices_of, rowwise

VCOV_NAMES = {
    "oim": "observed information",
    "opg": "outer product of gradients",
    "robust": "robust (sandwich)",
    "cluster": "clustered",
    "heckman": "Heckman-Greene",
    "bootstrap": "bootstrap",
}
Scores = list[tuple[Floats, Floats]]
"""Each score is a number for each row times that row of a design, and is kept as that pair."""


class Influence(NamedTuple):
    """A row moves the parameters by its weight, times its scores, times `basis`, times `report`."""

    scores: Scores
    basis: Floats
    """Makes the scores' variance about the identity, whatever the units."""
    report: Floats


def choose_vcov(vcov: str | None, method: str, survey: SurveyColumns) -> str:
    """The covariance asked for, if it is valid for the design, or else the default one."""
    if survey.clusters:
        valid, design = ["cluster"], "with clusters"
    elif not survey.is_simple:
        valid, design = ["robust"], "with sampling weights or strata"
    else:
        by_method = {"twostep": ["heckman", "robust"], "semiparametric": ["robust"]}
        valid = by_method.get(method, ["oim", "opg", "robust"])
        design = f"for method={method!r} without cluster="
    valid += ["bootstrap"] * (len(survey.clusters) < 2 and method != "semiparametric")
    if vcov is not None and vcov not in valid:
        raise ValueError(f"vcov must be {' or '.join(map(repr, valid))} {design}; got {vcov!r}")
    return vcov or valid[0]


def likelihood_scores(family: Family, sample: Sample, theta: Mapping[str, Floats]) -> Scores:
    designs = sample.designs(family.equations)
    found = rowwise(index_scores, (family,), indices_of(designs, theta), sample.d, sample.y)
    return [(found[name], designs[name]) for name in designs]


def twostep_influence(
    family: Gaussian,
    sample: Sample,
    theta: Mapping[str, Floats],
    bases: Mapping[str, Floats],
    raw_rho: Mapping[str, float],
) -> tuple[Influence, list[str]]:
    """Both steps' estimating equations, stacked. Also returns the names of the blocks reported."""
    designs, n = sample.designs(bases), len(sample.rows)
    index = indices_of(designs, theta)
    whitened, units = {name: designs[name] @ bases[name] for name in bases}, dict(bases)
    for end in map(suffix, family.outcomes):
        sigma = np.exp(theta["sigma" + end][0])
        lambda_ = sigma * np.tanh(theta["rho" + end][0])
        if abs(raw_rho["rho" + end]) > 1:  # the equations hold at sigma before its truncation
            sigma = lambda_ / raw_rho["rho" + end]
        for name, value in (("lambda" + end, lambda_), ("sigma" + end, sigma)):
            index[name], whitened[name] = np.full(n, value), np.full((n, 1), sigma)
            units[name] = np.array([[sigma]])
    moments, slopes = rowwise(estimating_equations, (family,), index, sample.d, sample.y)
    names, weights = list(index), sample.survey.weights
    jacobian = np.block(
        [[(whitened[a].T * (weights * slopes[b][a])) @ whitened[b] for b in names] for a in names]
    )
    report = scipy.linalg.block_diag(*(units[name] for name in names)).T
    first = dict(zip(names, np.cumsum([0, *(len(units[name]) for name in names)]), strict=False))
    for end in map(suffix, family.outcomes):
        lambda_, sigma = (index[name + end][0] for name in ("lambda", "sigma"))
        for_lambda, for_sigma = (report[:, first[name + end]] for name in ("lambda", "sigma"))
        rho = (for_lambda - lambda_ / sigma * for_sigma) / sigma
        report, names = np.column_stack([report, rho]), [*names, "rho" + end]
    scores = [(moments[name], whitened[name]) for name in index]
    return Influence(scores, -np.linalg.inv(jacobian).T, report), names


def totals(
    survey: Survey, grouping: Grouping | None, scores: Scores, basis: Floats
) -> tuple[Floats, Floats]:
    """Each sampling unit's weighted score, and how many units it stands for."""
    if grouping is None or grouping.units is None:
        weights = survey.weights / survey.frequency
        each = np.hstack([(weights * s)[:, None] * design for s, design in scores])
        return each @ basis, survey.frequency
    rows, shape = np.arange(len(grouping.units) + 1), (len(grouping.strata), len(grouping.units))
    sums = [
        scipy.sparse.csc_array((survey.weights * s, grouping.units, rows), shape) @ design
        for s, design in scores
    ]
    return np.hstack(sums) @ basis, np.ones(shape[0])


def meat(survey: Survey, scores: Scores, basis: Floats) -> Floats:
    """The variance of the weighted scores' sum, after they are multiplied by `basis`."""
    if not survey.groupings:
        each, copies = totals(survey, None, scores, basis)
        return (each.T * copies) @ each
    variance = np.zeros((basis.shape[1],) * 2)
    for grouping in survey.groupings:
        each, copies = totals(survey, grouping, scores, basis)
        counts, where = grouping.counts, (grouping.strata, np.arange(len(each)))
        sums = scipy.sparse.coo_array((copies, where), (len(counts), len(each))) @ each
        within = (each.T * (copies * (counts / (counts - 1))[grouping.strata])) @ each
        variance += grouping.sign * (within - (sums.T / (counts - 1)) @ sums)
    # A two-way variance is a difference, and can have negative eigenvalues.
    values, vectors = np.linalg.eigh(variance)
    return variance if len(survey.groupings) == 1 else (vectors * np.maximum(values, 0)) @ vectors.T


def sandwich(vcov: str, survey: Survey, influence: Influence) -> Floats:
    middle = meat(survey, influence.scores, influence.basis)
    if vcov == "opg":
        middle = np.linalg.pinv(middle, hermitian=True)
    return influence.report.T @ middle @ influence.report
