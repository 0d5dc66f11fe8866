"""A study's main table, as text and for LaTeX."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from heckjax.results.export import latex_row, latex_text
from heckjax.results.text import Text, aligned, number, wrapped
from heckjax.study.summaries import shown_labels

if TYPE_CHECKING:
    from heckjax.study.study import Study

HEADER = ["cell", "estimator", "fits", "bias", "emp. SE", "RMSE", "model SE", "coverage"]
_MEASURES = ["bias", "empirical_se", "rmse", "model_se", "coverage"]


def shown(study: "Study", over: str) -> dict[str, pd.DataFrame]:
    """The summary's rows for each parameter shown."""
    summary = study.summary(over)
    labels = summary["equation"].astype(str) + ":" + summary["term"].astype(str)
    chosen = shown_labels(list(labels.unique()), study.manifest["config"]["show"])
    return {label: summary[labels == label] for label in chosen}


def rows(part: pd.DataFrame) -> list[list[str]]:
    """Each measure, with its Monte Carlo standard error in parentheses."""
    spread = part["empirical_se"].median()
    # Enough decimals for three digits of the usual spread.
    digits = 2 - math.floor(math.log10(spread)) if 0 < spread < 0.05 else 3
    found, last = [], None
    for record in part.to_dict("records"):
        cells = [
            record["cell"] if record["cell"] != last else "",
            record["estimator"],
            f"{record['n_estimates']:,}",
        ]
        for name in _MEASURES:
            spec = ".2e" if abs(record[name]) >= 1e5 or digits > 9 else f".{digits}f"
            spec = ".3f" if name == "coverage" else spec
            value, mcse = number(record[name], spec), number(record[f"{name}_mcse"], spec)
            cells.append(f"{value} ({mcse})" if value else "")
        found.append(cells)
        last = record["cell"]
    return found


def caption(study: "Study", over: str) -> str:
    config = study.manifest["config"]
    used = "all that gave an estimate" if over == "all" else "those that converged"
    return (
        f"{config['replications']:,} replications a cell; measures are over {used}, counted under "
        f"fits. Coverage is of {100 * config['level']:g}% intervals, among fits that have one. "
        "Monte Carlo standard errors are in parentheses."
    )


def failures(study: "Study") -> list[str]:
    totals = (
        study.statuses.groupby("estimator", sort=False)
        .sum()
        .drop(columns="converged", errors="ignore")
    )
    return [
        f"Fits by {name} with another status than converged: "
        + ", ".join(f"{n:,} {status}" for status, n in counts.items() if n)
        + "."
        for name, counts in totals.iterrows()
        if counts.any()
    ]


def as_text(study: "Study", over: str) -> Text:
    lines = [study.manifest["config"]["title"]]
    for label, part in shown(study, over).items():
        head, *body = aligned([HEADER, *rows(part)], left=2)
        lines += ["", label, head, "-" * len(head), *body]
        if part["truth"].isna().all():
            equation, term = label.split(":", 1)
            name = term if equation in ("error", "effect") else equation
            lines.append(f"Bias, RMSE and coverage need {name!r} in the design's truth.")
    return Text("\n".join([*lines, "", *wrapped([caption(study, over), *failures(study)])]))


def as_latex(study: "Study", over: str) -> str:
    title = latex_text(
        " ".join([study.manifest["config"]["title"] + ".", caption(study, over), *failures(study)])
    )
    lines = [
        r"% Needs \usepackage{booktabs,longtable}",
        r"{\footnotesize\setlength{\tabcolsep}{3pt}",
        r"\begin{longtable}{llrrrrrr}",
        rf"\caption{{{title}}} \\",
        r"\toprule",
        latex_row(HEADER, len(HEADER)),
        r"\endfirsthead",
        r"\toprule",
        latex_row(HEADER, len(HEADER)),
        r"\midrule",
        r"\endhead",
    ]
    for label, part in shown(study, over).items():
        lines += [r"\midrule", rf"\multicolumn{{8}}{{l}}{{\textit{{{latex_text(label)}}}}} \\"]
        lines += [latex_row(row, 2) for row in rows(part)]
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}}", ""])
