"""A study's report: one HTML file that needs no other."""

import base64
import io
import json
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from heckjax.study import plots, tables
from heckjax.study.draws import Draws
from heckjax.study.summaries import plotted_cells

if TYPE_CHECKING:
    from heckjax.study.study import Study


def _image(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.set_dpi(130)
    FigureCanvasAgg(figure).print_png(buffer)  # `savefig` would draw the figure twice
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def as_html(study: "Study", over: str, draws: dict[str, dict[str, dict[str, Draws]]]) -> str:
    """The report. `draws` are by parameter, cell and estimator."""
    config, cells, shown = study.manifest["config"], study.cells, tables.shown(study, over)
    plotted = len(plotted_cells(study.manifest))
    sections: list[dict[str, Any]] = []
    for label, part in shown.items():
        figures = {}
        if part["truth"].notna().any():
            figures["Bias and coverage"] = plots.over_the_grid(
                part, cells, study.estimators, config["level"]
            )
        if part["truth"].notna().any() and label in draws:
            figures["Sampling distributions"] = plots.distributions(draws[label], study.estimators)
            with_intervals = set(part["estimator"][part["n_intervals"] > 0])
            zipped = {
                c: {e: d.intervals for e, d in found.items() if e in with_intervals}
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
        panels=f"{plotted} of the {len(cells)} cells" if plotted < len(cells) else "",
        failures=failures,
        failure_plot=_image(plots.failures(study.statuses)) if failures else None,
        record=json.dumps(
            {k: study.manifest[k] for k in ("config", "versions", "random")}, indent=2
        ),
    )
