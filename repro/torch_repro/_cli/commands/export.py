import argparse
from pathlib import Path

from torch_repro._cli.progress import showing_progress
from torch_repro._cli.terminal import Outcome, shown
from torch_repro._errors import Exit
from torch_repro._store.repro import Repro
from torch_repro._words import count

HELP = "write a minified repro to share, with none of your data or paths, and list what it still reveals"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repro", type=Path, metavar="REPRO")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="directory for the new repro")


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.export import export
    from torch_repro._report.disclosure import disclosure_lines

    with showing_progress() as progress:
        exported = export(Repro.open(args.repro), args.out, progress)
    result = exported.result
    ops, imports = result.record.ops_after, result.repro.manifest.imports
    size = count(result.record.lines_after, "line") if result.record.lines_after else count(ops, "operation")
    lines = [f"{shown(result.repro.path)} has {size}, and only synthetic tensors."]
    lines += disclosure_lines(exported.kept)
    if imports:
        lines.append(f"It names and imports {', '.join(imports)}, so whoever runs it needs that code too.")
    data = {"out": str(result.repro.path), "ops": ops, "imports": list(imports), "kept": exported.kept}
    return Outcome(Exit.OK, "\n".join(lines), data)
