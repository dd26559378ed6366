"""Writes an analysis as JSON, and as a few lines of text."""

from typing import Any

from torch_repro._analyze.findings import Analysis, Divergence, Workaround
from torch_repro._failures.kinds import KINDS
from torch_repro._words import percentage

DATA, PAGE = "analysis.json", "report.html"

_SHOWN = 3
_SHOWN_CODE_LINES = 8


def workaround_file(index: int) -> str:
    return f"workaround_{index + 1}.py"


def workaround_text(workaround: Workaround) -> str:
    """Gives a workaround's file. The title may hold the user's file name, so it is kept to one comment line."""
    return f"# {' '.join(workaround.title.split())}.\n{workaround.code}\n"


def titled(workaround: Workaround) -> str:
    """Gives a workaround's title, with its gain if one was measured."""
    if workaround.gain is None:
        return workaround.title
    return f"{workaround.title}: wins back {'all' if workaround.gain >= 1 else percentage(workaround.gain)} of the loss"


def as_data(analysis: Analysis | None) -> dict[str, Any]:
    """Gives the JSON data of an analysis. `analysis` is None for a repro that passes."""
    if not analysis:
        return {"kind": None, "divergences": [], "nondeterministic": [], "culprit": None, "workarounds": []}
    return {
        "kind": analysis.manifest.kind,
        "divergences": [_divergence(item) for item in analysis.comparison.divergences],
        "nondeterministic": [
            {**vars(item.place), "runs": list(item.runs), "detail": item.detail}
            for item in analysis.comparison.nondeterministic
        ],
        "culprit": analysis.culprit.name,
        "layer": analysis.culprit.layer,
        "evidence": analysis.culprit.evidence,
        "workarounds": [
            {**vars(item), "file": None if item.is_edit else workaround_file(index)}
            for index, item in enumerate(analysis.workarounds)
        ],
        "trials": [{"trial": title, "verdict": verdict} for title, verdict in analysis.trials],
        "notes": list(analysis.notes),
        "ratio": analysis.measurement and analysis.measurement.ratio,
        "parts": [vars(part) for part in analysis.measurement.parts] if analysis.measurement else [],
    }


def _divergence(item: Divergence) -> dict[str, Any]:
    own = {key: value for key, value in vars(item).items() if key != "place"}
    return {**vars(item.place), **own, "through": [vars(place) for place in item.through]}


def as_lines(analysis: Analysis) -> list[str]:
    comparison, manifest = analysis.comparison, analysis.manifest
    lines = [f"{KINDS[manifest.kind].title}: {manifest.summary}", ""]
    lines += [
        f"Nondeterministic: {item.place}: {item.detail} ({', '.join(item.runs)})"
        for item in comparison.nondeterministic[:_SHOWN]
    ]
    if KINDS[manifest.kind].is_wrong_result or analysis.measurement:
        for item in comparison.divergences[:_SHOWN]:
            lines.append(f"Where: {item.place}{', in the backward pass' if item.backward else ''}")
            lines += [f"  {item.detail}"] if item.detail else []
            lines += [f"  together with {', '.join(map(str, item.through))}"] if item.through else []
            lines += [f"  computed by {item.kernel}"] if item.kernel else []
        if len(comparison.divergences) > _SHOWN:
            lines.append(f"The report has {len(comparison.divergences) - _SHOWN} more places.")
    else:
        lines += [f"Where: {item.place}" for item in comparison.divergences]
    lines += [f"Why: {analysis.culprit.name}", f"  {analysis.culprit.evidence}", *analysis.notes, ""]
    if analysis.culprit.layer == "custom_op":
        return [*lines, "This is not a bug in torch, so there is nothing to work around or to report."]
    seen = "measured on the original" if analysis.measurement else "seen to make the original pass"
    lines.append(f"Workarounds, each {seen}:" if analysis.workarounds else "No workaround was found.")
    for index, workaround in enumerate(analysis.workarounds):
        file = "" if workaround.is_edit else f" ({workaround_file(index)})"
        lines.append(f"  {index + 1}. {titled(workaround)}{file}")
        if len(code := [line for line in workaround.code.splitlines() if line]) <= _SHOWN_CODE_LINES:
            lines += [f"       {line}" for line in code]
    return lines
