"""The pytest plugin behind `pytest --torch-repro=DIR`, which captures the failures of a whole test run."""

import contextlib
import sys
from collections.abc import Generator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--torch-repro", metavar="DIR", help="save each torch.compile failure as a repro below DIR"
    )


def pytest_configure(config: pytest.Config) -> None:
    if not (out := config.getoption("--torch-repro")):
        return
    config.pluginmanager.register(_FailingTests())
    # pytest-xdist's workers are already captured through their parent process.
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Capture(config.invocation_params.dir / out))


class _FailingTests:
    """Fails the test, or the fixture, that made a failing call."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # A process that has not imported torch's compiler has no hooks, and no calls.
        hooks = sys.modules.get("torch_repro._torch.hooks.session")
        if text := "\n".join(map(_describe_repro, hooks.settle() if hooks else [])):
            if report.passed:
                report.outcome, report.longrepr = "failed", text
            else:
                report.sections.append(("torch-repro", text))
        return report


def _describe_repro(path: Path) -> str:
    from torch_repro._cli.terminal import shown
    from torch_repro._store.repro import Repro

    return f"torch.compile failed: {Repro.open(path).manifest.summary}\nRepro: {shown(path)}"


class _Capture:
    def __init__(self, out: Path) -> None:
        import torch_repro

        self._stack = contextlib.ExitStack()
        self._summary = self._stack.enter_context(torch_repro.capture(out, defer=False))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._stack.close()
        if self._summary.repros and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from torch_repro._cli.capture_summary import describe

        terminalreporter.section("torch-repro")
        terminalreporter.write_line(describe(self._summary))

    def pytest_unconfigure(self) -> None:
        self._stack.close()
