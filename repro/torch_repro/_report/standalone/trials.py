"""Runs a case's scripts, to find one that shows its failure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import Exit
from torch_repro._failures.failure import Failure
from torch_repro._failures.retries import retry_after_machine_faults
from torch_repro._replay import judge
from torch_repro._report.standalone.checks import is_same_error
from torch_repro._report.tasks import RunScript
from torch_repro._workers.pool import Pending, Workers
from torch_repro._workers.task import WorkerExit


@dataclass(frozen=True)
class ScriptTrials:
    """Tries scripts at `path`. Each runs compiled in a `fresh` process, and in eager in a `warm` one.

    Without `has_eager_form`, a script fails even with compiling switched off.
    """

    path: Path
    fresh: Workers
    warm: Workers
    has_eager_form: bool = True

    def first_that_shows(self, failure: Failure, scripts: Callable[[str], Iterable[str]]) -> tuple[str, bool]:
        """Gives the first script that fails compiled and passes in eager, and True, or else the first of all and False.

        `scripts` writes the candidates. It takes the failure's traceback, if a script has raised it.
        """
        texts = list(scripts(""))
        for index, text in enumerate(texts):
            shows, printed = self._trial(text, failure)
            if printed and (corrected := list(scripts(printed))[index]) != text:
                # It raised the error, but looked for words that only the summary has.
                text = corrected
                shows, _ = self._trial(text, failure)
            if shows:
                return text, True
        return texts[0], False

    def fails(self, text: str) -> bool:
        """Tells whether a script exits with 10. It is for one that has no eager form to compare with."""
        self.path.write_text(text, encoding="utf-8")
        return self._outcome(self._start(compiling=True), compiling=True) == Exit.FAILED

    def _trial(self, text: str, failure: Failure) -> tuple[bool, str]:
        """Tells whether a script shows the failure. Also gives its traceback, if the script did not recognize it."""
        self.path.write_text(text, encoding="utf-8")
        on, off = self._start(compiling=True), self._start(compiling=False)
        eager, compiled = self._outcome(off, compiling=False), self._outcome(on, compiling=True)
        may_fail = failure.traits.may_show_in_eager or not self.has_eager_form
        if eager != Exit.OK and not (may_fail and eager in (Exit.FAILED, compiled)):
            return False, ""
        missed = compiled if isinstance(compiled, str) and is_same_error(failure, compiled) else ""
        return compiled == Exit.FAILED, missed

    def _start(self, *, compiling: bool) -> Pending[int | str]:
        return (self.fresh if compiling else self.warm).submit(RunScript(self.path, compiling))

    def _outcome(self, first: Pending[int | str], *, compiling: bool) -> int | str | None:
        """Waits for the script's exit status or traceback. Gives None if the script killed its worker."""

        def wait(attempt: int) -> int | str | None:
            outcome = (self._start(compiling=compiling) if attempt else first).result()
            if not isinstance(outcome, WorkerExit):
                return outcome
            judge.explain_exit(outcome).unless_broken()
            return None

        return retry_after_machine_faults(wait, f"run {self.path.name}")
