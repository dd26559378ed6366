"""Writes an analysis as one HTML file, with no script and no outside request."""

import math
from collections.abc import Sequence
from pathlib import Path

import jinja2
import markupsafe

from torch_repro._analyze.findings import Analysis
from torch_repro._case.printer import print_function
from torch_repro._failures.kinds import COST_KINDS, KINDS
from torch_repro._report.analysis import drawing, summary
from torch_repro._report.analysis.excerpts import excerpts
from torch_repro._source import syntax
from torch_repro._source.case import SourceCase


def page_text(analysis: Analysis, roots: Sequence[Path]) -> str:
    """Renders report.html. The user's source files are looked for in `roots` first."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"ticked": _ticked, "amount": _amount}
    comparison, minified = analysis.comparison, analysis.minified
    if isinstance(minified, SourceCase):
        lines = [origin for item in syntax.statements_in(minified.tree) for origin in syntax.origins_of(item)]
        text, picture = syntax.with_double_quotes(minified.text), None
    else:
        lines = [node.source for function in minified.functions for node in function.nodes]
        text = "\n\n".join(print_function(function, comments=False) for function in minified.functions)
        picture = drawing.picture(minified)
    sources = [
        *(item.place.source for item in comparison.divergences),
        *(item.place.source for item in comparison.nondeterministic),
        *lines,
    ]
    observed = {item.place for item in comparison.divergences if item.observed}
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        **vars(analysis),
        title=KINDS[analysis.manifest.kind].title,
        wrong_result=KINDS[analysis.manifest.kind].is_wrong_result,
        cost_kind=COST_KINDS.get(analysis.manifest.kind),
        excerpts=excerpts(sources, roots),
        has_graph=not isinstance(minified, SourceCase),
        graph=text,
        picture=picture,
        dots=drawing.dots(
            comparison.samples, observed | {item.place for item in comparison.nondeterministic}
        ),
        drawing=drawing,
        summary=summary,
    )


def _ticked(text: object) -> markupsafe.Markup:
    """Escapes text for HTML, and turns what stands between backticks into code."""
    parts = str(text).split("`")
    if len(parts) % 2 == 0:
        return markupsafe.escape(text)
    templates = (markupsafe.Markup("{}"), markupsafe.Markup("<code>{}</code>"))
    return markupsafe.Markup().join(templates[index % 2].format(part) for index, part in enumerate(parts))


def _amount(error: float) -> str:
    return f"{error:.2g}" if math.isfinite(error) else "infinite"
