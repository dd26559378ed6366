"""What a case says of itself."""

from torch_repro._case import graph
from torch_repro._case.parser import parse_case

SOURCE = """
import torch
def graph(x):
    return (x + weight,)
def inputs(make):
    global weight
    base = make.ones((8,))
    x = make.ones((4,))
    weight = make.ones((4,))
    return [x]
"""


def test_the_given_tensors_are_those_passed_or_held():
    case = parse_case(SOURCE)
    assert list(case.tensors) == ["base", "x", "weight"]
    assert list(case.given) == ["x", "weight"]
    assert case.tensor_bytes == 32


def test_asking_again_does_not_walk_the_graph_again(monkeypatch):
    case, walks = parse_case(SOURCE), []
    assert case.attributes == ["weight"]
    monkeypatch.setattr(graph, "variables", lambda argument: walks.append(argument) or [])
    assert case.attributes == ["weight"]
    assert not walks
