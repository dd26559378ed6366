"""Gets our hooks into every Python process that a command starts, without an edit to the program."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch_repro._capture.events import ADDRESS_VARIABLE
from torch_repro._location import PACKAGE

_SITECUSTOMIZE = """\
import importlib.machinery, importlib.util, os, sys

if sys.version_info >= (3, 11):
    from torch_repro._torch.hooks.startup import install

    install({modules!r})

# This file hides any other of its name.
_others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_spec = importlib.machinery.PathFinder.find_spec("sitecustomize", _others)
if _spec and _spec.origin != __file__:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
"""


class StartupHook(NamedTuple):
    """A hook to start in the program.

    `module` names a module in `_torch/hooks` that has an `activate()`. `variables` are the environment variables that
    tell it what to do.
    """

    module: str
    variables: Mapping[str, str]


def variables_for(
    directory: Path, hooks: Sequence[StartupHook], environment: Mapping[str, str]
) -> dict[str, str]:
    """Writes a sitecustomize.py, and returns the variables that make Python activate these hooks, in this order."""
    site = directory / "site"
    site.mkdir()
    modules = [f"torch_repro._torch.hooks.{hook.module}" for hook in hooks]
    (site / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(modules=modules))
    # The program's Python may lack this package, and must not see the other packages of our environment.
    (site / "torch_repro").symlink_to(PACKAGE)
    variables = {name: value for hook in hooks for name, value in hook.variables.items()}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), environment.get("PYTHONPATH")]))
    return variables


def with_startup_hooks(
    directory: Path, hooks: Sequence[StartupHook], environment: Mapping[str, str]
) -> dict[str, str]:
    return {**environment, **variables_for(directory, hooks, environment)}


def capture_hook(address: Path) -> StartupHook:
    """Returns the hook that reports the program's compiled calls to the collector that listens at `address`."""
    return StartupHook("session", {ADDRESS_VARIABLE: str(address)})
