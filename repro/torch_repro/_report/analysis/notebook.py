"""The object that `repro.analyze()` returns."""

import html
from pathlib import Path
from typing import Any

from torch_repro._analyze.findings import Analysis
from torch_repro._report.analysis import summary


class AnalysisReport:
    """An analysis. It prints as `torch-repro analyze` does, and a notebook shows it as its page.

    `path` is the directory of the reports, and `data` is that command's JSON.
    """

    def __init__(self, analysis: Analysis, path: Path) -> None:
        self.path: Path = path
        self.data: dict[str, Any] = summary.as_data(analysis)
        self._text = "\n".join(summary.as_lines(analysis))
        self._page = (path / summary.PAGE).read_text(encoding="utf-8")

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        return f'<iframe srcdoc="{html.escape(self._page)}" style="width: 100%; height: 48em; border: 0"></iframe>'
