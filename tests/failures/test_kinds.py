"""The table of failure kinds, and when two failures are one bug."""

import pkgutil
import typing

from torch_repro._failures import kinds
from torch_repro._failures.failure import Failure
from torch_repro._failures.kinds import KINDS
from torch_repro._store.manifest import Cause, KindName, Signature

RELU = Cause(("relu",), ("model.py:3",), ("model.py:forward",))
SOFTMAX = Cause(("softmax",), ("model.py:9",), ("model.py:attend",))


def wrong(*causes, kind="accuracy"):
    return Failure(kind, Signature("run", causes=causes), suspects=tuple(cause.ops for cause in causes))


def error(message="no lowering", frames=("inner", "outer"), kind="compile_error"):
    return Failure(kind, Signature("compile", "KeyError", message, frames))


def test_each_kind_that_a_repro_may_have_is_one_module_in_the_table():
    modules = {module.name for module in pkgutil.iter_modules(kinds.__path__)}
    assert set(KINDS) == modules == set(typing.get_args(KindName))


def test_an_error_is_known_by_its_message_and_innermost_frame():
    assert error().is_same(error(frames=("inner", "moved")))
    assert not error().is_same(error(frames=("elsewhere", "outer")))
    assert not error().is_same(error("another message"))
    assert not error().is_same(error(kind="runtime_error"))
    assert not error("").is_same(error("", frames=("inner", "moved")))


def test_a_known_wrong_result_leaves_the_new_causes_with_their_suspects():
    assert wrong(RELU, SOFTMAX).unknown_part([wrong(RELU)]) == wrong(SOFTMAX)
    assert wrong(RELU, SOFTMAX).unknown_part([wrong(RELU), wrong(SOFTMAX)]) is None
    assert wrong(RELU).unknown_part([wrong(RELU, kind="nondeterminism"), error()]) == wrong(RELU)


def test_a_wrong_result_with_no_place_equals_none_and_recurs_in_any():
    assert not wrong().is_same(wrong())
    assert not wrong().is_same(wrong(RELU))
    assert wrong().recurs_in(wrong(RELU))
    assert not wrong(RELU).recurs_in(wrong(SOFTMAX))
