"""Scripts from other versions of torch and other machines, as bug reports hold them."""

import pytest
import torch

import torch_repro
from importing.templates import FAILING, ONE_INPUT, after_aot, declared
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import backends

ONLY_DYNAMIC = """
    def picky(module, examples):
        if any(isinstance(size, torch.SymInt) for node in module.graph.find_nodes(op="placeholder")
               for size in getattr(node.meta["example_value"], "shape", ())):
            raise NotImplementedError("dynamic")
        return module
"""


@pytest.fixture
def lowering_only(monkeypatch):
    """Inductor generates code and then stops, which spares the C++ compiler."""
    from torch._inductor.graph import GraphLowering

    def stop(*args, **kwargs):
        raise backends.StoppedBeforeBuild

    monkeypatch.setattr(GraphLowering, "_compile_to_module_lines", stop)


def test_a_healthy_graph_that_indexes_with_dynamic_sizes_does_not_fail(script, do_import, lowering_only):
    arguments = """
        buf0 = reader.storage(None, 20*s0)
        reader.tensor(buf0, (s0, 5), is_leaf=True)
        buf1 = reader.storage(None, 8*s1)
        reader.tensor(buf1, (s1,), dtype=torch.int64, is_leaf=True)
    """
    body = "return (torch.ops.aten._unsafe_index.Tensor(x, [at, torch.ops.aten.unsqueeze.default(at, 1)]),)"
    path = script(body, "x, at", "s0 = 7\ns1 = 2", tail=after_aot(arguments, "tracing_mode='symbolic'"))
    done = do_import(path)
    assert done.status == 12, done.err


def test_an_error_in_our_own_tracing_is_not_the_compilers(script, do_import, monkeypatch):
    monkeypatch.setattr(backends, "make_fx", lambda function: 1 / 0)
    done = do_import(script("return (torch.ops.aten.sin.default(x),)", tail=after_aot()))
    assert (done.status, "cannot be traced: ZeroDivisionError" in done.err) == (125, True)


def test_inductors_own_random_numbers_are_no_failure(script, do_import, lowering_only):
    body = """
        seeds = torch.ops.prims.inductor_seeds.default(1, device(type='cpu'))
        seed = torch.ops.prims.inductor_lookup_seed.default(seeds, 0)
        return (torch.ops.aten.mul.Tensor(x, torch.ops.prims.inductor_random.default([4], seed, 'rand')),)
    """
    done = do_import(script(body, tail=after_aot()))
    assert (done.status, "only errors are looked for" in done.err) == (12, True)


def test_an_operator_that_is_decomposed_by_now_is_no_failure(script, do_import, lowering_only):
    done = do_import(script("return (torch.ops.aten.hardswish.default(x),)", tail=after_aot()))
    assert (done.status, "decomposes aten.hardswish" in done.err) == (12, True)


@pytest.mark.parametrize(
    ("mode", "flags", "status"),
    [
        ("symbolic", [], 0),
        ("real", [], 12),
        ("symbolic", ["--tracing-mode", "real"], 12),
        ("real", ["--tracing-mode", "symbolic"], 0),
    ],
)
def test_the_scripts_tracing_mode_holds_unless_a_flag_gives_another(script, do_import, mode, flags, status):
    keywords = f"backend=picky, tracing_mode={mode!r}"
    arguments = f"reader.symint(4)\n{ONE_INPUT}"
    done = do_import(
        script("return (x * n,)", "n, x", ONLY_DYNAMIC, arguments=arguments, keywords=keywords), *flags
    )
    assert done.status == status, done.err
    assert all("make.symbol(4)" in repro.source for repro in done.repros)
    assert ("try --tracing-mode symbolic" in done.err) == (mode == "real" and not flags)


def pooled(x):
    return torch.nn.functional.max_pool2d(x, (3, 2), (2, 1), (1, 0), return_indices=True)


