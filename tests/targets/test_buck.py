import shutil
import subprocess

import pytest
import starlark

from targets.buck import ROOT, Package
from targets.samples import DIGEST, write_sample
from torch_repro._store.repro import Repro
from torch_repro._workers.launch import installed_torch

TORCH = installed_torch()
GPU = {"gpu_constraint": "//platforms:gpu", "gpu_properties": '{"Pool": "gpu"}'}


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "x"


def evaluate(directory, config=GPU, **fields):
    if not directory.exists():
        write_sample(directory, build_system="buck2", **({"torch": TORCH} | fields))
    return Package(directory, toolchains=f"{TORCH}=//third_party:torch 9.0=//third_party:next", **config)


def test_the_four_targets_have_the_blobs_and_the_toolchain(directory):
    targets = evaluate(directory).targets
    public = {name: target["rule"] for name, target in targets.items() if not name.startswith("_")}
    assert public == {
        "x": "command_alias",
        "x.analyze": "genrule",
        "x.minify": "genrule",
        "x.test": "sh_test",
    }
    assert f"storages/{DIGEST}" in targets["x.test"]["resources"]
    assert targets["_x.program"]["deps"] == ["rules_repro//repro:engine", "//third_party:torch"]
    assert targets["x.test"]["remote_execution"] is None
    assert targets["x.minify"]["exec_compatible_with"] == []


def test_a_cuda_repro_asks_for_a_gpu(directory):
    targets = evaluate(directory, device="cuda").targets
    assert targets["x.test"]["remote_execution"] == {
        "capabilities": {"Pool": "gpu"},
        "use_case": "buck2-default",
    }
    actions = [target for target in targets.values() if "manual" in target["labels"]]
    assert [action["exec_compatible_with"] for action in actions] == [["//platforms:gpu"]] * 5


def test_a_local_only_repro_stays_local(directory):
    targets = evaluate(directory, device="cuda", local_only=True).targets
    assert targets["x.test"]["remote_execution"] == "disabled"
    assert targets["_x.round1"]["cacheable"] is False
    assert "uses_local_filesystem_abspaths" in targets["_x.round1"]["labels"]


def test_a_manifest_that_became_local_only_stops_everything_that_would_upload_it(directory, capfd):
    evaluate(directory)
    with (directory / "repro.yaml").open("a") as manifest:
        manifest.write("local_only: true\n")
    package = evaluate(directory)
    assert "uses_local_filesystem_abspaths" in package.targets["_x.may_travel"]["labels"]
    for inputs in ("_x.files", "_x.gated"):
        with pytest.raises(subprocess.CalledProcessError):
            package.build(inputs)
        assert "needs local_only = True" in capfd.readouterr().err


def test_a_cpu_gate_can_run_remotely(directory):
    targets = evaluate(directory, GPU | {"cpu_properties": '{"Pool": "cpu"}'}).targets
    assert targets["x.test"]["remote_execution"]["capabilities"] == {"Pool": "cpu"}


def test_building_everything_need_not_minify(directory):
    def actions(config):
        targets = evaluate(directory, config).targets
        assert all("torch_repro" in target["labels"] for target in targets.values())
        return [name for name, target in targets.items() if "manual" in target["labels"]]

    assert "x.minify" in actions({})
    assert actions({"actions": "false"}) == []
    shutil.rmtree(directory / "storages")
    assert actions({}) == []


def test_an_undeclared_torch_says_what_to_declare(directory):
    with pytest.raises(starlark.StarlarkError, match=r"add 1\.0=LABEL to `toolchains`"):
        evaluate(directory, torch="1.0")


def test_a_setting_chooses_another_toolchain_and_it_is_checked(directory):
    package = evaluate(directory, {"toolchain": "9.0"})
    assert package.targets["_x.program"]["deps"][1] == "//third_party:next"
    done = package.run("x")
    assert done.returncode == 125
    assert f"asks for torch 9.0, and its Python has {TORCH}" in done.stderr


def test_the_engine_is_a_library():
    engine = Package(ROOT / "repro").targets["engine"]
    assert "torch_repro/_build_entry/start.py" in engine["srcs"]
    assert "torch_repro/py.typed" in engine["resources"]


def test_the_commands_run_gate_and_minify(directory):
    package = evaluate(directory, {"queries_per_round": "100"})
    assert package.run("x").returncode == 10
    gate = package.run("x.test")
    assert (gate.returncode, gate.stdout.partition(":")[0]) == (0, "The known bug is still there")
    record = Repro.open(package.build("x.minify")).manifest.minified
    assert (record.complete, record.ops_after) == (True, 1)


def test_a_checkout_without_blobs_is_told_so(directory):
    evaluate(directory)
    shutil.rmtree(directory / "storages")
    done = evaluate(directory).run("x.test")
    assert done.returncode == 2
    assert f"{DIGEST} is missing" in done.stdout
