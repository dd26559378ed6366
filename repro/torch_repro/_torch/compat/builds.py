"""Changes how Inductor calls the C++ compiler in a worker. A kernel that is run is built with Inductor's own flags."""

import contextlib
import os
import re
import shlex
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from torch._inductor import codecache, cpp_builder
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.cpp_builder import CppBuilder

from torch_repro._torch.compat import errors
from torch_repro._torch.compat.backends import StoppedBeforeBuild
from torch_repro._torch.compat.patch import patched
from torch_repro._workers.launch import FAILED_BUILDS_VARIABLE

# Other workers are building too, and each compiler takes about 400 MB.
_MOST_BUILDS_AT_ONCE = 4
_KERNEL_THREAD = "kernel-build"
_SYNTAX_ONLY = "-fsyntax-only"
# The compiler's own crashes, and files that it cannot read or write, may not happen again.
_MAY_NOT_RECUR = re.compile(r"internal compiler error|fatal error|PLEASE submit a bug report")


def build_atomically() -> None:
    """Makes Inductor's C++ builds appear in its cache whole or not at all, for the rest of this process.

    Inductor takes any file under the output's name for a finished build. A worker is stopped once its trial is not
    needed, and a linker that is stopped with it would leave a part of a file there for every later process.
    """
    original = CppBuilder.build

    def build(builder: Any) -> None:
        target = builder.get_target_file_path()
        if not builder._output.endswith(target):
            original(builder)
            return
        with patched(builder, "_output", f"{builder._output}.{(suffix := uuid.uuid4().hex[:8])}"):
            original(builder)
        os.replace(f"{target}.{suffix}", target)

    CppBuilder.build = build


def reuse_errors() -> None:
    """Gives a kernel that `remember_error` has seen the same error again, without running the compiler.

    Inductor caches only the builds that succeed. The command is replaced, and not the exception, so that the error
    is raised from the same frames.
    """
    original = CppBuilder.build

    def build(builder: Any) -> None:
        command = builder.get_command_line()
        if (saved := _saved_output(shlex.split(command))) and saved.exists():
            repeating = shlex.join(["/bin/sh", "-c", 'cat "$0"; exit 1', str(saved)])
            builder.get_command_line = lambda: f"{repeating} {command}"
        original(builder)

    CppBuilder.build = build


def remember_error(error: BaseException) -> None:
    """Saves what the C++ compiler said about a kernel, once it is known that the kernel is at fault."""
    cause: Any = errors.chain(error)[-1]
    output, saved = errors.compiler_output(cause), _saved_output(getattr(cause, "cmd", ()))
    if output and saved and not _MAY_NOT_RECUR.search(output):
        with contextlib.suppress(OSError):
            (partial := saved.with_name(uuid.uuid4().hex)).write_text(cause.output, encoding="utf-8")
            partial.replace(saved)


def is_remembered(error: BaseException) -> bool:
    cause = errors.chain(error)[-1]
    saved = _saved_output(getattr(cause, "cmd", ())) if errors.compiler_output(cause) else None
    return bool(saved and saved.exists())


def came_from_syntax_check(error: BaseException) -> bool:
    return _SYNTAX_ONLY in getattr(errors.chain(error)[-1], "cmd", ())


def _saved_output(command: Iterable[str]) -> Path | None:
    # Inductor names a kernel's file by a hash of its text and its flags. A repeating command has that name twice.
    sources = {Path(word).name for word in command if re.search(r"/[a-z0-9]{52}(\.\w+)?\.cpp$", word)}
    directory = os.environ.get(FAILED_BUILDS_VARIABLE)
    return Path(directory, *sources) if directory and len(sources) == 1 else None


class _Building(NamedTuple):
    load: Callable[[], Any]


@contextlib.contextmanager
def in_parallel() -> Iterator[None]:
    """Builds the C++ kernels of a graph at the same time, as a program does.

    Inductor's own setting for that also starts its pool of processes, which a worker cannot have.
    """
    threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_BUILDS_AT_ONCE), _KERNEL_THREAD)
    wait = AsyncCompile.wait

    def start(self: Any, argtypes: list[str], source_code: str) -> _Building:
        cache = codecache.CppPythonBindingsCodeCache
        return _Building(cache.load_pybinding_async(argtypes, source_code, submit_fn=threads.submit))

    def finish(self: Any, scope: dict[str, Any]) -> None:
        scope |= {name: item.load() for name, item in scope.items() if isinstance(item, _Building)}
        wait(self, scope)

    with patched(AsyncCompile, "cpp_pybinding", start), patched(AsyncCompile, "wait", finish):
        try:
            yield
        finally:
            threads.shutdown(wait=False)


@contextlib.contextmanager
def stopping_after_syntax_check() -> Iterator[None]:
    """Has the compiler only read the kernels of `in_parallel`, and ends the compilation if it finds no error in any.

    That takes about half of a build's time. Different graphs often give the same kernel, which is read only once.
    """
    run, start, wait = cpp_builder.run_compile_cmd, AsyncCompile.cpp_pybinding, AsyncCompile.wait

    def start_without_binding(*args: Any) -> Any:
        # Only a kernel that is run needs its Python binding.
        with patched(codecache.CppPythonBindingsCodeCache, "suffix_template", ""):
            return start(*args)

    def check(command: str, *args: Any, **kwargs: Any) -> Any:
        if not threading.current_thread().name.startswith(_KERNEL_THREAD):
            return run(command, *args, **kwargs)
        saved = _saved_output(shlex.split(command))
        mark = saved and saved.with_suffix(".correct")
        if not mark or not mark.exists():
            run(f"{command} {_SYNTAX_ONLY} -w", *args, **kwargs)
        if mark:
            with contextlib.suppress(OSError):
                mark.touch()
        raise StoppedBeforeBuild

    def finish(self: Any, scope: dict[str, Any]) -> Any:
        if not (kernels := [item for item in scope.values() if isinstance(item, _Building)]):
            return wait(self, scope)
        for kernel in kernels:
            with contextlib.suppress(StoppedBeforeBuild):
                kernel.load()
        raise StoppedBeforeBuild

    with (
        patched(cpp_builder, "run_compile_cmd", check),
        patched(AsyncCompile, "cpp_pybinding", start_without_binding),
        patched(AsyncCompile, "wait", finish),
    ):
        try:
            yield
        finally:
            # It would answer a later request for one of these kernels with the build that was stopped.
            codecache.CppPythonBindingsCodeCache.cache_clear()
