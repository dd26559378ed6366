"""Lets the environment variables of torch's own repro tool configure a capture too."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from torch_repro._capture.options import CaptureOptions
from torch_repro._errors import ReproError

_AFTER, _LEVEL = "TORCHDYNAMO_REPRO_AFTER", "TORCHDYNAMO_REPRO_LEVEL"
_AOTI, _AOTI_LEVEL = "DUMP_AOTI_MINIFIER", "AOTINDUCTOR_REPRO_LEVEL"
_FORWARD_ONLY, _IGNORE_NON_FP = "TORCHDYNAMO_REPRO_FORWARD_ONLY", "TORCHDYNAMO_REPRO_IGNORE_NON_FP"
_ALL = (_AFTER, _LEVEL, _AOTI, _AOTI_LEVEL, _FORWARD_ONLY, _IGNORE_NON_FP)


def take_over(
    options: CaptureOptions, environment: Mapping[str, str], say: Callable[[str], None]
) -> tuple[CaptureOptions, dict[str, str]]:
    """Applies torch's repro variables to the options, and returns those with an environment that lacks the variables.

    A flag wins over a variable. Removing the variables keeps torch's tool off.
    """

    def choice(name: str, *allowed: str) -> str:
        if (value := environment.get(name, "").strip()) and value not in allowed:
            raise ReproError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
        return value

    after = choice(_AFTER, "dynamo", "aot")
    if options.stage == "auto" and (after or environment.get(_AOTI) == "1"):
        options = replace(options, stage=after or "aoti")
        say(f"{_AFTER if after else _AOTI} chooses --stage {options.stage}.")
    variable = _AOTI_LEVEL if options.stage == "aoti" else _LEVEL
    if (level := choice(variable, "1", "2", "3", "4")) in ("1", "2", "3") and options.accuracy:
        options = replace(options, accuracy=False)
        say(
            f"{variable}={level} chooses --no-accuracy: errors and crashes are captured, and wrong results are not."
        )
    if environment.get(_FORWARD_ONLY) == "1":
        options = replace(options, backward=False)
        say(f"{_FORWARD_ONLY} leaves gradients unchecked.")
    if environment.get(_IGNORE_NON_FP) == "1":
        options = replace(options, strict_accuracy=False)
        say(
            f"{_IGNORE_NON_FP} is not needed: an integer output that differs only by rounding is never wrong."
        )
    return options, {name: value for name, value in environment.items() if name not in _ALL}
