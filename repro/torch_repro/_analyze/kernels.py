"""Finds an operation's code in what Inductor generated."""

import re
import textwrap
from collections.abc import Sequence

from torch_repro._analyze.runner import Trial
from torch_repro._failures import messages

# The wrapper names the nodes in a comment before each call of a library's kernel.
_CALL = re.compile(
    r"^ *# [\w ]*Source Nodes: \[(.*?)\].*\n(?: *#.*\n)* *((?:\w+ = )?([\w.]+)\(.*)", re.MULTILINE
)
_BOILERPLATE = re.compile(
    r"^(# AOT ID|from \S+ import |import |\w+ = (torch\.[\w.]+|AsyncCompile\(\))$"
    r"|async_compile\.wait|runner = |call = |recursively_apply_fns = | *(del |assert_size_stride\(|args\.clear))"
)
_RUNNER = re.compile(r"^class Runner:.*?^(    def call\(.*?\n)(?=\S|\Z)", re.MULTILINE | re.DOTALL)
_BENCHMARK = re.compile(r"^def (get_args|benchmark_compiled_module)\(.*", re.MULTILINE | re.DOTALL)


def kernel_for(trial: Trial, nodes: Sequence[str], *, last: bool) -> tuple[str, str]:
    """Gives the name and code of the kernel that computes the first of `nodes` that has a kernel.

    A backward graph's kernels stem from the same nodes as the forward graph's, and come later. `last` picks those.
    """
    calls = [
        (call[3], call[2], call[1].split(", ")) for text in trial.modules for call in _CALL.finditer(text)
    ]
    step = -1 if last else 1
    for node in nodes:
        for name, code, members in (*trial.kernels[::step], *calls[::step]):
            if node in members:
                return name, _tidy(textwrap.dedent(code).replace("KERNEL_NAME", name))
    return "", ""


def generated_code(trial: Trial) -> str:
    """Gives the modules that Inductor generated, without the imports, bookkeeping and benchmark that each has."""
    modules = (_BENCHMARK.sub("", text) for text in dict.fromkeys(trial.modules))
    bodies = (_RUNNER.sub(lambda found: textwrap.dedent(found[1]), text).splitlines() for text in modules)
    return "\n\n".join(_tidy("\n".join(n for n in lines if not _BOILERPLATE.match(n))) for lines in bodies)


def _tidy(code: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", messages.without_paths(code)).strip()
