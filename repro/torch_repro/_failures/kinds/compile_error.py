"""The compiler raises an exception for a graph that eager runs."""

from torch_repro._failures.error_kind import ErrorKind


class CompileError(ErrorKind):
    name = "compile_error"
    title = "Compile error"
    may_precede_build = True
