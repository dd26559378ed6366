"""Tests whether a repro still does what its manifest expects."""

from collections.abc import Callable
from dataclasses import dataclass

from torch_repro._commands.forms import ORIGINAL_NOT_RUN, runnable_forms
from torch_repro._commands.run import run
from torch_repro._errors import Exit, ReproError
from torch_repro._failures.verdict import Verdict
from torch_repro._store.repro import MANIFEST, Repro


@dataclass(frozen=True)
class Judgement:
    """The result of a gate. `verdicts` has the verdict of each version that was run: "minified", "original" or both."""

    status: Exit
    message: str
    verdicts: dict[str, str]

    @property
    def green(self) -> bool:
        return self.status == Exit.OK


def gate(repro: Repro, say: Callable[[str], None]) -> Judgement:
    verdicts: dict[str, Verdict] = {}
    try:
        forms = runnable_forms(repro, say)
        for version, candidate in forms.items():
            say(f"Running the {version} form.")
            verdicts[version] = run(candidate)
            # The minified repro can show that the bug is there. The original is the better proof that it is gone.
            if verdicts[version].value == "reproduced":
                break
        status, lines = _decide(repro, verdicts)
        if "original" not in forms:
            lines.append(ORIGINAL_NOT_RUN)
    except ReproError as error:
        status, lines = error.status, [f"Could not judge {repro.path}.", str(error)]
    lines += [f"The {version} form: {_describe(verdict)}" for version, verdict in verdicts.items()]
    lines += dict.fromkeys(note for verdict in verdicts.values() for note in verdict.notes)
    for key in ("owner", "upstream_issue", "workaround"):
        if value := getattr(repro.manifest, key):
            lines.append(f"{key.replace('_', ' ').capitalize()}: {value}")
    return Judgement(
        status, "\n".join(lines), {version: verdict.value for version, verdict in verdicts.items()}
    )


def _decide(repro: Repro, verdicts: dict[str, Verdict]) -> tuple[Exit, list[str]]:
    manifest, manifest_path = repro.manifest, repro.path / MANIFEST
    bug = manifest.summary or manifest.kind
    values = [verdict.value for verdict in verdicts.values()]
    if "reproduced" in values:
        if manifest.expect == "fail":
            return Exit.OK, [f"The known bug is still there: {bug}"]
        advice = f"Undo what brought it back, or set `expect: fail` in {manifest_path} to accept it."
        return Exit.FAILED, [f"A fixed bug has come back: {bug}", advice]
    if {"invalid", "unjudged"}.intersection(values):
        return Exit.UNJUDGED, [f"Could not judge {repro.path}, so the test does not pass."]
    if "different" in (values if manifest.expect == "pass" else values[-1:]):
        advice = f"If that is to be expected, record it with `status {repro.path} --toolchain NAME --update`."
        if "original" not in verdicts:
            advice += " That needs the original's blobs."
        return Exit.DIFFERENT, [f"The repro now fails in another way. The recorded failure is: {bug}", advice]
    if manifest.expect == "pass":
        return Exit.OK, [f"The bug is still fixed: {bug}"]
    advice = f"Set `expect: pass` in {manifest_path} to guard against its return, and remove any workaround."
    return Exit.DOES_NOT_FAIL, [f"The bug is fixed: {bug}", advice]


def _describe(verdict: Verdict) -> str:
    worth_showing = verdict.detail and verdict.value != "reproduced"
    return f"{verdict.value}: {verdict.detail}" if worth_showing else f"{verdict.value}."
