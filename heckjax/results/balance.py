"""Covariate balance between the treated and the controls."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heckjax.results.rowwise import Floats
from heckjax.results.text import aligned, number


def _moments(x: Floats, weights: Floats) -> tuple[float, float]:
    share = weights / weights.sum()
    mean = share @ x
    return mean, share @ (x - mean) ** 2 / (1 - share @ share)


def balance_table(
    columns: Mapping[str, Floats], d: NDArray[np.bool_], weights: Floats, estimand: str
) -> pd.DataFrame:
    """Differences are over the seekers' standard deviation before matching, pooled for the ATE."""
    rows = {}
    for name, x in columns.items():
        order = np.argsort(x)
        ends = np.append(np.diff(x[order]) != 0, True)
        binary = ((x == 0) | (x == 1)).all()
        variances = [x[d == side].var(ddof=0 if binary else 1) for side in (False, True)]
        spread = np.sqrt(
            {"atc": variances[0], "att": variances[1], "ate": np.mean(variances)}[estimand]
        )
        row: dict[tuple[str, str], float] = {}
        for stage, w in (("before", np.ones(len(x))), ("after", weights)):
            gap = np.abs(np.cumsum(np.where(d, w / w[d].sum(), -w / w[~d].sum())[order])[ends])
            with np.errstate(all="ignore"):
                (control, below), (treated, above) = (
                    _moments(x[d == side], w[d == side]) for side in (False, True)
                )
                found = {
                    "mean_treated": treated, "mean_control": control,
                    "std_mean_diff": (treated - control) / (spread or np.sqrt(np.mean(variances))),
                    "variance_ratio": np.nan if binary else above / below, "ecdf_max": gap.max(),
                }  # fmt: skip
            row |= {(stage, measure): value for measure, value in found.items()}
        rows[name] = row
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("term")


def balance_text(table: pd.DataFrame) -> str:
    """The main columns, narrow enough for a terminal."""
    columns = {
        ("before", "mean_treated"): ("treated", "#.5g"),
        ("before", "mean_control"): ("controls", "#.5g"),
        ("before", "std_mean_diff"): ("std. diff.", ".3f"),
        ("after", "mean_treated"): ("treated", "#.5g"),
        ("after", "mean_control"): ("controls", "#.5g"),
        ("after", "std_mean_diff"): ("std. diff.", ".3f"),
        ("after", "variance_ratio"): ("var. ratio", ".2f"),
        ("after", "ecdf_max"): ("max eCDF", ".3f"),
    }
    rows = [["Balance", *(stage for stage, _ in columns)], ["", *(t for t, _ in columns.values())]]
    for term, row in table.iterrows():
        rows.append([str(term), *(number(row[key], spec) for key, (_, spec) in columns.items())])
    return "\n".join(aligned(rows))