def upsampled_gradient(x):
    return (torch.nn.functional.avg_pool2d(x, 2) * 4,)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            """
            both = torch.ops.prims._low_memory_max_pool2d_with_offsets.default(x, [3, 2], [2, 1], [1, 0], [1, 1], False)
            at = torch.ops.prims._low_memory_max_pool2d_offsets_to_indices.default(both[1], 2, 4, [2, 1], [1, 0])
            return (both[0], at)
            """,
            pooled,
        ),
        (
            "return (torch.ops.aten.upsample_nearest2d_backward.vec(x, None, [1, 1, 3, 2], [2.0, 2.0]),)",
            upsampled_gradient,
        ),
        ("return (torch.ops.aten.view.SymInt(x, [24]),)", lambda x: (x.flatten(),)),
        (
            "return (torch.ops.prims.inductor_masked_scatter_with_index.default(x, x > 0, x, -x),)",
            lambda x: (x.masked_scatter(x > 0, -x),),
        ),
        (
            """
            seed = torch.ops.prims.philox_seed_like.default(x)
            return (torch.ops.prims.philox_rand_like.default(x, seed, 0) < 1,)
            """,
            lambda x: (torch.ones_like(x, dtype=torch.bool),),
        ),
    ],
    ids=["max pool", "upsample", "SymInt", "masked scatter", "philox"],
)
def test_a_renamed_operator_computes_what_it_did(script, reading, body, expected):
    case = reading(script(body, tail=after_aot(declared(((1, 1, 6, 4), torch.float32))))).case
    loaded = Loaded(case, Blobs(()))
    values = loaded.inputs()
    torch.testing.assert_close(loaded.module(values)(values["x"]), expected(values["x"]))


@pytest.mark.parametrize(
    ("operator", "setup", "says"),
    [
        ("shop.halve.default", "", "`shop::halve` is not registered: import the library that registers it"),
        ("shop.halve", "import shop_ops", "the script's `import shop_ops` fails here"),
        ("aten.sin.long_gone", "", "no operator `aten.sin.long_gone`: import the script under the version"),
    ],
)
def test_a_missing_operator_is_named_with_its_line(script, do_import, operator, setup, says):
    done = do_import(script(f"y = torch.ops.{operator}(x)\nreturn (y,)", setup=setup))
    assert (done.status, "script.py:13: " in done.err, says in done.err) == (2, True, True)


def test_a_library_that_torch_registers_late_is_imported_by_the_repro(script, reading):
    body = (
        "return (torch.ops.quantized_decomposed.quantize_per_tensor.default(x, 0.1, 0, 0, 255, torch.uint8),)"
    )
    assert "torch.ao.quantization.fx._decomposed" in reading(script(body)).case.imports


@pytest.mark.parametrize("kind", ["npu", "hpu", "xla", "mtia", "privateuseone", "xpu", "homemade"])
def test_any_device_moves_and_says_so_when_it_is_not_moved(script, do_import, kind):
    path = script(
        f"return (torch.relu(x + self.one + torch.ones(4, device=device(type={kind!r}, index=1))),)",
        held=f"self.register_buffer('one', torch.ones(4, device='{kind}:1').{kind}())",
        arguments=ONE_INPUT.replace("16", f"16, device=device(type={kind!r}, index=1)"),
    )
    done = do_import(path)
    assert (done.status, f"`{kind}`" in done.err, "--device cpu" in done.err) == (125, True, True)
    (repro,) = do_import(path, "--device", "cpu").repros
    assert f"{kind}:" not in repro.source and f'"{kind}"' not in repro.source
    assert torch_repro.load(repro.path).inputs()[0].device.type == "cpu"


@pytest.mark.parametrize("form", ["Good:\n```python\n{}\n```\nBad:\n```python\n{}\n```\n", "{}\n\n{}"])
def test_each_script_of_a_paste_is_imported(script, do_import, tmp_path, form):
    texts = [
        script(f"return (torch.{op}(x),)", keywords=f"backend={FAILING!r}").read_text()
        for op in ("sin", "relu")
    ]
    (paste := tmp_path / "report.md").write_text(form.format(*texts))
    done = do_import(paste)
    assert (done.status, "holds 2 scripts" in done.err) == (0, True)
    (repro,), (skipped,) = done.repros, done.data["skipped"]
    assert "relu" in repro.source and "does not fail" in skipped["reason"]
