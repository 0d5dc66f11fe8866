"""Covariances from per-row scores: the outer product, and sandwiches."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse

from heckjax.frames.sample import Sample
from heckjax.frames.survey import Survey
from heckjax.models import Family
from heckjax.results.rowwise import Floats, index_scores, rowwise

VCOV_NAMES = {
    "oim": "observed information",
    "opg": "outer product of gradients",
    "robust": "robust (sandwich)",
    "cluster": "clustered",
    "heckman": "Heckman-Greene",
}


def choose_vcov(vcov: str | None, method: str, weights: bool, cluster: bool) -> str:
    """The covariance asked for, if it is valid for the design, or else the default one."""
    if cluster:
        valid, design = ["cluster"], "with clusters"
    elif weights:
        valid, design = ["robust"], "with sampling weights"
    elif method == "twostep":
        valid, design = ["heckman"], "for the two-step"
    else:
        valid, design = ["oim", "opg", "robust"], f"for method={method!r} without cluster="
    if method == "twostep" and (cluster or weights):
        raise ValueError("the two-step takes no sampling weights or clusters; use method='ml'")
    if vcov is not None and vcov not in valid:
        raise ValueError(f"vcov must be {' or '.join(map(repr, valid))} {design}; got {vcov!r}")
    return vcov or valid[0]


def scores_by_index(
    family: Family, sample: Sample, theta: Mapping[str, Floats]
) -> dict[str, Floats]:
    index = {name: sample.design(name) @ theta[name] for name in family.equations}
    return rowwise(index_scores, (family,), index, sample.d, sample.y)


def meat(survey: Survey, scores: list[tuple[Floats, Floats]], basis: Floats) -> Floats:
    """The variance of the weighted scores' sum, after they are multiplied by `basis`.

    A score is a number for each row times that row of a design, and is given as that pair.
    """
    if survey.clusters is None:
        # A row of frequency f stands for f independent rows.
        weights = survey.weights / np.sqrt(survey.frequency)
        totals = np.hstack([(weights * s)[:, None] * design for s, design in scores]) @ basis
        return totals.T @ totals
    units = survey.clusters, np.arange(len(survey.clusters))
    sums = [scipy.sparse.coo_array((survey.weights * s, units)) @ design for s, design in scores]
    totals = np.hstack(sums) @ basis
    return totals.T @ totals * len(totals) / (len(totals) - 1)


def covariance(
    vcov: str, family: Family, sample: Sample, theta: Mapping[str, Floats], root: Floats
) -> Floats:
    """The covariance of theta, where root root' is the inverse information at the engine's weights.

    Working between the two roots keeps every matrix near the identity, whatever the units.
    """
    if vcov == "oim" or not np.isfinite(root).all():
        return root @ root.T
    by_index = scores_by_index(family, sample, theta)
    middle = meat(sample.survey, [(by_index[e], sample.design(e)) for e in family.equations], root)
    if vcov == "opg":
        middle = np.linalg.pinv(middle, hermitian=True)
    return root @ middle @ root.T
