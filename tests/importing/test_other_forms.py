"""Forms that this torch no longer writes, scripts that people have edited, and exported programs."""

import os

import pytest
import torch

import torch_repro
from importing.templates import FAILING, ONE_INPUT
from torch_repro._importing.sources import find_sources


def test_a_dynamo_script_of_2022_with_modules_on_cuda(script, do_import):
    path = script(
        setup="import torchdynamo\nfrom torchdynamo.testing import rand_strided",
        held="""
            self.self_conv = Conv2d(3, 2, kernel_size=(1, 1)).cuda()
            self.self_norm = BatchNorm2d(2).cuda()
        """,
        params="x : torch.Tensor",
        body="""
            self_conv = self.self_conv(x);  x = None
            self_norm = self.self_norm(self_conv);  self_conv = None
            self_norm += 1;  iadd = self_norm;  self_norm = None
            return (torch.relu(iadd),)
        """,
        tail=f"""
            args = [((2, 3, 4, 4), (48, 1, 12, 3), torch.float32, 'cuda', True)]
            args = [rand_strided(sh, st, dt, dev).requires_grad_(rg) for (sh, st, dt, dev, rg) in args]
            mod = Repro().cuda()
            opt_mod = torchdynamo.optimize("{FAILING}")(mod)
            with torch.cuda.amp.autocast(enabled=False):
                res = run_fwd_maybe_bwd(opt_mod, args)
        """,
    )
    done = do_import(path, "--device", "cpu")
    assert done.status == 0, done.err
    (repro,) = done.repros
    (x,) = torch_repro.load(repro.path).inputs()
    assert (x.stride(), x.requires_grad, repro.manifest.state.backward) == ((48, 1, 12, 3), True, True)
    assert "batch_norm(" in repro.source and "left out" not in done.err


@pytest.mark.parametrize(
    "arguments",
    [
        "args = [((4,), (1,), torch.float32, 'cpu')]\nargs = [rand_strided(*spec) for spec in args]",
        "args = []\nargs.append(rand_strided((4,), (1,), torch.float32, 'cpu'))",
    ],
)
def test_an_aten_script_of_2022(script, do_import, arguments):
    driver = "mod = make_fx(Repro())(*args)\ncompiled = compile_fx_inner(mod, args)\nexit(compiled(args))"
    path = script(
        "relu = torch.ops.aten.relu.default(x);  x = None\nreturn (relu,)",
        setup="torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = 'accuracy'",
        tail=f"{arguments}\n{driver}",
    )
    (repro,) = do_import(path).repros
    assert (repro.manifest.stage, repro.manifest.kind) == ("aot", "accuracy")


def test_a_launcher_of_2022_names_the_backend_to_its_minifier(script, reading):
    tail = """
        args = [rand_strided((4,), (1,), torch.float32, 'cpu')]
        mod = Repro()
        import functools
        from torch._dynamo.optimizations.backends import BACKENDS
        compiler_fn = BACKENDS["dynamo_minifier_backend"]
        dynamo_minifier_backend = functools.partial(compiler_fn, compiler_name="aot_eager")
        opt_mod = torch._dynamo.optimize(dynamo_minifier_backend)(mod)
        with torch.cuda.amp.autocast(enabled=True):
            opt_mod(*args)
    """
    state = reading(script(tail=tail)).case.state
    assert (state.backend, state.autocast) == ("aot_eager", {"cpu": "bfloat16"})


def test_variables_become_settings_and_are_not_set(script, reading):
    setup = """
        os.environ['TORCHINDUCTOR_FREEZING'] = '1'
        os.environ['TORCHINDUCTOR_CACHE_DIR'] = '/home/someone/cache'
        os.environ['TRITON_INTERPRET'] = '1'
        torch._inductor.config.post_grad_custom_pre_pass = <__main__.Pass object at 0x7f0000000000>
        torch._inductor.config.gone_long_ago = True
        torch._inductor.config.pattern_matcher = False
    """
    found = reading(script(setup=setup))
    assert found.case.state.settings == {"inductor.freezing": True, "inductor.pattern_matcher": False}
    assert found.case.state.env == {"TRITON_INTERPRET": "1"}
    assert all(
        any(name in note for note in found.notes) for name in ("post_grad_custom_pre_pass", "gone_long_ago")
    )
    assert "someone" not in str(dict(os.environ))


def test_symbols_that_an_older_script_never_sets_take_its_numbers(script, reading):
    arguments = """
        reader.symint(6)
        buf0 = reader.storage(None, 8*s0)
        reader.tensor(buf0, (Max(1, s0), 2), (1, s0), is_leaf=True)
    """
    case = reading(script("return (x.view(math_floor(n / 2), -1),)", "n, x", arguments=arguments)).case
    assert (case.symbols["s0"].value, case.inputs["x"].shape) == (6, ("max(1, s0)", 2))
    assert "math.floor" in [node.target for node in case.graph.nodes]


