import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.commands import HAS_GPU, capture, environment, python, torch_repro

HERE = Path(__file__).parent


@dataclass
class TritonMachine:
    """Runs commands where Inductor generates Triton: on the GPU if there is one, and else in the interpreter."""

    device: str
    variables: dict

    def capture(self, out, program, *arguments, flags=()):
        return capture(
            out, HERE / "programs" / program, self.device, *arguments, flags=flags, **self.variables
        )

    def line_with(self, program, text):
        lines = (HERE / "programs" / program).read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(text))
        return f"{program}:{number}"

    def run(self, command, *arguments):
        return torch_repro(command, *arguments, **self.variables)

    def python(self, *arguments, **variables):
        return python(*arguments, **self.variables, **variables)


@pytest.fixture(scope="session")
def machine():
    if HAS_GPU:
        return TritonMachine("cuda", {})
    if not (site := os.environ.get("TRITON_SITE")):
        pytest.skip(f"needs a GPU, or the Triton that tools/test installs for {sys.executable}")
    path = os.pathsep.join([str(HERE / "emulation"), site, environment()["PYTHONPATH"]])
    return TritonMachine("cpu", {"PYTHONPATH": path})
