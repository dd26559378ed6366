"""The base class of the failure kinds that are an exception."""

from torch_repro._failures.kind import FailureKind, ScriptFacts

_CHECK = """\
try:
    {call}
except Exception:
    traceback.print_exc()
    sys.exit(10 if {error_text} in traceback.format_exc() else 11)"""


class ErrorKind(FailureKind):
    """A failure that is an exception, identified by its type, its message less numbers, and the raising function."""

    def script_check(self, facts: ScriptFacts) -> str:
        return _CHECK.format(call=facts.call, error_text=facts.error_text)