def test_a_graph_with_a_size_is_tried_dynamic_too_and_the_scripts_backend_is_copied(script, do_import):
    setup = """
        def picky(module, examples):
            if isinstance(examples[0], torch.SymInt):
                raise NotImplementedError("dynamic")
            return module
    """
    arguments = f"reader.symint(4)\n{ONE_INPUT}"
    path = script("return (x * n,)", "n, x", setup, arguments=arguments, keywords="backend=picky")
    (repro,) = do_import(path).repros
    assert "make.symbol(4)" in repro.source and "def picky" in repro.source


def test_inputs_of_one_missing_storage_stay_aliased(script, do_import):
    arguments = f"{ONE_INPUT}\nreader.tensor(buf0, (2,), storage_offset=2, is_leaf=True)"
    (repro,) = do_import(script(params="x, y", arguments=arguments)).repros
    x, y = torch_repro.load(repro.path).inputs()
    y.fill_(7)
    assert x.tolist()[2:] == [7, 7] != x.tolist()[:2]


@pytest.mark.parametrize(
    ("edit", "status", "problem"),
    [
        ({"keywords": "backend=None"}, 2, "choose one with --backend"),
        ({"keywords": "backend='nvfuser'"}, 2, "no backend `nvfuser`"),
        ({"keywords": f"backend={FAILING!r}, check_str='other'"}, 12, "without the text"),
        ({"body": "return (x +,)"}, 2, "script.py:13 has a syntax error"),
        ({"body": "for _ in x:\n    pass\nreturn x"}, 2, "script.py:13: `for _ in x:` is not straight-line"),
        ({"body": "return (self.gone,)"}, 2, "does not hold `self.gone`"),
        ({"body": "return (x @ torch.ones(3),)"}, 125, "fails without compiling too"),
        ({"held": "self.true_graph_0 = <lambda>()"}, 2, "subgraph `true_graph_0`"),
        ({"params": "x, y"}, 2, "takes 2 arguments, and the script makes 1"),
        ({"arguments": ONE_INPUT.replace("(4,)", "(5,)")}, 2, "outside its storage"),
        ({"arguments": ONE_INPUT.replace("16", "2**50").replace("(4,)", "(2**48,)")}, 2, "past the limit"),
    ],
)
def test_what_cannot_be_imported_gets_a_sentence(script, do_import, tmp_path, edit, status, problem):
    done = do_import(script(**edit))
    assert (done.status, problem in done.data["error"], "script.py" in done.data["error"]) == (
        status,
        True,
        True,
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("train.py", "import torch", "use `torch-repro capture`"),
        ("model.pt2", "cut", "cut short"),
        ("absent.py", None, "no such file"),
        (".", None, "holds none of torch's scripts"),
    ],
)
def test_what_is_no_script_gets_a_sentence(do_import, tmp_path, name, content, problem):
    if content:
        (tmp_path / name).write_text(content)
    done = do_import(tmp_path / name)
    assert (done.status, problem in done.err) == (2, True)


def test_of_a_minifiers_steps_the_smallest_is_taken(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for name in ("100.py", "9.py", "23.py"):
        (tmp_path / "checkpoints" / name).touch()
    assert [path.name for path in find_sources(tmp_path)] == ["9.py"]


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(3.0))

    def forward(self, x, *, more):
        return x * self.weight + more["bias"]


@pytest.mark.parametrize("with_inputs", [True, False])
def test_an_exported_program_keeps_weights_inputs_and_dynamic_sizes(reading, tmp_path, with_inputs):
    dynamic = {"x": {0: torch.export.Dim("batch")}, "more": {"bias": None}}
    program = torch.export.export(
        Scaled(), (torch.ones(5, 3),), {"more": {"bias": torch.ones(3)}}, dynamic_shapes=dynamic
    )
    if not with_inputs:
        program.example_inputs = None
    torch.export.save(program, tmp_path / "model.pt2")
    found = reading(tmp_path / "model.pt2")
    case = found.case
    assert (case.stage, len(case.graph.params), found.random_data) == ("aoti", 2, not with_inputs)
    assert [symbol.value for symbol in case.symbols.values()] == [5]
    assert len(case.blobs) == (3 if with_inputs else 1)


@pytest.mark.slow
def test_an_exported_program_with_a_real_bug(do_import, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, bias, a, b):
            return torch.add(bias, a @ b, alpha=3)

    torch.manual_seed(0)
    arguments = (torch.randn(4, 6), torch.randn(4, 5), torch.randn(5, 6))
    torch.export.save(torch.export.export(Model(), arguments), tmp_path / "model.pt2")
    if torch.allclose(torch.compile(Model())(*arguments), Model()(*arguments), atol=1e-4):
        pytest.skip("this torch has fixed the bug")
    done = do_import(tmp_path / "model.pt2")
    assert [(repro.manifest.stage, repro.manifest.kind) for repro in done.repros] == [("aoti", "accuracy")], (
        done.err
    )


@pytest.mark.parametrize(("system", "file"), [("bazel", "BUILD.bazel"), ("buck2", "BUCK")])
def test_the_build_system_can_be_chosen(script, do_import, system, file):
    (repro,) = do_import(script(), "--build-system", system).repros
    assert [path.name for path in repro.path.glob("BU*")] == [file]
