"""Runs a case's scripts, to find one that shows its failure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from torch_repro._errors import CannotJudge, Exit
from torch_repro._failures.failure import Failure
from torch_repro._reduce.graph.oracle import TRIES_WHEN_BROKEN
from torch_repro._replay import judge
from torch_repro._report.standalone.checks import is_same_error
from torch_repro._workers.pool import Job, Pending, WorkerExit, Workers


@dataclass(frozen=True)
class ScriptTrials:
    """Each script is written to `path`. It compiles in a `fresh` process, and runs in eager in a `warm` one."""

    path: Path
    fresh: Workers
    warm: Workers

    def first_that_shows(self, failure: Failure, scripts: Callable[[str], Iterable[str]]) -> tuple[str, bool]:
        """The first script that fails, and passes with compiling off, and whether there is one.

        `scripts` takes the failure's traceback, if a script has met it.
        """
        texts = list(scripts(""))
        for place, text in enumerate(texts):
            shows, printed = self._trial(text, failure)
            if printed and (corrected := list(scripts(printed))[place]) != text:
                # It met the error, but looked for words that only the summary has.
                text, (shows, _) = corrected, self._trial(corrected, failure)
            if shows:
                return text, True
        return texts[0], False

    def _trial(self, text: str, failure: Failure) -> tuple[bool, str]:
        """Whether the script shows the failure, and the failure's traceback if the script took it for another."""
        self.path.write_text(text, encoding="utf-8")
        on, off = self._start(compiling=True), self._start(compiling=False)
        eager, compiled = self._ending(off, compiling=False), self._ending(on, compiling=True)
        # Eager may be as unsteady as the compiled code.
        if eager not in ((Exit.OK, Exit.FAILED) if failure.kind == "nondeterminism" else (Exit.OK,)):
            return False, ""
        missed = compiled if isinstance(compiled, str) and is_same_error(failure, compiled) else ""
        return compiled == Exit.FAILED, missed

    def _start(self, *, compiling: bool) -> Pending:
        function, arguments = "torch_repro._torch.worker.scripts:run_script", (str(self.path), compiling)
        job = Job(function, arguments, code=object(), spoiling=lambda _: True)
        return (self.fresh if compiling else self.warm).submit(job)

    def _ending(self, pending: Pending, *, compiling: bool) -> object:
        """A run that the machine spoiled says nothing of the script, so it is made again."""
        for attempt in range(TRIES_WHEN_BROKEN):
            try:
                ending = (self._start(compiling=compiling) if attempt else pending).result()
                if (
                    not isinstance(ending, WorkerExit)
                    or (seen := judge.observation_of(ending)).outcome != "broken"
                ):
                    return ending
                reason = seen.detail
            except CannotJudge as error:
                reason = str(error)
        raise CannotJudge(f"{self.path.name} could not be tried in {TRIES_WHEN_BROKEN} runs. {reason}")
