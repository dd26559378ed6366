"""The end of a script: it runs `compiled`, and exits 10 while the failure is there."""

import itertools
import math
import re

from torch_repro._case.case import Case
from torch_repro._case.printer import string
from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._failures.kind import ScriptFacts

# The lengths of a text that tells one error from another, and still fits on its line.
_SHORTEST_NEEDLE, _LONGEST_NEEDLE = 12, 40


def check_text(case: Case, failure: Failure, timeout: float | None, printed: str, *, exact: bool) -> str:
    """`exact` makes the comparison as tight as the error is small. `printed` is as for `scripts_for`."""
    tolerance = _tolerance(case, failure.gap, exact)
    error_text = string(_needle(failure, printed))
    return failure.traits.script_check(ScriptFacts(failure.signature.signal, timeout, tolerance, error_text))


def _tolerance(case: Case, gap: float, exact: bool) -> str:
    narrow = bool(case.state.autocast) or any("16" in tensor.dtype for tensor in case.tensors.values())
    exponent = math.floor(math.log10(gap / 4)) if gap else -3
    loose = -2 if narrow else -3
    relative = "0" if exact else f"1e{loose}"
    absolute = exponent if exact else min(exponent, loose)
    return f"rtol={relative}, atol=1e{absolute}" + (", equal_nan=True" if exact or not gap else "")


def is_same_error(failure: Failure, printed: str) -> bool:
    """Whether a traceback shows the failure, once its paths and addresses are shortened as the summary's were."""
    return _needle(failure, "") in messages.without_paths(printed)


def _needle(failure: Failure, printed: str) -> str:
    """The part of the message that has no name or number, or else the function that raised.

    A summary has its paths shortened, and does not tell where. So only words that `printed` has too are taken.
    """
    message = failure.message
    parts = re.split(r"\S*[\d/'\"\\\[\](){}]\S*", message)
    if printed:
        parts = [run for part in parts for run in _runs_of_words(part) if run in printed]
    longest = max(parts, key=len, default="").strip(" :;,.")
    if len(longest) >= _SHORTEST_NEEDLE:
        start = longest[:_LONGEST_NEEDLE]
        return start.rpartition(" ")[0] if start != longest and " " in start else longest
    frames = failure.signature.frames
    return failure.signature.type if message or not frames else f"in {frames[0].rpartition(':')[2]}"


def _runs_of_words(text: str) -> list[str]:
    words = text.split(" ")
    return [" ".join(words[start:end]) for start, end in itertools.combinations(range(len(words) + 1), 2)]
