import ast

import pytest

from torch_repro._errors import ReproError
from torch_repro._source import syntax
from torch_repro._source.case import parse_source_case, print_source_case
from torch_repro._store.manifest import State

DIGEST = "ab" * 32
TEXT = f'''\
"""A title."""

import torch
from torch_repro import v1


def f(x):  # app/model.py:3
    return x.add(  # a remark of the user's
        1
    )  # app/model.py:4, app/model.py:9


def calls(compile):
    x = v1.saved_tensor("{DIGEST}", (2, 3), dtype=torch.bfloat16)
    yield compile(f)(x), x


if __name__ == "__main__":
    v1.main(__file__)
'''


def test_a_formatted_file_keeps_its_lines_and_prints_back_to_the_same_case():
    case = parse_source_case(TEXT, State())
    assert "    return x.add(1)  # app/model.py:4, app/model.py:9\n" in case.text
    assert (case.blobs, case.tensor_bytes, case.line_count, case.device) == ([DIGEST], 12, 6, "cpu")
    assert parse_source_case(print_source_case(case, "Another title."), State()) == case
    assert parse_source_case(TEXT.replace("\n", "  \n"), State()) == case
    assert case.on_device("cuda:0").device == "cuda"


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("def f(x):", "def f(x:", "is not valid Python"),
        ("def calls(", "def other(", "needs a function `calls"),
        ("compile(f)(x), x", "compile(f)", "uses `compile` in no other way"),
        ("(2, 3)", "shape", "must be literals"),
        (DIGEST, "../secret", "is not a SHA-256 digest"),
    ],
)
def test_a_bad_edit_is_refused_with_its_cause(old, new, says):
    with pytest.raises(ReproError, match=says):
        parse_source_case(TEXT.replace(old, new), State())


def test_globals_are_told_from_the_names_that_a_scope_binds():
    code = """
def f(a, b=DEFAULT):
    global COUNT
    import os
    COUNT = [a + item + SCALE for item in item]
    try:
        local = lambda c: c + local + OTHER
    except ValueError as error:
        return error, os
"""
    found = {name.id for name in syntax.global_uses(ast.parse(code))}
    assert found == {"DEFAULT", "COUNT", "SCALE", "item", "OTHER", "ValueError"}


def test_code_that_only_names_cuda_needs_no_gpu():
    case = parse_source_case(TEXT.replace("def f(x):", "def f(x, device='cuda'):"), State())
    assert (case.device_used(has_gpu=False), case.device_used(has_gpu=True)) == ("cpu", "cuda")
    on_gpu = parse_source_case(TEXT.replace("dtype=torch.bfloat16", "device='cuda:0'"), State())
    assert on_gpu.device_used(has_gpu=False) == "cuda"
