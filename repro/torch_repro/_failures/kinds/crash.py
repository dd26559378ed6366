"""The process dies while the graph is compiled or run. A crash is known only by its phase and its signal."""

from torch_repro._failures.kind import FailureKind, ScriptFacts

_CHECK = """\
child = {child}
child.start()
child.join()
if child.exitcode == -signal.{signal}:
    print("The compiled function died of {signal}.")
    sys.exit(10)
"""


class Crash(FailureKind):
    name = "crash"
    title = "Crash"
    # A stray write may hit nothing that the program needs.
    can_go_unnoticed = True
    signature_tells_bugs_apart = False
    needs_child_process = True

    def script_check(self, facts: ScriptFacts) -> str:
        return _CHECK.format(signal=facts.signal, child=facts.child)
