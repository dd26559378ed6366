from pathlib import Path

import pytest

from support.commands import capture, python, torch_repro

PROGRAM = Path(__file__).parent / "programs" / "stages.py"


def described(done):
    return [(r.manifest.stage, r.manifest.kind, r.manifest.verified) for r in done.repros]


def test_aten_graphs_forward_and_backward_with_a_warm_cache(tmp_path):
    assert python(PROGRAM, "forward_and_backward").status == 0
    done = capture(tmp_path, PROGRAM, "forward_and_backward", flags=["--stage", "aot"])
    assert described(done) == [("aot", "accuracy", True)] * 2, done.stderr
    assert [bool(repro.manifest.state.aten.get("is_backward")) for repro in done.repros] == [False, True]
    assert all("torch.ops.aten.relu.default" in repro.source for repro in done.repros)


@pytest.mark.slow
def test_compiled_autograd(tmp_path):
    done = capture(tmp_path, PROGRAM, "compiled_autograd")
    assert (described(done), done.reasons) == ([("aot", "accuracy", True)], []), done.stderr


def test_an_error_in_exports_tracing_is_a_repro_that_minifies(tmp_path):
    done = capture(tmp_path, PROGRAM, "untraceable")
    assert (done.status, described(done), done.reasons) == (1, [("source", "compile_error", True)], [])
    (repro,) = done.repros
    assert repro.manifest.suspects == (("stages.py:18",),)
    assert torch_repro("minify", repro.path).data["complete"]
    assert repro.fresh_minified().manifest.minified.standalone


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["compile_error", "accuracy", "runtime_error"])
def test_ahead_of_time(tmp_path, kind):
    done = capture(tmp_path, PROGRAM, "ahead_of_time", kind)
    assert described(done) == [("aoti", kind, True)], done.stderr
    if kind == "accuracy":
        assert torch_repro("minify", done.repros[0].path).data["ops_after"] == 1
        assert python(done.repros[0].path / "minified" / "standalone.py").status == 10
