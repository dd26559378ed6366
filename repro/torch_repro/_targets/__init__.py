"""Reads and writes the BUILD and BUCK files of repros. Nothing here imports torch."""

from torch_repro._targets.writer import next_commands, write_targets

__all__ = ["next_commands", "write_targets"]
