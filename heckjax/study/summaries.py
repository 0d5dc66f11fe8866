"""One pass over a study's stored chunks, which gathers all that its tables and report need."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heckjax.study.columns import fields, parameters
from heckjax.study.draws import Draws, thinned
from heckjax.study.measures import Floats, Tally
from heckjax.study.store import Manifest

_MOST_PANELS = 4


class Summaries(NamedTuple):
    """All that is kept of a study's replications. Its size does not grow with their number."""

    rows: list[dict[str, Any]]
    """The measures for each cell, estimator and parameter."""
    statuses: dict[tuple[str, str], dict[str, int]]
    """Counts, by cell and estimator."""
    draws: dict[str, dict[str, dict[str, Draws]]]
    """By parameter, cell and estimator, for those that the report plots."""


def shown_labels(every: Sequence[str], show: Sequence[str] | None) -> list[str]:
    """The parameters in the table and the report: by default a slope, effects and rho."""
    slopes = [
        label for label in every if label.startswith("outcome") and not label.endswith(":Intercept")
    ]
    default = slopes[:1] + [
        label for label in every if label.startswith("effect:") or label == "error:rho"
    ]
    return [label for label in show or default or every[:2] if label in every]


def plotted_cells(manifest: Manifest) -> list[str]:
    """The labels of the cells that get panels of their own: a few, spread over the grid."""
    cells = manifest["cells"]
    spread = np.linspace(0, len(cells) - 1, min(len(cells), _MOST_PANELS)).round().astype(int)
    return [cells[position]["label"] for position in spread]


def summarise(
    stored: Iterable[tuple[str, str, Iterable[pa.Table]]], manifest: Manifest, over: str
) -> Summaries:
    """Summarise the chunks of each cell and estimator in turn, over "all" or "converged" fits."""
    found, with_panels = Summaries([], {}, {}), plotted_cells(manifest)
    seen: dict[str, None] = {}
    for cell, estimator, chunks in stored:
        gathered = _Gathered(over)
        for chunk in chunks:
            # A parameter that is shown in the end is shown from its first appearance.
            seen |= dict.fromkeys(parameters(chunk))
            shown = shown_labels(list(seen), manifest["config"]["show"])
            gathered.add(chunk, shown if cell in with_panels else [])
        if gathered.statuses:
            found.statuses[cell, estimator] = dict(gathered.statuses)
        found.rows.extend({"cell": cell, "estimator": estimator} | row for row in gathered.rows())
        for label, draws in gathered.draws().items():
            found.draws.setdefault(label, {}).setdefault(cell, {})[estimator] = draws
    return found


class _Gathered:
    """What is needed of one cell's and estimator's chunks, so that each can go once it is read."""

    def __init__(self, over: str) -> None:
        self.statuses: Counter[str] = Counter()
        self._over = over
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._centred: dict[str, list[list[Floats]]] = defaultdict(list)

    def add(self, chunk: pa.Table, plotted: Sequence[str]) -> None:
        counts = chunk["status"].value_counts().to_pylist()
        self.statuses.update({count["values"]: count["counts"] for count in counts})
        if self._over == "converged":
            counted = pc.equal(chunk["status"], "converged").to_numpy()
        else:
            counted = np.ones(len(chunk), bool)
        for label in parameters(chunk):
            estimate, se, lower, upper, truth = fields(chunk, label)
            self._tallies[label].add(estimate, se, lower, upper, truth, counted)
            if label in plotted:
                with np.errstate(invalid="ignore"):
                    centred = [(column - truth)[counted] for column in (estimate, lower, upper)]
                self._centred[label].append(centred)

    def rows(self) -> list[dict[str, Any]]:
        return [
            dict(zip(("equation", "term"), label.split(":", 1), strict=True))
            | {"over": self._over, "truth": tally.truth(), "replications": self.statuses.total()}
            | tally.measures()
            for label, tally in self._tallies.items()
        ]

    def draws(self) -> dict[str, Draws]:
        return {
            label: thinned(*map(np.concatenate, zip(*parts, strict=True)))
            for label, parts in self._centred.items()
        }
