"""Limits the resources that a repro may ask of this machine. Each limit is well above real use."""

import os
import re
from dataclasses import dataclass

from torch_repro._errors import ReproError

# The scale is an environment variable, so that workers and nested builds inherit it.
SCALE_VARIABLE = "TORCH_REPRO_LIMIT_SCALE"


class PastLimit(ReproError):
    """A repro asks for more than a limit allows."""


@dataclass(frozen=True)
class Limit:
    unit: str
    bound: int

    def check(self, amount: int, where: object) -> None:
        scale = os.environ.get(SCALE_VARIABLE) or "1"
        if not scale.isdecimal():
            raise ReproError(f"{SCALE_VARIABLE} must be a whole number, not {scale!r}.")
        bound = self.bound * int(scale)
        if amount > bound:
            raise PastLimit(f"{where} is past the limit of {bound:,} {self.unit}; --limit-scale raises it.")


MANIFEST_BYTES = Limit("bytes in a manifest", 4 << 20)
MANIFEST_DEPTH = Limit("levels of nesting", 32)
SOURCE_BYTES = Limit("bytes of source", 16 << 20)
SOURCE_LINES = Limit("lines of source", 200_000)
SOURCE_TOKENS = Limit("words and signs of source", 2_000_000)
GRAPH_NODES = Limit("operations", 100_000)
TENSOR_BYTES = Limit("bytes of tensors", 1 << 40)

# This matches names, numbers and operators. Punctuation that only separates or closes costs no memory.
_TOKEN = re.compile(r"\w+|[^\w\s,.)\]}]")


def check_source(source: str, where: object) -> None:
    """Raises if source is too large to parse. Call it first: a syntax tree takes hundreds of bytes for each token."""
    SOURCE_LINES.check(source.count("\n"), where)
    if len(source) > SOURCE_TOKENS.bound:
        SOURCE_TOKENS.check(_TOKEN.subn("", source)[1], where)
