import argparse
import re
from collections import Counter
from pathlib import Path
from typing import Any

from torch_repro._cli.terminal import Outcome, Table, printable, say, shown
from torch_repro._commands.forms import ORIGINAL_NOT_RUN, FormVerdicts
from torch_repro._commands.status import Entry, change_of, list_repros, move_to_toolchain
from torch_repro._commands.toolchains import INSTALLED, verdicts_on_toolchain
from torch_repro._errors import Exit, ReproError, as_repro_error
from torch_repro._store.repro import Repro
from torch_repro._words import count

HELP = "list the repros below a directory, or run them all against a toolchain"

_COLUMNS = (
    "path",
    "kind",
    "ops",
    "bytes",
    "minified",
    "torch",
    "expect",
    "owner",
    "change",
    "detail",
    "error",
)

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, nargs="?", default=Path(), metavar="DIR")
    parser.add_argument(
        "--toolchain",
        metavar="NAME",
        help=f"run the repros on a Bazel toolchain, given by name or torch version; "
        f"`{INSTALLED}` means this Python's torch",
    )
    parser.add_argument(
        "--update", action="store_true", help="record that toolchain in each repro, and what to expect on it"
    )
    parser.add_argument("--markdown", action="store_true", help="print the table as Markdown")
    parser.add_argument(
        "--bazel-flag", action="append", default=[], metavar="=FLAG", help="pass this flag to Bazel"
    )


def execute(args: argparse.Namespace) -> Outcome:
    if args.update and not args.toolchain:
        raise ReproError("--update needs --toolchain, to say where the repros move.")
    entries, broken = list_repros(args.directory)
    rows = [_row(entry) for entry in entries]
    if args.toolchain:
        repros = [entry.repro for entry in entries]
        verdicts = verdicts_on_toolchain(repros, args.toolchain, args.bazel_flag, say)
        for row, repro, of_forms in zip(rows, repros, verdicts, strict=True):
            verdict = of_forms.deciding
            detail = "" if verdict.value == "reproduced" else verdict.detail
            if not of_forms.original:
                detail = f"{ORIGINAL_NOT_RUN} {detail}".strip()
            row |= {"verdict": verdict.value, "change": change_of(repro, verdict), "detail": detail}
            row |= _update(repro, of_forms) if args.update else {"updated": False}
    rows += [{"path": shown(path), "error": error} for path, error in broken.items()]
    if not rows:
        return Outcome(Exit.OK, f"There is no repro below {args.directory}.", {"repros": []})
    if any(row.get("change") == "unjudged" for row in rows):
        status = Exit.UNJUDGED
    else:
        status = Exit.BAD_INPUT if any("error" in row for row in rows) else Exit.OK
    cells, totals = _cells(rows), _totals(rows, args)
    if args.markdown:
        return Outcome(status, f"{_markdown(cells)}\n\n{totals}", {"repros": rows})
    layout = (Table("", cells[0], cells[1:]), totals)
    return Outcome(status, f"{_aligned(cells)}\n\n{totals}", {"repros": rows}, layout)


def _update(repro: Repro, verdicts: FormVerdicts) -> Row:
    try:
        return {"updated": move_to_toolchain(repro, verdicts)}
    except (ReproError, OSError) as error:
        return {"updated": False, "error": str(as_repro_error(error, repro.path))}


def _row(entry: Entry) -> Row:
    manifest = entry.repro.manifest
    return {
        "path": shown(entry.repro.path),
        "kind": manifest.kind,
        "ops": entry.ops,
        "bytes": entry.bytes,
        "minified": entry.minified,
        "torch": manifest.toolchain.torch,
        "expect": manifest.expect,
        "owner": manifest.owner,
    }


def _cells(rows: list[Row]) -> list[list[str]]:
    def text(value: object) -> str:
        return f"{value:,}" if isinstance(value, int) else printable(str(value))

    columns = [column for column in _COLUMNS if any(row.get(column, "") != "" for row in rows)]
    return [columns, *([text(row.get(column, "")) for column in columns] for row in rows)]


def _aligned(cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _markdown(cells: list[list[str]]) -> str:
    escaped = [[re.sub(r"([\\`*_\[\]<>|&~$@#!])", r"\\\1", cell) for cell in line] for line in cells]
    escaped.insert(1, ["---"] * len(cells[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def _totals(rows: list[Row], args: argparse.Namespace) -> str:
    changes = Counter(row["change"] for row in rows if "change" in row)
    text = count(len(rows), "repro")
    if changes:
        text += f" on {args.toolchain}: " + ", ".join(
            f"{n} {change}" for change, n in sorted(changes.items())
        )
    if args.update:
        text += f". Moved {sum(row.get('updated', False) for row in rows)} to it"
    return text + "."
