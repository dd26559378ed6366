"""What is recorded of real compilations, in this process."""

import importlib
import inspect

import pytest
import torch

from torch_repro._capture.explanation import read_explanation
from torch_repro._cli.explanation_text import describe
from torch_repro._torch.hooks.explain import recording


@pytest.fixture
def explained(tmp_path):
    def explain(program):
        torch.compiler.reset()
        with recording(str(tmp_path)):
            program()
        torch.compiler.reset()
        return read_explanation(tmp_path)

    return explain


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_explain.py:{first + next(n for n, line in enumerate(lines) if text in line)}"


def compiled(function, **keywords):
    return torch.compile(function, backend="eager", **keywords)


def noisy(x):
    y = x.sin()
    print("halfway")
    return y.cos()


def test_graphs_have_their_operations_lines_and_guards(explained):
    found = explained(lambda: compiled(noisy)(torch.ones(3)))
    assert [[op["op"] for op in graph.ops] for graph in found.graphs] == [["sin"], ["cos"]]
    assert [graph.function for graph in found.graphs] == ["noisy", "noisy"]
    first, second = found.graphs
    assert first.ops[0]["source"].endswith(line_of(noisy, "sin"))
    assert second.source.endswith(line_of(noisy, "print"))
    assert any("L['x']" in guard and "size=[3]" in guard for guard in first.guards)
    assert found.compile_seconds >= first.compile_seconds + second.compile_seconds > 0


def test_a_break_deep_in_calls_counts_once_at_its_own_line(explained):
    def middle(x):
        return noisy(x + 1) + 2

    found = explained(lambda: compiled(lambda x: middle(x * 2) * 3)(torch.ones(3)))
    (graph_break,) = found.graph_breaks
    assert graph_break.source.endswith(line_of(noisy, "print"))
    assert graph_break.function == "noisy"
    assert "print" in graph_break.explanation
    assert not found.recompiles


def test_a_branch_on_data_and_a_break_in_a_loop_are_breaks(explained):
    def branching(x):
        return x + 1 if x.sum() > 0 else x

    def looping(x):
        for _ in range(2):
            x = x + 1
            torch._dynamo.graph_break()
        return x

    found = explained(lambda: [compiled(function)(torch.ones(3)) for function in (branching, looping)])
    first, second = found.graph_breaks
    assert first.source.endswith(line_of(branching, "if x")) and "branching" in first.reason
    assert second.source.endswith(line_of(looping, "graph_break")) and "graph_break" in second.reason


def test_a_recompile_has_its_guard_and_its_caller(explained):
    def double(x):
        return x * 2

    def program():
        function = compiled(double, dynamic=False)
        function(torch.ones(3))
        function(torch.ones(3))
        function(torch.ones(4))
        function(torch.ones(4, dtype=torch.int64))

    found = explained(program)
    size, dtype = found.recompiles
    assert "size mismatch" in size.reason and "dtype mismatch" in dtype.reason
    assert size.source.endswith(line_of(double, "def"))
    assert size.called_from.endswith(line_of(program, "ones(4))"))
    assert len(found.graphs) == 3 and not found.graph_breaks
    assert found.passed_limits(0, 2) == []
    assert found.passed_limits(0, 1) == ["The program has 2 recompiles, more than --max-recompiles 1."]


def test_like_recompiles_are_one_entry_at_the_guards_line_and_the_limit_is_no_break(explained):
    def tagged(x, tag):
        x = x + 1
        return x * 2 if tag == "warmup" else x

    function = compiled(tagged)
    with torch._dynamo.config.patch(recompile_limit=3):
        found = explained(lambda: [function(torch.ones(2), f"batch{n}") for n in range(7)])
    (group,), (calls,) = found.recompile_groups, found.functions
    assert (len(found.graphs), found.graph_breaks, group.count, group.limit) == (3, [], 3, 3)
    assert group.first.guard_source.endswith(line_of(tagged, "warmup"))
    assert (calls.name, calls.calls, calls.eager_calls) == ("tagged", 7, 4)
    assert "4 of 7 calls ran in eager" in describe(found)


def test_a_recompile_has_torchs_own_hint(explained):
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.step = 0

        def forward(self, x):
            self.step += 1
            return x * self.step

    model = compiled(Counting())
    (group,) = explained(lambda: [model(torch.ones(2)) for _ in range(3)]).recompile_groups
    assert group.count == 2 and "allow_unspec_int_on_nn_module" in group.first.hint


def test_a_break_in_a_library_names_the_users_line_and_what_ran_in_eager(explained, tmp_path, monkeypatch):
    (library := tmp_path / "site-packages").mkdir()
    (library / "chatty.py").write_text(
        "def layers(x):\n    for _ in range(2):\n        x = x + 1\n        print()\n    return x\n"
    )
    monkeypatch.syspath_prepend(library)
    chatty = importlib.import_module("chatty")

    def model(x):
        return chatty.layers(x.sin())

    (found,) = explained(lambda: compiled(model)(torch.ones(2))).graph_breaks
    assert (found.source, found.left_in_eager) == ("chatty.py:4", "all of layers")
    assert found.called_from.endswith(line_of(model, "chatty.layers"))


def test_the_totals_add_up(explained):
    found = explained(lambda: compiled(noisy)(torch.ones(3)))
    (calls,) = found.functions
    assert sum(found.phases.values()) == pytest.approx(found.compile_seconds)
    assert calls.compile_seconds == pytest.approx(found.compile_seconds)
    assert (calls.calls, calls.eager_calls) == (1, 0)


def test_what_torch_compiles_for_itself_is_left_out(explained):
    found = explained(lambda: torch.cond(torch.tensor(True), torch.sin, torch.cos, (torch.ones(2),)))
    assert found.frames == 0


def test_the_backward_graph_adds_its_time(explained):
    options = {"fx_graph_cache": False}
    weight = torch.ones(2, 2, requires_grad=True)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        found = explained(lambda: torch.compile(torch.mm, options=options)(weight, weight).backward(weight))
    (graph,) = found.graphs
    assert graph.backward_compile_seconds > 0
