"""A study's report: one HTML file that needs no other."""

import base64
import io
import json
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from heckjax.study import plots, tables
from heckjax.study.columns import fields, parameters

if TYPE_CHECKING:
    from heckjax.study.study import Study

_MOST_PANELS = 4


def _image(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def as_html(study: "Study", over: str) -> str:
    config, cells, shown = study.manifest["config"], study.cells, tables.shown(study, over)
    spread = np.linspace(0, len(cells) - 1, min(len(cells), _MOST_PANELS)).round().astype(int)
    draws: dict[str, dict[str, dict[str, plots.Draws]]] = {label: {} for label in shown}
    for cell, estimator, table in study.tables(over, list(cells.index[spread])):
        for label in shown:
            if label in parameters(table):
                estimate, _, lower, upper, truth = fields(table, label)
                found = plots.Draws(estimate - truth, lower - truth, upper - truth)
                draws[label].setdefault(cell, {})[estimator] = found

    sections: list[dict[str, Any]] = []
    for label, part in shown.items():
        figures = {}
        if part["truth"].notna().any():
            figures["Bias and coverage"] = plots.over_the_grid(
                part, cells, study.estimators, config["level"]
            )
        if part["truth"].notna().any() and draws[label]:
            figures["Sampling distributions"] = plots.distributions(draws[label], study.estimators)
            with_intervals = set(part["estimator"][part["n_intervals"] > 0])
            zipped = {
                c: {e: d for e, d in found.items() if e in with_intervals}
                for c, found in draws[label].items()
            }
            if any(zipped.values()):
                figures["Zip plot"] = plots.zips(zipped, config["level"])
        images = {title: _image(figure) for title, figure in figures.items()}
        sections.append({"label": label, "rows": tables.rows(part), "images": images})

    failures = tables.failures(study)
    source = files("heckjax.study").joinpath("report.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        config=config,
        caption=tables.caption(study, over),
        header=tables.HEADER,
        sections=sections,
        panels=f"{len(spread)} of the {len(cells)} cells" if len(spread) < len(cells) else "",
        failures=failures,
        failure_plot=_image(plots.failures(study.statuses)) if failures else None,
        record=json.dumps(
            {k: study.manifest[k] for k in ("config", "versions", "random")}, indent=2
        ),
    )
