"""Replays a case in plain Python and compiled, and says what went wrong."""

import re
import traceback
import types
from dataclasses import replace

from torch_repro._failures import messages
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import COMPILE, EAGER, RUN
from torch_repro._failures.verdict import Observation
from torch_repro._replay.source_tasks import LOST_EXCEPTION, ReplaySource
from torch_repro._source import syntax
from torch_repro._source.case import EXPORT, SourceCase
from torch_repro._store.manifest import Cause, Signature
from torch_repro._torch.compat import compiled_calls, errors, failed_calls, gpu, process, switches
from torch_repro._torch.errors.machine import machine_fault
from torch_repro._torch.errors.signature import failure_of
from torch_repro._torch.source import stand_ins
from torch_repro._torch.source.function_text import CASE_FILE
from torch_repro._torch.worker import state as process_state
from torch_repro._torch.worker.source.generators import generator_states
from torch_repro._torch.worker.source.running import Run, compiler_for, loaded, run_calls
from torch_repro._torch.worker.source.sandbox import OutsideEffect
from torch_repro._torch.worker.source.snapshots import Difference, differences
from torch_repro._torch.worker.tracker import tracker

# In plain Python, these are more likely to say that something was not saved than to be the program's own.
_MISSING_STATE = (NameError, AttributeError, ImportError)
_MOST_WORDS = 40

# A difference, with the position of the `yield` at which it was seen.
_Found = tuple[int, Difference]


def replay(task: ReplaySource) -> Observation:
    case = task.case
    if case.device == "cuda" and not gpu.is_available():
        return Observation("unloadable", detail="It needs a GPU, and torch finds none here.")
    about = {
        "toolchain": process.toolchain(),
        "hardware": process.hardware(case.device_used(has_gpu=gpu.is_available())),
        "notes": process_state.supported(case.state)[1],
    }
    return replace(_observe(task), **about)  # type: ignore[arg-type]


def _observe(task: ReplaySource) -> Observation:
    is_loaded = False
    try:
        tracker.enter(EAGER)
        with loaded(task.case, task.blobs) as module:
            is_loaded = True
            return _compare(task, module)
    except OutsideEffect as effect:
        return _invalid(f"It {effect}, which a check must not repeat.")
    except Exception as error:
        if is_loaded:
            raise
        return Observation("unloadable", detail=f"Its code cannot be loaded: {messages.error_line(error)}.")


def _invalid(detail: str) -> Observation:
    return Observation("invalid", detail=detail)


def _compare(task: ReplaySource, module: types.ModuleType) -> Observation:
    case = task.case
    compares = task.accuracy and case.state.backend != EXPORT

    def plain_run() -> Run:
        return run_calls(case, module, lambda function: function, copying=compares)

    eager = plain_run()
    after_eager = generator_states(task.must_seed)
    if stand_ins.used:
        return _invalid(f"It uses what could not be saved: {stand_ins.used[0]}.")
    if eager.error and not (
        compares and eager.failed_in_call and not isinstance(eager.error, _MISSING_STATE)
    ):
        return _raises_in_eager(eager.error)
    tracker.enter(RUN)
    with compiled_calls.noting_higher_order_operators() as operators:
        compiled = run_calls(case, module, compiler_for(case.state, module), copying=compares)
    if operators and _differences(case, eager, compiled):
        # The backend `eager` runs some of these in its own way, with other random numbers. That is not Dynamo's doing.
        process.reset_compiler()
        compiler = compiler_for(replace(case.state, backend=switches.AUTOGRAD), module)
        if not (second := run_calls(case, module, compiler)).error and not _differences(case, eager, second):
            compiled = second
    tracker.enter(EAGER)
    if eager.error and compiled.error and len(compiled.steps) >= len(eager.steps):
        return _raises_in_eager(eager.error)
    if compiled.error and (fault := machine_fault(compiled.error)):
        return Observation("broken", detail=fault)
    found = _differences(case, eager, compiled)
    if not (found or compiled.error or eager.error):
        return Observation("passed")
    # What differs between two plain runs is not the compiler's doing, and nor is a branch on `is_compiling()`.
    with compiled_calls.claiming_to_compile():
        claiming = plain_run()
    before = generator_states(task.must_seed)
    again = plain_run()
    after = generator_states(task.must_seed)
    # A run leaves a generator as it was if it draws nothing, and as the first run did if it seeds it.
    if unseeded := [name for name in task.must_seed if after[name] not in (before[name], after_eager[name])]:
        return _invalid(f"It draws from the generator of `{unseeded[0]}` without seeding it.")
    if type(again.error) is not type(eager.error):
        return _invalid("In plain Python it does not end the same way twice.")
    unsteady = _differences(case, eager, again)
    if found and unsteady:
        return _invalid(f"In plain Python, `{unsteady[0][1].path}` differs from one run to the next.")
    if found and (intended := _differences(case, eager, claiming)):
        if not _differences(case, claiming, compiled):
            found = []
        elif not (found := _without(found, intended)):
            return _invalid(f"It makes `{intended[0][1].path}` differ on purpose when it is compiled.")
    if found:
        return Observation("failed", _wrong_result(compiled, *found[0]))
    is_programs = compiled.error and failed_calls.raised_by_program(compiled.error)
    is_same_ending = type(claiming.error) is type(compiled.error) or (claiming.error and is_programs)
    if is_same_ending and (eager.error or compiled.error):
        return _invalid("Whether it raises depends on `torch.compiler.is_compiling()`.")
    if compiled.error:
        if not compiled.failed_in_call:
            return _invalid(
                f"After a compiled call, its set-up fails: {messages.error_line(compiled.error)}."
            )
        return Observation("failed", _error(case, compiled.error, task.check_str))
    if eager.error:
        raised = Difference(LOST_EXCEPTION, messages.error_line(eager.error), "")
        return Observation("failed", _wrong_result(compiled, len(eager.steps), raised))
    return Observation("passed")


