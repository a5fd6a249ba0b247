"""One self-contained HTML page about a fitted model: no script, and nothing fetched."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from html import escape
from typing import Any

import numpy as np

import dml
from dml.base.inputs import as_matrix
from dml.engine.display import facts_html, table_html
from dml.engine.report import Report
from dml.plotting import components, points, selection
from dml.plotting.canvas import SIZE, find
from dml.storage.fs.extras import require
from dml.storage.output.report_file import GENERATOR, check_page, put_page

_MOST_TABLE_ROWS = 200
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 1180px;
  margin: 0 auto; padding: 1.5rem }
h1 { font-size: 1.6rem; margin: 0 0 1rem; overflow-wrap: anywhere }
h2 { font-size: 1.05rem; margin: 1.5rem 0 .4rem }
.facts { display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: start }
.facts td { overflow-wrap: anywhere; max-width: 28rem }
.facts tbody th { font-weight: normal; color: #59636e }
.pictures { display: grid; gap: 0 2rem;
  grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr)) }
.scroll { overflow-x: auto }
img { width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem 1.2rem .15rem 0; vertical-align: top }
thead th { border-bottom: 1px solid #8c959f }
footer { margin-top: 2rem; color: #59636e; font-size: .85rem }
"""


def write_report(
    model: Any,
    target: str | os.PathLike[str],
    *,
    scores: Any = None,
    color: Any = None,
    title: str | None = None,
    facts: Mapping[str, Any] | None = None,
    tables: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a page with a fitted model's parameters, its `report_` and every picture that suits it.

    Parameters
    ----------
    model : a fitted estimator, pipeline or search
    target : path or URL that ends in .html
    scores, color : optional
        Transformed rows to draw, and their colours, as for `dml.plotting.scores`. They take one pass.
    title : str, optional
    facts : dict, optional
        Values to list at the top.
    tables : dict, optional
        By heading, rows as dicts. The first 200 of each are shown.
    overwrite : bool
        Replace an earlier report. No other file is ever replaced.
    """
    check_page(target, overwrite=overwrite)
    title = title or type(model).__name__
    parameters = {name: _brief(value) for name, value in model.get_params(deep=False).items()}
    report: Any = getattr(model, "report_", None)
    lists = {
        "Result": facts,
        type(model).__name__: parameters,
        "Fit": asdict(report) if isinstance(report, Report) else None,
    }
    body = [
        f"<h1>{escape(title)}</h1>",
        '<div class="facts">',
        *(facts_html(heading, values) for heading, values in lists.items() if values),
        '</div><div class="pictures">',
        *(_picture(heading, draw) for heading, draw in _pictures(model, scores, color)),
        "</div>",
        *(_table(heading, rows) for heading, rows in (tables or {}).items() if rows),
        f"<footer>Made by dml {dml.__version__}</footer>",
    ]
    head = [
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">{GENERATOR}',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        f'<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{_STYLE}</style></head><body>',
    ]
    put_page(target, "\n".join([*head, *body, "</body></html>\n"]), overwrite=overwrite)


def _pictures(model: Any, scores: Any, color: Any) -> Iterator[tuple[str, Callable[..., Any]]]:
    decomposition = find(model, "explained_variance_ratio_")
    if decomposition:
        yield "Variance explained", partial(components.scree, model)
    if scores is not None and as_matrix(scores).shape[1] > 1:
        yield "Scores", partial(points.scores, scores, color=color)
    if decomposition:
        for component in range(min(len(decomposition[0].components_), 2)):
            yield f"Loadings of component {component + 1}", partial(components.loadings, model, component)
    tuned = find(model, *selection.CV_ATTRIBUTES)
    if tuned and (hasattr(tuned[0], "cv") or hasattr(tuned[0], "cv_results_")):
        yield "Cross-validation", partial(selection.cv_curve, model)
    linear = find(model, "coef_")
    first = ", for the first target or class" if linear and len(np.atleast_2d(linear[0].coef_)) > 1 else ""
    if find(model, "residual_path_"):
        yield f"Selection path{first}", partial(selection.selection_path, model)
    if find(model, "feature_importances_"):
        yield "Importances", partial(selection.importances, model)
    elif linear:
        yield f"Coefficients{first}", partial(selection.coefficients, model)


def _picture(heading: str, draw: Callable[..., Any]) -> str:
    figure = require("matplotlib.figure", "A report").Figure(SIZE, layout="constrained")
    svg = io.BytesIO()
    # Text stays text, so the browser finds a font for names in any script.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "dml", "text.usetex": False, "text.parse_math": True}
    with require("matplotlib", "A report").rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(ax=figure.add_subplot())
        figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return f'<section><h2>{escape(heading)}</h2><img alt="{escape(heading)}" src="{source}"></section>'


def _table(heading: str, rows: Sequence[Mapping[str, Any]]) -> str:
    cut = f" (first {_MOST_TABLE_ROWS} of {len(rows):,})" if len(rows) > _MOST_TABLE_ROWS else ""
    return f'<h2>{escape(heading)}{cut}</h2><div class="scroll">{table_html(rows[:_MOST_TABLE_ROWS])}</div>'


def _brief(value: Any) -> str | None:
    text = " ".join(str(value).split())
    return None if value is None else text if len(text) <= 200 else f"{text[:200]}…"
