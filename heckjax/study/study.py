"""A study's results, read from its folder."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heckjax import runtime
from heckjax.checks import check_choice, check_count
from heckjax.errors import DataError, StudyWarning
from heckjax.models import Family
from heckjax.results.export import csv_text
from heckjax.results.text import Text
from heckjax.simulating import as_frame
from heckjax.simulation.from_family import FamilyDraw
from heckjax.solvers.status import Status
from heckjax.study import tables
from heckjax.study.columns import FIELDS, fields, parameters
from heckjax.study.config import design_maker
from heckjax.study.manifest import same_draws
from heckjax.study.store import Manifest, Store, write_atomically
from heckjax.study.summaries import Summaries, summarise
from heckjax.study.work import make_job

_STATUSES = [status.name.lower() for status in Status]


def load_study(out: str | PathLike[str]) -> "Study":
    """Open a study's folder, finished or not. This runs none of the user's code."""
    store = Store(out)
    if (manifest := store.manifest()) is None:
        raise DataError(f"There is no study in {store.folder}.")
    study = Study(store, manifest)
    pairs = [(cell["id"], name) for cell in manifest["cells"] for name in study.estimators]
    stored = sum(len(claimed) for pair in pairs for claimed, _ in store.ranges(*pair))
    if stored < (planned := len(pairs) * manifest["config"]["replications"]):
        message = f"The study is unfinished: it has {stored:,} of {planned:,} fits."
        warnings.warn(message, StudyWarning, stacklevel=2)
    return study


class Study:
    def __init__(
        self, store: Store, manifest: Manifest, draw: Callable[..., Any] | None = None
    ) -> None:
        self._store, self.manifest, self._draw = store, manifest, draw
        self._summaries: dict[str, Summaries] = {}

    @property
    def folder(self) -> Path:
        return self._store.folder

    @property
    def estimators(self) -> list[str]:
        return list(self.manifest["estimators"])

    @property
    def cells(self) -> pd.DataFrame:
        """The values that the grid sets, indexed by each cell's label."""
        labels = pd.Index([cell["label"] for cell in self.manifest["cells"]], name="cell")
        return pd.DataFrame([cell["varied"] for cell in self.manifest["cells"]], labels)

    @staticmethod
    def check_over(over: str) -> None:
        check_choice("over", over, ["all", "converged"])

    def _chunks(self) -> Iterator[tuple[str, str, Iterator[pa.Table]]]:
        for cell in self.manifest["cells"]:
            for name in self.estimators:
                yield cell["label"], name, self._store.chunks(cell["id"], name)

    def tables(self) -> Iterator[tuple[str, str, pa.Table]]:
        """The stored rows of each cell and estimator in turn, so that memory holds just one."""
        for cell, estimator, chunks in self._chunks():
            if stored := list(chunks):
                yield cell, estimator, pa.concat_tables(stored)

    def _summarised(self, over: str) -> Summaries:
        self.check_over(over)
        if over not in self._summaries:
            self._summaries[over] = summarise(self._chunks(), self.manifest, over)
        return self._summaries[over]

    def _long(self, parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)

    def _keys(self, cell: str, estimator: str, table: pa.Table) -> dict[str, Any]:
        def repeated(value: str, categories: Any) -> pd.Categorical:
            return pd.Categorical([value], categories).repeat(len(table))

        return {
            "cell": repeated(cell, self.cells.index),
            "replication": table["replication"].to_numpy(),
            "estimator": repeated(estimator, self.estimators),
            "status": pd.Categorical(table["status"].to_pandas(), _STATUSES),
        }

    @cached_property
    def replications(self) -> pd.DataFrame:
        """A row for each cell, replication, estimator and parameter, failed fits included."""
        columns = ["cell", "replication", "estimator", "equation", "term"]
        columns += [*FIELDS[:2], "status", *FIELDS[2:]]
        parts = []
        for cell, estimator, table in self.tables():
            keys = self._keys(cell, estimator, table)
            for label in parameters(table):
                names = dict(zip(("equation", "term"), label.split(":", 1), strict=True))
                values = dict(zip(FIELDS, fields(table, label), strict=True))
                parts.append(pd.DataFrame(keys | names | values, columns=columns))
        return self._long(parts, columns).astype(
            dict.fromkeys(["cell", "estimator", "status"], str)
        )

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each fit: its status, and what its estimator keeps, such as `loglik`."""
        parts = []
        for cell, estimator, table in self.tables():
            names = [name for name in table.schema.names if name.startswith("diagnostic:")]
            kept = {name.split(":", 1)[1]: table[name].to_numpy() for name in names}
            parts.append(pd.DataFrame(self._keys(cell, estimator, table) | kept))
        return self._long(parts, ["cell", "replication", "estimator", "status"])

    @cached_property
    def statuses(self) -> pd.DataFrame:
        """How many fits ended in each status, by cell and estimator."""
        # The counts are the same over any fits, so a pass that is already made will do.
        counts = self._summarised(next(iter(self._summaries), "all")).statuses
        index = pd.MultiIndex.from_tuples(list(counts), names=["cell", "estimator"])
        frame = pd.DataFrame(list(counts.values()), index).fillna(0).astype(int)
        return frame[[status for status in _STATUSES if status in frame]]

    def summary(self, over: str = "all") -> pd.DataFrame:
        """Performance measures for each cell, estimator and parameter, with Monte Carlo errors.

        They are over "all" replications that gave an estimate, or only the "converged" ones.
        """
        rows = self._summarised(over).rows
        frame = pd.DataFrame(
            rows, columns=None if rows else ["cell", "estimator", "equation", "term"]
        )
        for position, (name, column) in enumerate(self.cells.items(), 1):
            title = f"grid_{name}" if name in frame else name
            frame.insert(position, title, column[frame["cell"]].to_numpy())
        return frame

    def table(self, over: str = "all") -> Text:
        """The main measures for the parameters that the config shows, as text."""
        return tables.as_text(self, over)

    def to_latex(self, over: str = "all") -> str:
        """The same table for LaTeX. It needs the booktabs and longtable packages."""
        return tables.as_latex(self, over)

    def to_html(self, over: str = "all") -> str:
        """A self-contained report with plots."""
        from heckjax.study.report import as_html  # Matplotlib is slow to import

        return as_html(self, over, self._summarised(over).draws)

    def write(self, over: str = "all", report: bool = True) -> None:
        """Write summary.csv, summary.tex and report.html into the study's folder."""
        write_atomically(self.folder / "summary.csv", csv_text(self.summary(over)).encode())
        write_atomically(self.folder / "summary.tex", self.to_latex(over).encode())
        if report:
            write_atomically(self.folder / "report.html", self.to_html(over).encode())

    def __repr__(self) -> str:
        return self.table()

    def dataset(
        self,
        cell: str | int | Mapping[str, Any],
        replication: int,
        design: Callable[..., Any] | None = None,
    ) -> pd.DataFrame:
        """Draw one replication's data again, as a frame with columns d, y and the regressors.

        `cell` is a label, a position, or the grid's values. A design that was a Python object
        must be passed again as `design` to a study that was loaded from its folder.
        """
        stored, config = self._cell(cell), self.manifest["config"]
        number = check_count("replication", replication, 0, config["replications"] - 1)
        fixed = dict(config["design"])
        function = fixed.pop("function", "normal")
        if isinstance(self._draw, FamilyDraw) and "model" in fixed:
            fixed["model"] = self._draw.family
        if isinstance(design, Family):
            fixed["model"] = design
        elif design or not (":" in function or self.manifest["built_in_design"]):
            function = design or self._draw
        if function is None:
            raise DataError("This study's design is a Python function. Pass it as design=.")
        made = design_maker(function, Path(self.manifest["config_folder"] or ""))(
            fixed | stored["varied"]
        )
        key, dtype = np.array(stored["key"], np.uint32), self.manifest["dtype"]
        with runtime.precision(dtype):
            job = make_job(made, key, stored["terms"])
            arrays = [array[0] for array in job.replication(number)[:4]]
        if not same_draws(stored["checksum"], job.checksum, dtype):
            raise DataError("The design no longer draws the data that this study was run on.")
        return as_frame(stored["terms"], *arrays)

    def _cell(self, cell: str | int | Mapping[str, Any]) -> Manifest:
        def matches(position: int, stored: Manifest) -> bool:
            if isinstance(cell, Mapping):
                return all(
                    (stored["values"] | stored["varied"]).get(k) == v for k, v in cell.items()
                )
            return cell in (position, stored["label"])

        found = [stored for i, stored in enumerate(self.manifest["cells"]) if matches(i, stored)]
        if len(found) != 1:
            raise DataError(
                f"{cell!r} matches {len(found)} cells. See study.cells for their labels."
            )
        return found[0]
