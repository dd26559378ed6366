"""The `get_args` command of torch's scripts: loads the graph and its arguments, and compiles nothing."""

import argparse
import sys

from torch_repro._cli.commands import run
from torch_repro._cli.terminal import Outcome
from torch_repro._cli.variant_flags import open_variant
from torch_repro._errors import Exit

HELP = None

add_arguments = run.add_arguments


def execute(args: argparse.Namespace) -> Outcome:
    from torch_repro._torch.loaded_repro import LoadedRepro

    loaded = LoadedRepro(open_variant(args.repro, args), args.device)
    values = loaded.inputs()
    if sys.flags.inspect:
        vars(sys.modules["__main__"]).update(mod=loaded.graph(), args=values)
    described = [
        f"{value.dtype}{list(value.shape)} on {value.device}" if hasattr(value, "shape") else repr(value)
        for value in values
    ]
    lines = [f"args[{position}]: {text}" for position, text in enumerate(described)]
    lines.append("`python -i repro.py get_args` leaves them in `args`, and the graph in `mod`.")
    return Outcome(Exit.OK, "\n".join(lines), {"args": described})
