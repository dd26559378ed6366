"""The graph compiles, and then the compiled code raises an exception that eager does not."""

from torch_repro._failures.error_kind import ErrorKind


class RunTimeError(ErrorKind):
    name = "runtime_error"
    title = "Run-time error"
    may_damage_process = True
