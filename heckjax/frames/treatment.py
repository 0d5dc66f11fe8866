"""The units of an evaluation: treatment, covariates and an outcome that is seen for all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heckjax.errors import DataError
from heckjax.frames import formula
from heckjax.frames.columns import Table, as_numbers
from heckjax.frames.evaluation import check_finite, response
from heckjax.frames.regressors import learn
from heckjax.frames.sample import Sample, prepare
from heckjax.frames.survey import SurveyColumns
from heckjax.models import Logit


@dataclass(frozen=True)
class Units:
    sample: Sample
    outcome: str
    y: NDArray[np.float64]
    adjust: NDArray[np.float64] | None
    adjust_terms: tuple[str, ...]
    score: Any
    """The log-odds, or the user's own score."""


def read_units(
    treatment: str,
    outcome: str,
    data: Any,
    bias_adjust: Sequence[str] | str | bool | None,
    baseline: str | None,
    score: str | None,
) -> Units:
    texts = {"outcome": outcome, "baseline": baseline, "score": score}
    singles = {
        role: formula.single(text, role, data)
        for role, text in texts.items()
        if text is not None or role == "outcome"
    }
    extra, regressors = list(singles.values()), None
    if bias_adjust is True:
        regressors = formula.parse(treatment, "treatment")[1]
    elif bias_adjust:
        terms = [bias_adjust] if isinstance(bias_adjust, str) else bias_adjust
        regressors = formula.parse(
            " + ".join(formula.quoted(term, data) for term in terms), "bias_adjust"
        )[1]
    extra += [regressors] if regressors else []
    sample = prepare(Logit(), {"selection": treatment}, data, SurveyColumns(), extra)
    table, rows, values = Table.of(sample.frame), sample.rows, {}
    if "Intercept" not in sample.regressors["selection"].terms and score is None:
        raise DataError("The logit needs its intercept, which is what absorbs the sampling shares.")
    for role, side in singles.items():
        what = f"The {role} {texts[role]!r}"
        values[role] = as_numbers(response(side, table, rows), what)
        check_finite(values[role], what, table.index, rows)
    y = values["outcome"] - values.get("baseline", 0)
    name = f"{outcome} - {baseline}" if baseline else outcome
    if y.min() == y.max():
        raise DataError(f"The outcome {name!r} is constant.")
    if regressors is None:
        return Units(sample, name, y, None, (), values.get("score"))
    learned, columns = learn(regressors, table, rows)
    terms = tuple(term for term in learned.terms if term != "Intercept")
    return Units(
        sample, name, y, np.column_stack(columns).astype(float), terms, values.get("score")
    )
