"""Compiling or running the graph takes longer than the user's time limit. A hang is known only by its phase."""

import math

from torch_repro._failures.kind import FailureKind, ScriptFacts

# The script has to compile, too, within the time that it waits.
_COMPILE_SECONDS = 30

_CHECK = """\
child = {child}
child.start()
child.join({seconds})
if child.is_alive():
    child.kill()
    print("The compiled function has not returned after {seconds} seconds.")
    sys.exit(10)
"""


class Hang(FailureKind):
    name = "hang"
    title = "Hang"
    is_timeout = True
    signature_tells_bugs_apart = False
    needs_child_process = True

    def script_check(self, facts: ScriptFacts) -> str:
        return _CHECK.format(
            seconds=math.ceil(facts.timeout or 0) + _COMPILE_SECONDS,
            child=facts.child,
        )
