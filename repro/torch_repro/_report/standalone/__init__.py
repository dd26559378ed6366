"""Writes a case as a script that needs only torch, the way a person would for a bug report."""

from torch_repro._report.standalone.script import scripts_for
from torch_repro._report.standalone.trials import ScriptTrials

__all__ = ["ScriptTrials", "scripts_for"]
