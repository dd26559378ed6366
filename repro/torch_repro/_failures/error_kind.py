"""What the kinds that are an exception have in common."""

from torch_repro._failures.kind import FailureKind, ScriptFacts

_CHECK = """\
try:
    run(compiled)
except Exception:
    traceback.print_exc()
    sys.exit(10 if {error_text} in traceback.format_exc() else 11)"""


class ErrorKind(FailureKind):
    """It is known by the exception's type, its message without numbers, and the function that raised it."""

    def script_check(self, facts: ScriptFacts) -> str:
        return _CHECK.format(error_text=facts.error_text)
