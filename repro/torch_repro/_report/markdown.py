"""Writes report.md, in the order of PyTorch's issue template for a torch.compile bug."""

import re
from collections.abc import Mapping, Sequence

from torch_repro._analyze.findings import TRACING_LAYER, Culprit
from torch_repro._case.case import Case
from torch_repro._case.settings import needs_of
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds import KINDS
from torch_repro._replay.tasks import MisdeclaredOperator
from torch_repro._source.case import EXPORT, SourceCase
from torch_repro._store.manifest import Manifest

_VERSIONS = "### Versions"
_BISECTED = "**Bisected over releases.**"
_ABOUT_BLOBS = "The script reads the files in `storages/`, which must be attached too."
_ABOUT_KERNEL = (
    "**Triton's compiler fails on one generated kernel alone, so this bug belongs in "
    "[Triton's tracker](https://github.com/triton-lang/triton/issues).** File `kernel.py`, below, there. It needs no "
    "GPU, and exits with 10 while the bug is there. If the error says that the kernel is invalid, or uses what the GPU "
    "lacks, then Inductor should not have generated it: report that to PyTorch."
)


def report_text(
    case: Case,
    manifest: Manifest,
    failure: Failure,
    script: str,
    backends: Mapping[str, str],
    misdeclared: Sequence[MisdeclaredOperator] = (),
    kernel: str = "",
) -> str:
    """Gives the text of report.md. `backends` has the verdict of each backend that was tried.

    `kernel` is the text of kernel.py, if there is one.
    """
    if misdeclared:
        return _misdeclared_text(manifest, failure, script, misdeclared)
    ops = ", ".join(map(code_span, dict.fromkeys(node.op for f in case.functions for node in f.nodes)))
    words = {"reproduced": "fails", "passed": "passes", "different": "fails in another way"}
    rows = [
        f"| {code_span(name)} | {words.get(value, 'could not be judged')} |"
        for name, value in backends.items()
    ]
    sections = [
        f"# {KINDS[manifest.kind].title} under torch.compile: {ops}",
        "### Describe the bug",
        _about_script(manifest),
        fenced(script, "python"),
        *_about_settings(case, manifest),
        *([_ABOUT_BLOBS] if manifest.blobs else []),
        *([_ABOUT_KERNEL, fenced(kernel, "python")] if kernel else []),
        "### Error logs",
        fenced(failure.detail or failure.summary),
        "### Ablation",
        "The reduced graph was replayed with each of these backends.",
        "\n".join(["| Backend | Result |", "|---|---|", *rows]),
        *_about_versions(manifest),
    ]
    return "\n\n".join(sections) + "\n"


def source_report_text(case: SourceCase, manifest: Manifest, failure: Failure, script: str) -> str:
    """Gives the text of report.md for a repro of the stage `source`."""
    tracer = "torch.export" if case.state.backend == EXPORT else "Dynamo"
    sections = [
        f"# {KINDS[manifest.kind].title} in {tracer}'s tracing: {code_span(failure.summary)}",
        "### Describe the bug",
        _about_script(manifest),
        fenced(script, "python"),
        *_about_settings(case, manifest),
        *([_ABOUT_BLOBS] if manifest.blobs else []),
        "### Error logs",
        fenced(failure.detail or failure.summary),
        "### Ablation",
        "No graph is compiled, so neither AOTAutograd nor Inductor takes part. Plain Python runs the same calls right.",
        *_about_versions(manifest),
    ]
    return "\n\n".join(sections) + "\n"


def _about_versions(manifest: Manifest) -> list[str]:
    versions = {**vars(manifest.toolchain), **vars(manifest.hardware)}
    return [
        _VERSIONS,
        fenced("\n".join(f"{name}: {value}" for name, value in versions.items() if value)),
        "<!-- For the operating system and the compiler, add the output of: python -m torch.utils.collect_env -->",
    ]


def _about_script(manifest: Manifest) -> str:
    if not (manifest.minified and manifest.minified.standalone):
        return (
            "**Warning: the script below did not show the failure when it was tried.** It is here only to be read. "
            "The failure was seen with `repro.py`: run `python repro.py` in the directory of the minified repro, "
            "with torch-repro installed, and attach that directory to a report."
        )
    return KINDS[manifest.kind].script_description


def _about_settings(case: Case | SourceCase, manifest: Manifest) -> list[str]:
    """Lists the settings that the failure was seen with. Only a finished search has shown that it needs each."""
    if KINDS[manifest.kind].is_cost:
        claim = "It was measured with:"
    elif manifest.minified and manifest.minified.complete:
        claim = "It passes, or fails differently, without any one of these:"
    else:
        claim = "The search did not finish, so the failure may not need all of these, which it was seen with:"
    needs = [f"- {code_span(need)}" for need in needs_of(case.state)]
    return ["\n".join([claim, *needs])] if needs else []


def _misdeclared_text(
    manifest: Manifest, failure: Failure, script: str, misdeclared: Sequence[MisdeclaredOperator]
) -> str:
    sections = [
        "# Not a bug report for PyTorch: a custom operator is declared wrongly",
        "The graph calls a custom operator that fails `torch.library.opcheck`. The compiler relies on an "
        "operator's schema and fake kernel, so this failure is not known to be PyTorch's.",
        "\n".join(f"- {operator.problem}" for operator in misdeclared),
        "Fix the operator first, until `torch.library.opcheck` passes. If the program still fails then, "
        "capture and minify it again to get a report that can be filed.",
        "### The failure",
        fenced(failure.detail or failure.summary),
        _about_script(manifest),
        fenced(script, "python"),
    ]
    return "\n\n".join(sections) + "\n"


def with_findings(report: str, culprit: Culprit, workarounds: Sequence[str], *, is_cost: bool = False) -> str:
    """Adds what `analyze` found to the Ablation section of a report."""
    if culprit.layer == "custom_op":
        # A part of the compiler that trusts a wrong declaration is no culprit.
        return f"{report}\nSwitching off parts of the compiler may hide the failure, but the operator stays wrong.\n"
    head, versions, rest = report.rpartition(f"{_VERSIONS}\n")
    has_graph = culprit.layer != TRACING_LAYER
    lines = [f"Switching off parts of the compiler points at: {code_span(culprit.name)}"] * has_graph
    if workarounds:
        lines += [
            "",
            f"Each of these was seen to help the original {'graph' if has_graph else 'program'}:"
            if is_cost
            else f"Each of these makes the original {'graph' if has_graph else 'program'} pass:",
            *(f"- {code_span(title)}" for title in workarounds),
        ]
    findings = "\n".join(lines)
    return f"{head}{findings}\n\n{versions}{rest}" if versions else f"{report}\n{findings}\n"


def with_releases(report: str, sentence: str) -> str:
    """Starts the Versions section of a report with what `bisect` found, in the place of what it found before."""
    head, versions, rest = report.rpartition(f"{_VERSIONS}\n")
    if not versions:
        head, rest = f"{report}\n", ""
    rest = re.sub(rf"\A\n*{re.escape(_BISECTED)}.*\n", "", rest)
    return f"{head}{_VERSIONS}\n\n{_BISECTED} {sentence}\n{rest}"


def fenced(text: str, language: str = "") -> str:
    """Puts text in a Markdown code block, with a fence that nothing in the text can close."""
    fence = "`" * max(_longest_backtick_run(text) + 1, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def code_span(text: str) -> str:
    text = " ".join(text.split()).replace("|", "\\|")
    ticks = "`" * (_longest_backtick_run(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
