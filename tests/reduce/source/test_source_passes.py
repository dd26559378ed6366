"""The search over Python source, where a test of the text plays Dynamo."""

import ast
import contextlib
import textwrap
import types

import pytest
import torch

from torch_repro._failures.failure import Failure
from torch_repro._failures.verdict import Observation
from torch_repro._reduce.source.reduction import SourceProblem, reduce_source, source_domain
from torch_repro._reduce.source.scrubbing import scrubbed, what_it_holds
from torch_repro._source import syntax
from torch_repro._source.case import parse_source_case
from torch_repro._store.manifest import Signature, State

BUG = Failure("compile_error", Signature("compile", "Unsupported"))


def case_of(text, **state):
    return parse_source_case(textwrap.dedent(text), State(backend="eager", **state))


def runs_planted_bug(case):
    """Whether the case runs, and calls `planted` inside a compiled function."""
    inside, reached = [], []

    def compile(function):
        def call(*args, **kwargs):
            inside.append(True)
            return function(*args, **kwargs), inside.pop()

        return call

    names = {"planted": lambda *values: reached.extend(inside if values else [])}
    names["v1"] = types.SimpleNamespace(saved_tensor=lambda digest, shape: torch.ones(shape))
    with contextlib.suppress(Exception):
        exec(case.text, names)
        list(names["calls"](compile))
        return bool(reached)
    return False


class Oracle:
    width = 1

    def ask(self, case):
        seen = (
            Observation("failed", BUG)
            if runs_planted_bug(case) and case.state.fullgraph
            else Observation("passed")
        )
        return types.SimpleNamespace(answer=lambda: seen, cancel=lambda: None)

    def callees(self, case):
        return []

    def values(self, case):
        return {}


def reduced(case):
    history, complete = reduce_source(SourceProblem(source_domain(Oracle())), case, BUG, lambda *_: None)
    assert complete
    return history[-1]


def test_all_but_the_bug_goes_and_its_line_is_remembered():
    case = case_of(
        f"""
        import math
        import torch

        class Unused:
            pass

        def helper(t):  # model.py:1
            return planted(t)  # model.py:2

        def f(x, flag, *, scale=2):  # model.py:4
            y = x.sin() * math.pi  # model.py:5
            if flag:  # model.py:6
                for _ in range(2):  # model.py:7
                    z = helper(y + scale)  # model.py:8
            return y  # model.py:9

        def calls(compile):
            global TABLE
            TABLE = [Unused()]
            x = v1.saved_tensor("{"0" * 64}", (4, 8))
            yield compile(f)(x, False), x, TABLE
            with torch.no_grad():
                yield compile(f)(x, True, scale=3), x, TABLE
        """,
        fullgraph=True,
        dynamic=True,
    )
    result = reduced(case)
    assert (result.line_count, result.blobs, result.state.dynamic, result.state.fullgraph) == (
        5,
        [],
        None,
        True,
    )
    (statement,) = (
        item for item in syntax.statements_in(result.tree) if ast.unparse(item).startswith("planted")
    )
    assert "model.py:2" in syntax.origins_of(statement)


@pytest.mark.parametrize(
    ("definitions", "set_up", "gone"),
    [
        (
            "def make_f(k):\n    def f():\n        k.pop()\n        planted(k.pop())\n    return f",
            "f = make_f([1, 2])",
            "make_f",
        ),
        (
            "class Holder(torch.nn.Module):\n    def forward(self):\n        planted(1)",
            "f = object.__new__(Holder)\n    torch.nn.Module.__init__(f)",
            "__",
        ),
    ],
)
def test_how_the_state_was_saved_does_not_show_in_the_result(definitions, set_up, gone):
    text = f"import torch\n{definitions}\ndef calls(compile):\n    {set_up}\n    yield compile(f)()\n"
    assert gone not in reduced(case_of(text, fullgraph=True)).text


def test_scrubbing_replaces_what_it_can_and_lists_the_rest():
    case = case_of("""
        import torch

        class Account:
            def settle(self, fees):  # bank.py:2
                planted(torch.nn.functional.gelu(torch.ones(1), approximate="tanh") * fees["wire"] * self.rate)

        def calls(compile):
            account = Account()
            account.rate = 0.0731
            yield compile(account.settle)({"wire": 1250})
        """)
    result = scrubbed(case, runs_planted_bug)
    words = ("ccount", "settle", "fees", "wire", "rate", "731", "1250", "bank")
    assert [word for word in words if word in result.text] == []
    assert what_it_holds(result) == {"strings": ["'tanh'"]}
