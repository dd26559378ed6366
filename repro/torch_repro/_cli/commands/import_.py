import argparse
from pathlib import Path

from torch_repro._cli.arguments import seconds
from torch_repro._cli.commands.run import device
from torch_repro._cli.next_steps import next_steps
from torch_repro._cli.terminal import Outcome, say
from torch_repro._cli.variant_flags import add_variant_flags, changes_of
from torch_repro._errors import Exit
from torch_repro._words import count

HELP = "turn a script that torch's own tools wrote into a repro; this runs the script"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "script",
        type=Path,
        metavar="SCRIPT",
        help="the script, a torch_compile_debug directory, or an exported .pt2",
    )
    add(
        "--out",
        type=Path,
        default=Path("repros"),
        metavar="DIR",
        help="directory for the repros (default: repros)",
    )
    add("--device", type=device, metavar="DEV", help="move the repro to this device, such as cpu")
    add(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help="treat a compilation or call that takes longer as a hang",
    )
    add(
        "--build-system",
        choices=("bazel", "buck2"),
        help="which build files to write (default: buck2 under a .buckconfig, else bazel)",
    )
    add_variant_flags(parser)


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._commands.import_ import ImportOptions, import_

    options = ImportOptions(
        out=args.out,
        device=args.device,
        accuracy=args.accuracy is not False,
        timeout=args.timeout,
        build_system=args.build_system,
        changes=changes_of(args),
    )
    imported = import_(args.script, options, say)
    data = {
        "repros": [str(path) for path in imported.repros],
        "skipped": [{"script": name, "reason": str(error)} for name, error in imported.skipped.items()],
        "notes": imported.notes,
        "random_data": imported.random_data,
    }
    others = f", and {count(len(imported.skipped), 'script')} that gave none" if imported.skipped else ""
    lines = [f"{count(len(imported.repros), 'repro')}{others}."]
    lines += [line for path in imported.repros for line in next_steps(path)]
    status = Exit.OK if imported.repros else max(error.status for error in imported.skipped.values())
    return Outcome(status, "\n".join(lines), data)