def _raises_in_eager(error: Exception) -> Observation:
    if fault := machine_fault(error):
        return Observation("broken", detail=fault)
    return _invalid(f"It fails without compiling too: {messages.error_line(error)}.")


def _differences(case: SourceCase, ours: Run, theirs: Run) -> list[_Found]:
    half = bool(re.search(r"\b(b?float16|half|autocast)\b", case.text))
    return [
        (position, difference)
        for position, (first, second) in enumerate(zip(ours.steps, theirs.steps, strict=False))
        for name in first.items
        if name in second.items
        for difference in differences(first.items[name], second.items[name], name, half=half)
    ]


def _without(found: list[_Found], intended: list[_Found]) -> list[_Found]:
    paths = tuple(difference.path for _, difference in intended)
    return [item for item in found if not item[1].path.startswith(paths)]


def _wrong_result(compiled: Run, position: int, difference: Difference) -> Failure:
    path = difference.path
    call = f"call {position + 1} of {compiled.function}" if position else f"the call of {compiled.function}"
    if path == LOST_EXCEPTION:
        values = f"eager raises {difference.eager}, and the compiled function returns"
        summary = f"In {call}, {values}"
    else:
        values = f"eager has {difference.eager}, compiled {difference.compiled}"
        summary = f"After {call}, `{path}` is wrong: {values}"
    # The numbers in a path depend on how many objects and items there happened to be.
    cause = Cause(ops=(re.sub(r"_\d+\b|\[\d+\]", "", path),), functions=(compiled.function,))
    line = compiled.steps[position].line if position < len(compiled.steps) else 0
    return Failure(
        "accuracy", Signature(RUN, causes=(cause,)), summary, summary, ((str(line), path),), message=values
    )


def _error(case: SourceCase, error: Exception, check_str: str) -> Failure:
    phase = COMPILE if compiled_calls.came_from_tracing(error) else RUN
    failure = failure_of(error, phase)
    lines = [line.strip() for line in str(error).strip().split("\n")]
    # Dynamo's first line names a whole class of errors, and its explanation says which one this is.
    message = " ".join([lines[0], *(line for line in lines[1:3] if line.startswith("Explanation:"))])
    frames = tuple(frame for frame in failure.signature.frames if frame.startswith("torch/"))
    stack = [*traceback.extract_tb(error.__traceback__), *errors.traced_stack(error)]
    users = [frame.lineno for frame in stack if frame.filename == CASE_FILE and frame.name != "calls"]
    statements = {item.lineno: item for item in syntax.statements_in(case.tree)}
    origins = [syntax.origins_of(statements[line]) for line in users if line in statements]
    summary = f"{type(error).__name__}: {messages.first_line(message.replace(' Explanation:', '.'))}"
    lacks = bool(check_str) and check_str not in "".join(traceback.format_exception(error))
    signature = Signature(phase, type(error).__name__, "" if lacks else _gist(message, case), frames[:1])
    detail = messages.without_paths(f"{type(error).__name__}: {str(error).partition(chr(10) * 2)[0]}")
    suspects = tuple(origin for origin in origins[-1:] if origin)
    return replace(
        failure,
        signature=signature,
        summary=summary.rstrip(": "),
        detail=detail,
        suspects=suspects,
        lacks_check_str=lacks,
    )


def _gist(message: str, case: SourceCase) -> str:
    """Gives a message's words without what a reduction changes: numbers, bracketed text and the user's quoted names."""
    text, changed = messages.without_paths(message), 1
    while changed:
        text, changed = re.subn(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>", " ", text)
    own = syntax.names_defined(case.tree)
    text = re.sub(r"(['\"`])([\w.]+)\1", lambda found: "" if own & {*found[2].split(".")} else found[2], text)
    words = [word for word in re.findall(r"(?<![\w.])[^\W\d]\w*", text) if not re.search(r"\d", word)]
    return " ".join(words[:_MOST_WORDS])
