"""The hidden command that the compile_test rule runs."""

import argparse
import os
import sys
from pathlib import Path

from torch_repro._cli.capture_summary import skip_lines, summary_data
from torch_repro._cli.commands.capture import command_of
from torch_repro._cli.commands.explain import add_limits
from torch_repro._cli.explanation_text import break_and_recompile_lines
from torch_repro._cli.github import annotate
from torch_repro._cli.junit import FILE_VARIABLE, write_junit
from torch_repro._cli.terminal import Outcome, say
from torch_repro._commands.compile_test import Findings, compile_test
from torch_repro._errors import ReproError
from torch_repro._progress import Progress
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest_yaml import read_manifest
from torch_repro._store.repro import Repro, find_repros
from torch_repro._targets.writer import RUNNER_VARIABLE, hint
from torch_repro._words import count

HELP = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--known", type=Path, action="append", default=[], metavar="MANIFEST")
    add_limits(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER)


def execute(args: argparse.Namespace) -> Outcome:
    program, *arguments = command_of(args)
    command = [sys.executable if program == "python" else program, *arguments]
    label = os.environ.get("TEST_TARGET", "TEST")
    out = Path(os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR", ""), "repros")
    if out.exists() and any(find_repros(out)):
        raise ReproError(
            f"{out} holds repros already, and this test would delete those of known failures: move them first."
        )
    # A program that is itself a test would write its own passing report to our file.
    environment = {name: value for name, value in os.environ.items() if name != FILE_VARIABLE}
    findings = compile_test(
        command,
        args.known,
        out,
        Progress(say),
        environment=environment,
        max_graph_breaks=args.max_graph_breaks,
        max_recompiles=args.max_recompiles,
    )
    text = "\n".join(_describe(findings, label))
    write_junit(None, label, findings.status, text)
    for repro in findings.new:
        annotate(repro, f"{label} has a new torch.compile failure", repro.manifest.summary)
    for path in findings.regressed:
        # Of a known repro, the test has the manifest alone.
        repro = Repro(path.parent, read_manifest(path), "", Blobs((path.parent,)))
        annotate(repro, f"A fixed bug has come back in {label}", repro.manifest.summary)
    data = summary_data(findings.captured.summary) | {"passed_limits": list(findings.exceeded_limits)}
    return Outcome(findings.status, text, data)


def _describe(findings: Findings, label: str) -> list[str]:
    summary, status = findings.captured.summary, findings.captured.program_status
    lines = [f"New failure, {repro.path.name}: {repro.manifest.summary}" for repro in findings.new]
    if findings.new:
        lines += [
            "The test's outputs hold the repro. To add it to the source tree as a known failure:",
            f"  {hint('bazel', '@rules_repro//repro', os.environ.get(RUNNER_VARIABLE), 'adopt', label)}",
        ]
    lines += [f"A fixed bug has come back: {path.parent}" for path in findings.regressed]
    if findings.explanation and findings.exceeded_limits:
        lines += [*findings.exceeded_limits, *break_and_recompile_lines(findings.explanation)]
    lines += skip_lines(summary)
    if not summary.graphs:
        lines.append("No graph was compiled, so nothing was checked.")
    lines += [f"Known failure, allowed: {path.parent}" for path in findings.allowed]
    # A program that ended early, or a graph that was skipped, may be why a failure was not seen.
    if not (status or summary.skipped) and summary.graphs:
        lines += [
            f"Known failure, no longer seen: {path.parent}. If its own gate says that it is fixed, set `expect: pass` "
            "there. If this program no longer reaches it, take it out of `known`."
            for path in findings.not_seen
        ]
    if status:
        rest = ", so what follows the failure was not checked" if findings.ended_by_known_failure else ""
        lines.append(f"The program exited with {status}{rest}.")
    return [*lines, f"{count(summary.graphs, 'graph')} seen, {count(summary.checked, 'call')} checked."]
