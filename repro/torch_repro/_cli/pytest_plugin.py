"""The pytest plugin behind `pytest --torch-repro=DIR`, which captures the failures of a whole test run."""

import contextlib
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--torch-repro", metavar="DIR", help="save each torch.compile failure as a repro below DIR"
    )


def pytest_configure(config: pytest.Config) -> None:
    # pytest-xdist's workers are already captured through their parent process.
    if (out := config.getoption("--torch-repro")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Capture(config.invocation_params.dir / out))


class _Capture:
    def __init__(self, out: Path) -> None:
        import torch_repro

        self._stack = contextlib.ExitStack()
        self._summary = self._stack.enter_context(torch_repro.capture(out))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._stack.close()
        if self._summary.repros and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from torch_repro._cli.commands.capture import describe

        terminalreporter.section("torch-repro")
        terminalreporter.write_line(describe(self._summary))

    def pytest_unconfigure(self) -> None:
        self._stack.close()
