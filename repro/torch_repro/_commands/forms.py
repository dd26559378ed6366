"""Chooses which forms of a repro can be run. CI has only committed files, so it often has the minified form alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch_repro._commands.run import run
from torch_repro._errors import ReproError
from torch_repro._failures.verdict import Verdict
from torch_repro._store.repro import MINIFIED, STORAGES, Repro

Form = Literal["minified", "original"]

ORIGINAL_NOT_RUN = "The original was not run, as this checkout lacks its blobs."


def runnable_forms(repro: Repro, say: Callable[[str], None]) -> dict[Form, Repro]:
    """Returns the forms whose blobs are here, the minified one first. It raises if there is none."""
    forms: dict[Form, Repro] = {}
    if minified := minified_with_blobs(repro, say):
        forms["minified"] = minified
    if not (missing := _missing_blobs(repro)):
        forms["original"] = repro
    if not forms:
        raise ReproError(
            f"The blob {repro.blobs.path(missing[0])} is missing, as a captured repro's {STORAGES}/ is not committed, "
            f"and there is no fresh {MINIFIED}/ to run in its place. Where the repro was captured, either `minify` it "
            f"and commit {MINIFIED}/, or `push` its blobs."
        )
    return forms


def minified_with_blobs(repro: Repro, say: Callable[[str], None]) -> Repro | None:
    minified = repro.fresh_minified()
    if minified and _missing_blobs(minified):
        say(f"This checkout lacks the blobs of {minified.path}, so it is skipped.")
        return None
    return minified


def _missing_blobs(repro: Repro) -> list[str]:
    return [digest for digest in repro.manifest.blobs if not repro.blobs.path(digest).exists()]


@dataclass(frozen=True)
class FormVerdicts:
    """The verdict of each form that was run. At least one was."""

    minified: Verdict | None = None
    original: Verdict | None = None

    @property
    def deciding(self) -> Verdict:
        verdict = self.original or self.minified
        assert verdict
        return verdict


def run_each_form(repro: Repro, say: Callable[[str], None]) -> FormVerdicts:
    return FormVerdicts(**{name: run(form) for name, form in runnable_forms(repro, say).items()})
