"""Lays out the page's pictures. The template turns the coordinates into SVG."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torch_repro._analyze.findings import Place, Sample
from torch_repro._case.case import Case
from torch_repro._case.graph import variables
from torch_repro._case.printer import dims

PLOT_HEIGHT = 250
_MOST_DOTS = 400
_LOWEST, _HIGHEST = -9, 1
_TOP, _FINITE_TOP, _FINITE_BOTTOM, _BOTTOM = 30, 54, 214, 238

BOX_WIDTH, BOX_HEIGHT = 150, 42
_GAP_X, _GAP_Y, _BOX_CHARACTERS = 14, 30, 22
_MOST_BOXES = 48


@dataclass(frozen=True)
class Dot:
    """One value in the plot of errors. `x` is in per cent, so that the plot can take any width."""

    x: float
    compiled_y: float
    eager_y: float
    sample: Sample
    is_cause: bool


def ticks() -> list[tuple[float, str]]:
    return [
        (_BOTTOM, "0"),
        *((_height(10.0**power), f"1e{power}" if power else "1") for power in range(-8, 1, 2)),
        (_TOP, "\N{INFINITY}"),
    ]


def dots(samples: Sequence[Sample], causes: Collection[Place]) -> list[Dot]:
    """Lays out the plot of errors. In a long graph, a dot stands for several values: a cause, or else the worst."""
    step = math.ceil(len(samples) / _MOST_DOTS) or 1
    runs = (samples[start : start + step] for start in range(0, len(samples), step))
    chosen = [max(run, key=lambda sample: (sample.place in causes, sample.compiled)) for run in runs]
    return [
        Dot(
            round(100 * (index + 1) / (len(chosen) + 1), 2),
            _height(sample.compiled),
            _height(sample.eager),
            sample,
            sample.place in causes,
        )
        for index, sample in enumerate(chosen)
    ]


def _height(error: float) -> float:
    if error == 0 or not math.isfinite(error):
        return _TOP if error else _BOTTOM
    share = (min(max(math.log10(error), _LOWEST), _HIGHEST) - _LOWEST) / (_HIGHEST - _LOWEST)
    return round(_FINITE_BOTTOM - share * (_FINITE_BOTTOM - _FINITE_TOP), 1)


def memory_line(levels: Sequence[int], peak: float) -> str:
    """Gives the points of a line of steps through these levels, in a square of 100 by 100."""
    return " ".join(
        f"{100 * position / len(levels):.2f},{100 - 98 * level / (peak or 1):.1f}"
        for index, level in enumerate(levels)
        for position in (index, index + 1)
    )


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    title: str
    caption: str
    role: str


@dataclass(frozen=True)
class Picture:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[str]


def picture(case: Case) -> Picture | None:
    """Lays out a graph in rows by depth, each input just above its first reader. Gives None if it is too large."""
    nodes = {node.name: node for node in case.graph.nodes}
    depth: dict[str, int] = {}
    for node in nodes.values():
        depth[node.name] = 1 + max((depth[name] for name in node.operands if name in nodes), default=0)
    for node in nodes.values():
        for name in node.operands:
            if name not in nodes:
                depth[name] = min(depth.get(name, depth[node.name]), depth[node.name] - 1)
    if len(depth) > _MOST_BOXES:
        return None
    rows = [[name for name in depth if depth[name] == level] for level in sorted(set(depth.values()))]
    width = max(map(len, rows)) * (BOX_WIDTH + _GAP_X)
    boxes = {}
    for level, row in enumerate(rows):
        left = (width - len(row) * (BOX_WIDTH + _GAP_X) + _GAP_X) / 2
        for column, name in enumerate(row):
            corner = left + column * (BOX_WIDTH + _GAP_X), 2 + level * (BOX_HEIGHT + _GAP_Y)
            title, caption, role = _label(case, name)
            boxes[name] = Box(*corner, _shortened(title), _shortened(caption), role)
    arrows = [
        _arrow(boxes[name], boxes[node.name], (index + 1) / (len(node.operands) + 1))
        for node in nodes.values()
        for index, name in enumerate(sorted(node.operands, key=lambda name: boxes[name].x))
    ]
    return Picture(width, len(rows) * (BOX_HEIGHT + _GAP_Y) - _GAP_Y + 4, list(boxes.values()), arrows)


def _label(case: Case, name: str) -> tuple[str, str, str]:
    if node := next((node for node in case.graph.nodes if node.name == name), None):
        role = "result" if name in variables(case.graph.result) else "operation"
        return node.op, node.source.rpartition("/")[2], role
    if tensor := case.tensors.get(name):
        return name, f"{tensor.dtype} {dims(tensor.shape)}", "input"
    return name, "subgraph" if name in case.subgraphs else "", "input"


def _shortened(text: str) -> str:
    return text if len(text) <= _BOX_CHARACTERS else "\N{HORIZONTAL ELLIPSIS}" + text[1 - _BOX_CHARACTERS :]


def _arrow(start: Box, end: Box, share: float) -> str:
    x1, y1 = start.x + BOX_WIDTH / 2, start.y + BOX_HEIGHT
    x2, y2 = round(end.x + BOX_WIDTH * share), end.y - 2
    return f"M{x1} {y1} C{x1} {y1 + _GAP_Y / 2} {x2} {y2 - _GAP_Y / 2} {x2} {y2}"
