"""Finds torch's scripts and their data, and parses one as it comes out of a bug report. Nothing here runs it."""

import ast
import itertools
import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from torch_repro._case.parser import parse_python
from torch_repro._errors import ReproError
from torch_repro._store import limits
from torch_repro._store.files import read_text
from torch_repro._store.repro import MANIFEST, SOURCE

EXPORTED_SUFFIX = ".pt2"
# The advice for a script that is damaged or incomplete.
FIX_OR_CAPTURE = "correct the script, or use `torch-repro capture` on the program"

_SCRIPT_NAMES = ("minifier_launcher.py", SOURCE, "fx_graph_runnable*")
_IS_SCRIPT = re.compile(r"^[ \t]*(class Repro\b|exported_program = )", re.MULTILINE)
_RUN_REPRO_CALL = re.compile(r"\brun_repro\(")
_FENCED = re.compile(r"^[ \t]*(```+|~~~+)[^\n]*\n(.*?)(?:^[ \t]*\1|\Z)", re.MULTILINE | re.DOTALL)
# torch prints a setting with repr(), which for an object is not valid Python.
_UNPRINTABLE = re.compile(r"^(torch\.[\w.]*config\.[\w.]+) = [^'\"\n]*<[^\n]*>[^\n]*$", re.MULTILINE)
_SUBGRAPH = re.compile(r"^\s+self\.(\w+) = (<lambda>|GraphModule)\(", re.MULTILINE)


@dataclass(frozen=True)
class Script:
    """One of torch's repro scripts, or an exported program.

    text: the script, padded so that its line numbers are those of the file. It is empty for an exported program.
    first_line: where the script starts. It is set only when the file holds several scripts.
    """

    path: Path
    text: str = ""
    notes: tuple[str, ...] = ()
    first_line: int | None = None

    @property
    def name(self) -> str:
        return f"{self.path}:{self.first_line}" if self.first_line else str(self.path)

    def parse(self) -> ast.Module:
        return parse_python(self.text, self.path)

    def candidate_paths(self, recorded: str | None) -> list[Path]:
        """Returns where a path from the machine that wrote the script may be now.

        The candidates are the path itself, then each of its suffixes under the script's directory.
        """
        parts = [part for part in PureWindowsPath(recorded or "").parts[1:] if part != ".."]
        near = [self.path.parent.joinpath(*parts[start:]) for start in range(len(parts) + 1)]
        return [self.path.parent / recorded, *near] if recorded else near


def find_sources(path: Path) -> list[Path]:
    if not path.exists():
        raise ReproError(f"There is nothing to import at {path}: no such file.")
    if (path / MANIFEST).exists() or (path.name == SOURCE and path.with_name(MANIFEST).exists()):
        raise ReproError(f"{path} is a repro already, so there is nothing to import.")
    if not path.is_dir():
        return [path]
    # torch's minifier leaves a script for each step, named by its number of nodes.
    steps = (
        [step for step in folder.glob("*.py") if _node_count(step)] for folder in path.rglob("checkpoints")
    )
    found = sorted(min(group, key=_node_count) for group in steps if group)
    found += [
        file
        for name in _SCRIPT_NAMES
        for file in sorted(path.rglob(name))
        if not file.with_name(MANIFEST).exists()
    ]
    if not found:
        raise ReproError(
            f"{path} holds none of torch's scripts ({', '.join(_SCRIPT_NAMES)}): name the script itself."
        )
    return found


def _node_count(path: Path) -> int:
    return int(found[0]) if (found := re.search(r"\d+", path.name)) else 0


def find_scripts(path: Path) -> list[Script]:
    """Returns the scripts in one file, without checking their syntax. A pasted bug report may hold several."""
    if path.suffix == EXPORTED_SUFFIX:
        return [Script(path)]
    text = read_text(path, limits.SOURCE_BYTES).replace("\N{NO-BREAK SPACE}", " ")
    if not _IS_SCRIPT.search(text):
        raise ReproError(
            f"{path} is not one of torch's repro scripts, as it has no `class Repro`: "
            "for a program, use `torch-repro capture`."
        )
    blocks = [block.span(2) for block in _FENCED.finditer(text) if _IS_SCRIPT.search(block[2])]
    spans = [span for start, end in blocks or [(0, len(text))] for span in _split(text, start, end)]
    scripts = []
    for start, end in spans:
        lines_before = text.count("\n", 0, start)
        first_line = lines_before + 1 if len(spans) > 1 else None
        scripts.append(
            Script(path, textwrap.dedent("\n" * lines_before + text[start:end]), first_line=first_line)
        )
    return scripts


def _split(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Returns the spans of scripts that follow one another with no code fence between, split at their imports."""
    definitions = list(_IS_SCRIPT.finditer(text, start, end))
    cuts = [start]
    for earlier, later in itertools.pairwise(definitions):
        indent = later[0].removesuffix(later[1])
        calls = list(_RUN_REPRO_CALL.finditer(text, earlier.end(), later.start()))
        imports = re.compile(rf"^{indent}(import|from) \w", re.MULTILINE)
        found = imports.search(text, (calls[-1] if calls else earlier).end(), later.start())
        # A second class with no imports of its own only replaces the first, as it does in Python.
        if found:
            cuts.append(found.start())
    return list(itertools.pairwise([*cuts, end]))


def checked(script: Script) -> Script:
    """Returns the script without the settings that torch prints as invalid Python.

    Raises ReproError if the rest does not parse, or lacks the body of a subgraph.
    """
    if subgraph := _SUBGRAPH.search(script.text):
        raise ReproError(
            f"{script.name} lacks the body of its subgraph `{subgraph[1]}`, which torch does not write: "
            "use `torch-repro capture` on the program."
        )
    notes = [f"The script does not hold the value of {name}." for name in _UNPRINTABLE.findall(script.text)]
    script = replace(script, text=_UNPRINTABLE.sub("", script.text), notes=tuple(notes))
    try:
        script.parse()
    except ReproError as error:
        # The other errors are about the script's size, which this advice does not fit.
        if not isinstance(error.__context__, SyntaxError | ValueError):
            raise
        raise ReproError(f"{str(error).rstrip('.')}; {FIX_OR_CAPTURE}.") from None
    return script
