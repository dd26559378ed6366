from dataclasses import replace

import pytest
from torch._inductor.compile_worker.subproc_pool import SubprocException

from torch_repro._failures.failure import Failure
from torch_repro._failures.messages import first_line, gist
from torch_repro._store.manifest import Cause, Signature
from torch_repro._torch.errors.signature import failure_of


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("'buf12'", "'buf3'"),
        ("size 12 does not match (3, 4)", "size 7 does not match (1,)"),
        ("cannot decide s0 > 2", "cannot decide s77 > 14"),
        ("failed at /a/b/c.py", "failed at /somewhere/else/c.py"),
    ],
)
def test_names_numbers_and_paths_are_no_part_of_a_message(one, other):
    assert gist(one) == gist(other)


def test_other_words_make_another_message():
    assert gist("index out of range") != gist("division by zero")


def test_a_summary_has_no_path_or_address():
    assert first_line("/home/me/model.py: <Net at 0x7f00deadbeef>\nmore") == "model.py: <Net at 0x...>"


def test_an_error_is_known_by_its_innermost_frame():
    signature = Signature("compile", "KeyError", "buf", ("a.py:inner", "b.py:outer"))
    failure = Failure("compile_error", signature)

    def same(**changes):
        return failure.is_same(Failure("compile_error", replace(signature, **changes)))

    assert same(frames=("a.py:inner", "c.py:moved"))
    assert not same(frames=("a.py:other", "b.py:outer"))
    assert not same(type="IndexError")
    assert not same(phase="run")


def test_a_wrong_result_is_known_by_its_lines():
    def at(*sources):
        return Failure("accuracy", Signature("run", causes=(Cause(("add",), sources),)))

    assert at("model.py:3", "model.py:4").is_same(at("model.py:4"))
    assert not at("model.py:3").is_same(at("model.py:9"))


NESTED_IN_TRITON = """\
Traceback (most recent call last):
  File "/site-packages/triton/compiler/code_generator.py", line 1, in call_JitFunction
triton.compiler.errors.CompilationError: at 2:11:
def helper(x):
    return tl.arange(0, 3)
           ^
arange's range must be a power of 2

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/site-packages/triton/compiler/compiler.py", line 80, in make_ir
    return ast_to_ttir(self.fn)
           ^^^^^^^^^^^^^^^^^^^^
triton.compiler.errors.CompilationError: at 3:11:
def kernel(x):
    y = x + 1
    tmp0 = helper(y)
           ^
"""


def test_an_error_from_inductors_pool_is_known_by_the_reason_that_triton_gave():
    failure = failure_of(SubprocException(NESTED_IN_TRITON, "kernel"), "compile")
    assert failure.summary == "CompilationError: arange's range must be a power of 2"
    assert failure.signature.frames == ("make_ir",)
    stored = replace(failure, signature=replace(failure.signature, message="at"))
    assert stored.recurs_in(failure)
