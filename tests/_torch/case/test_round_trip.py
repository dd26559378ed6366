"""What is written is what is read, and the user's text stays text."""

import ast
import math
import os
import subprocess
from pathlib import Path

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from support.texts import TEXTS
from torch_repro._case import syntax
from torch_repro._case.case import Case
from torch_repro._case.edit import Namer
from torch_repro._case.graph import GETITEM, SETITEM, Build, Function, Node, Ref, Var
from torch_repro._case.inputs import Constant, Full, Literal, Randint, Randn, Size, Symbol, Tensor
from torch_repro._case.parser import parse_case
from torch_repro._case.printer import print_case
from torch_repro._cli.next_steps import next_steps
from torch_repro._report.markdown import code_span, fenced
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.case.object_names import ObjectNames
from torch_repro._torch.case.save import save_values

NUMBERS = st.integers() | st.floats(allow_nan=False) | st.complex_numbers(allow_nan=False)
CONSTANTS = st.one_of(
    NUMBERS,
    TEXTS,
    st.sampled_from([None, True, ..., b"\0'", Ref("torch.float16"), Build("torch.device", ("cpu",))]),
)


def arguments(leaves):
    def containers(inner):
        items = st.lists(inner, max_size=3)
        return (
            items
            | items.map(tuple)
            | st.dictionaries(TEXTS, inner, max_size=2)
            | st.builds(slice, inner, inner, inner)
        )

    return st.recursive(leaves, containers, max_leaves=4)


@st.composite
def declarations(draw):
    dims = st.integers(0, 3) | st.sampled_from(["n", "2 * n", "max(1, n // 2)"])
    data = st.sampled_from([Randn(3), Randint(-2, 5, 1), Full(-math.inf), Full(True), Literal([1.5])])
    shape = tuple(draw(st.lists(dims, max_size=3)))
    tensors = st.builds(
        Tensor,
        data,
        st.just(shape),
        dtype=st.sampled_from(["float32", "bfloat16", "int64", "bool", "float8_e4m3fn"]),
        stride=st.none() | st.tuples(*[dims] * len(shape)),
        offset=dims,
        device=st.sampled_from(["cpu", "cuda:1"]),
        requires_grad=st.booleans(),
        leaf=st.booleans(),
        role=st.sampled_from(["", "parameter", "buffer"]),
    )
    return draw(tensors | arguments(CONSTANTS).map(Constant) | st.just(Size("n + 1")))


@st.composite
def cases(draw):
    namer = Namer(["n"])
    inputs = {namer(wish): draw(declarations()) for wish in draw(st.lists(TEXTS, min_size=1, max_size=3))}
    names, nodes = list(inputs), []
    for _ in range(draw(st.integers(0, 4))):
        variables = st.sampled_from([Var(name) for name in names])
        values = arguments(variables | CONSTANTS)
        target = draw(
            st.sampled_from(
                ["torch.ops.aten.add.Tensor", ".view", GETITEM, SETITEM, *syntax.BINARY, *syntax.UNARY]
            )
        )
        if target.startswith("operator."):
            arity = 1 if target in syntax.UNARY else 3 if target == SETITEM else 2
            args, kwargs = [draw(values) for _ in range(arity)], {}
            args[draw(st.integers(0, arity - 1))] = draw(variables)
        else:
            args, kwargs = (
                [draw(variables), *draw(st.lists(values, max_size=2))],
                draw(st.dictionaries(TEXTS, values, max_size=2)),
            )
        origin = draw(
            st.sampled_from([("", ""), ("my dir/mödel.py:4", ""), ("a in b.py:12", "blocks.2.mlp")])
        )
        nodes.append(Node(namer(draw(TEXTS)), target, tuple(args), kwargs, *origin))
        names.append(nodes[-1].name)
    graph = Function("graph", tuple(inputs), tuple(nodes), tuple(map(Var, names)))
    return Case(graph, {"n": Symbol(4, draw(st.sampled_from([None, 6]))), **inputs}, guards=("n % 2 == 0",))


@given(cases(), TEXTS)
def test_a_case_reads_back_as_it_was_written(case, title):
    text = print_case(case, title)
    assert parse_case(text.encode().decode()) == case


@given(TEXTS)
def test_text_in_a_title_a_comment_or_an_argument_adds_no_code(text):
    def statements(text):
        node = Node("y", "torch.einsum", (text, Var("x")), source=text, module=text)
        case = Case(Function("graph", ("x",), (node,), (Var("y"),)), {"x": Constant(text)})
        return [type(part) for part in ast.walk(ast.parse(print_case(case, text).encode()))]

    assert statements(text) == statements("plain")


@st.composite
def views(draw):
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.complex64]))
    base = torch.arange(64).to(dtype)
    made = []
    for _ in range(draw(st.integers(1, 3))):
        shape = draw(st.lists(st.integers(0, 3), max_size=3))
        stride = [draw(st.integers(0, 7)) for _ in shape]
        view = base.as_strided(shape, stride, draw(st.integers(0, 9)))
        made.append(draw(st.sampled_from([view, view.detach(), view.conj(), view.clone()])))
    return made


def test_real_tensors_come_back_with_values_layout_and_aliasing(tmp_path):
    def facts(tensors):
        layouts = [
            (t.dtype, t.shape, t.stride(), t.storage_offset(), t.is_conj(), t.tolist()) for t in tensors
        ]
        full = [t.untyped_storage().data_ptr() for t in tensors if t.numel()]
        return layouts, [full.index(address) for address in full]

    @settings(max_examples=50)
    @given(views())
    def check(tensors):
        values, blobs = {f"x{n}": tensor for n, tensor in enumerate(tensors)}, Blobs((tmp_path,))
        inputs = save_values(values, blobs, Namer(values), ObjectNames())
        case = parse_case(print_case(Case(Function("graph", tuple(values), (), ()), inputs)))
        loaded = Loaded(case, blobs).inputs()
        assert facts([loaded[name] for name in values]) == facts(tensors)

    check()


@given(TEXTS)
def test_text_stays_inside_its_markdown(text):
    parse = MarkdownIt("commonmark").enable("table").parse
    assert [token.type for token in parse(f"{fenced(text)}\n\n---\n")] == ["fence", "hr"]
    cells = [token for token in parse(f"| a |\n|---|\n| {code_span('x' + text)} |") if token.type == "inline"]
    assert [child.type for child in cells[1].children] == ["code_inline"]


def test_a_printed_command_names_the_path_to_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    @settings(max_examples=40)
    @given(TEXTS.filter(lambda text: text.strip(".") and not {"/", "\0"} & set(text)))
    def check(name):
        command = next(line for line in next_steps(Path(name)) if line.startswith("  torch-repro minify"))
        echoed = subprocess.check_output(["sh", "-c", command.replace("torch-repro minify", "printf %s", 1)])
        assert Path(os.fsdecode(echoed)).absolute() == tmp_path / name
        assert not echoed.startswith(b"-")

    check()
