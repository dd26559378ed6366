"""Finds the first release of torch in which a repro's verdict changes."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch_repro._bazel.client import Client
from torch_repro._commands import releases
from torch_repro._commands.forms import runnable_forms
from torch_repro._commands.toolchains import verdict_on_release
from torch_repro._errors import ReproError
from torch_repro._failures.verdict import Value
from torch_repro._report.markdown import with_releases
from torch_repro._store import limits
from torch_repro._store.files import read_text, replace_text
from torch_repro._store.repro import REPORT, Repro
from torch_repro._words import count
from torch_repro._workers.launch import installed_torch

_OLDEST_SUPPORTED = (2, 11)
_BEHAVIOURS: dict[Value, str] = {
    "passed": "works",
    "reproduced": "fails",
    "different": "fails in another way",
}


@dataclass(frozen=True)
class Bisection:
    """`verdicts` has each release that was tried, oldest first.

    `unchanged_in` is the last release that was seen to have the oldest one's verdict, and `changed_in` the first that
    was seen to have another. `skipped` are the releases between those two, none of which could be judged.
    """

    verdicts: dict[str, Value]
    unchanged_in: str | None = None
    changed_in: str | None = None
    skipped: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        judged = [release for release, value in self.verdicts.items() if value in _BEHAVIOURS]
        if not self.unchanged_in:
            return "Fewer than two of these releases could be judged, so there is nothing to compare."
        before = _BEHAVIOURS[self.verdicts[self.unchanged_in]]
        if not self.changed_in:
            return f"It {before} in both torch {judged[0]} and {judged[-1]}."
        after = _BEHAVIOURS[self.verdicts[self.changed_in]]
        doubt = f" It could not be judged in between, on {', '.join(self.skipped)}." if self.skipped else ""
        return f"It {before} in torch {self.unchanged_in}, and {after} in {self.changed_in}.{doubt}"


def search(candidates: Sequence[str], judge: Callable[[str], Value]) -> Bisection:
    """Bisects releases that are listed oldest first. Each is judged at most once."""
    tried: dict[int, Value] = {}

    def first_judged(positions: Sequence[int]) -> int | None:
        for position in positions:
            if position not in tried:
                tried[position] = judge(candidates[position])
            if tried[position] in _BEHAVIOURS:
                return position
        return None

    def verdicts() -> dict[str, Value]:
        return {candidates[position]: tried[position] for position in sorted(tried)}

    low = first_judged(range(len(candidates)))
    high = None if low is None else first_judged(range(len(candidates) - 1, low, -1))
    if low is None or high is None:
        return Bisection(verdicts())
    if tried[low] == tried[high]:
        return Bisection(verdicts(), candidates[high])
    while (middle := first_judged(_from_the_middle(low, high))) is not None:
        low, high = (middle, high) if tried[middle] == tried[low] else (low, middle)
    return Bisection(verdicts(), candidates[low], candidates[high], tuple(candidates[low + 1 : high]))


def _from_the_middle(low: int, high: int) -> list[int]:
    return sorted(range(low + 1, high), key=lambda position: abs(2 * position - low - high))


def bisect(
    repro: Repro, oldest: str, newest: str, say: Callable[[str], None], client: Client | None = None
) -> Bisection:
    """Bisects with the minified form if there is a fresh one, and adds the result to its report.

    `client` is the Bazel that started this command, if one did.
    """
    name, form = next(iter(runnable_forms(repro, say).items()))
    candidates = _releases_between(*map(releases.public_version, (oldest, newest)))
    say(f"Running the {name} form on some of these {len(candidates)} releases: {_abridged(candidates)}.")
    if note := _about_installing(candidates):
        say(note)

    def judge(release: str) -> Value:
        verdict = verdict_on_release(repro, release, client, say)
        detail = "." if verdict.value in ("reproduced", "passed") else f": {verdict.detail}"
        say(f"torch {release}: {verdict.value}{detail}")
        return verdict.value

    result = search(candidates, judge)
    if result.changed_in and (report := form.path / REPORT).is_file():
        replace_text(report, with_releases(read_text(report, limits.SOURCE_BYTES), result.sentence))
    return result


def _releases_between(oldest: str, newest: str) -> list[str]:
    available = [
        release
        for release in releases.available_releases()
        if tuple(map(int, re.findall(r"\d+", release)[:2])) >= _OLDEST_SUPPORTED
    ]
    for flag, release in (("--from", oldest), ("--to", newest)):
        if release not in available:
            raise ReproError(
                f"{flag} {release} is not among the releases that pip's index has for this Python, and that "
                f"torch-repro can run: {_abridged(available) or 'there are none'}."
            )
    first, last = available.index(oldest), available.index(newest)
    if first >= last:
        raise ReproError(f"--from {oldest} must be an older release than --to {newest}.")
    return available[first : last + 1]


def _abridged(versions: Sequence[str]) -> str:
    return ", ".join(versions if len(versions) <= 16 else [*versions[:8], "...", *versions[-8:]])


def _about_installing(candidates: Sequence[str]) -> str:
    own = releases.public_version(installed_torch())
    absent = [release for release in candidates if release != own and not releases.is_installed(release)]
    most = min(len(absent), 2 + math.ceil(math.log2(len(candidates) - 1)))
    if not most:
        return ""
    more = ", and more if some cannot be judged" if most < len(absent) else ""
    return (
        f"This may install {count(most, 'release')}, or up to {most * releases.MOST_GIGABYTES} GB{more}. "
        f"They are kept in {releases.cache_directory()}, which you may delete."
    )
