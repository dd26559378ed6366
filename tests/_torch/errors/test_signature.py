from dataclasses import replace

import pytest

from torch_repro._failures.failure import Failure
from torch_repro._failures.messages import first_line, gist
from torch_repro._store.manifest import Cause, Signature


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
