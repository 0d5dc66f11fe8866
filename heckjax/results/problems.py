"""From the engine's statuses to warnings and errors that name the cause."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from heckjax.errors import CollinearityWarning, DataError
from heckjax.frames.sample import Sample
from heckjax.models import Family
from heckjax.results.layout import Layout
from heckjax.solvers.status import Status


def without_collinear(
    family: Family,
    sample: Sample,
    look: Callable[[Sample], tuple[Any, ...]],
    arrange: Callable[[Sample], Sample] = lambda sample: sample,
) -> tuple[Sample, list[str], tuple[Any, ...]]:
    """Call `look` until no column is collinear. It returns a status and those columns, first."""
    notes: list[str] = []
    while True:
        sample = arrange(sample)
        status, collinear, *_ = found = look(sample)
        if int(status) == Status.PERFECT_FIT:
            outcome = sample.responses[family.outcomes[0].name]
            raise DataError(
                f"The regressors give the outcome {outcome!r} exactly, so sigma is zero."
            )
        if int(status) == Status.INVALID_DATA:
            raise DataError("Some values are too large to square. Rescale them to below 1e150.")
        if int(status) != Status.RANK_DEFICIENT:
            return sample, notes, found
        for name, flags in Layout(family, sample).split(np.asarray(collinear)).items():
            if not flags.any():
                continue
            terms = np.array(sample.regressors[name].terms)[flags != 0].tolist()
            if flags.all():
                raise DataError(
                    f"The {name} equation's regressors are all zero: {', '.join(terms)}."
                )
            among = "" if len(family.regimes(name)) == 2 else " where the outcome is seen"
            notes.append(
                f"Dropped from the {name} equation, as collinear{among}: {', '.join(terms)}."
            )
            warnings.warn(notes[-1], CollinearityWarning, stacklevel=3)
            sample = sample.without(name, terms)


def raise_if_unidentified(status: Status, family: Family, sample: Sample, drift: Any) -> None:
    if status == Status.SEPARATION:
        moves = Layout(family, sample).split(np.nan_to_num(np.asarray(drift)))
        pulls = {
            name: np.std(sample.design(name) @ moves[name])
            for name in sample.responses
            if name in moves
        }
        name = max(pulls, key=pulls.__getitem__)
        cause = _separating(family, sample, name, moves[name])
        raise DataError(
            f"Separation: {cause} predicts {sample.responses[name]!r} perfectly on some or all "
            f"rows, so its coefficient is infinite. Remove it from the {name} formula, merge its "
            "categories, or drop those rows."
        )
    if status == Status.NOT_IDENTIFIED:
        raise DataError(
            "The selection correction is not identified: the inverse Mills ratio is collinear "
            "with the outcome's regressors. Add to the selection formula a variable that is not "
            "in the outcome's, or use method='ml' with search='global'."
        )


def _separating(family: Family, sample: Sample, name: str, drift: Any) -> str:
    """A variable that separates alone, if there is one, or else those in the runaway direction."""
    rows = family.rows_used(name, sample.d)
    terms, design = np.array(sample.regressors[name].terms), sample.design(name)[rows]
    high = sample.d if name == "selection" else sample.y[rows] > sample.y[rows].min()
    ones, zeros = design[high], design[~high]
    apart = (ones.min(0) >= zeros.max(0)) | (ones.max(0) <= zeros.min(0))
    if (alone := apart & (np.ptp(design, axis=0) > 0)).any():
        return _listed(terms[alone], " and ")
    pull = np.abs(drift) * design.std(0)
    return "a combination of " + _listed(terms[pull > 0.02 * pull.max()], ", ")


def _listed(terms: Any, joiner: str, most: int = 8) -> str:
    return joiner.join(terms[:most]) + (
        f" and {len(terms) - most} more" if terms[most:].size else ""
    )
