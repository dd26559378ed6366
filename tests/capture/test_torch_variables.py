import pytest

from support.commands import capture
from torch_repro._capture.options import CaptureOptions
from torch_repro._capture.torch_variables import take_over
from torch_repro._errors import ReproError


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, CaptureOptions()),
        ({"TORCHDYNAMO_REPRO_AFTER": "aot"}, CaptureOptions(stage="aot")),
        (
            {"TORCHDYNAMO_REPRO_AFTER": "dynamo", "TORCHDYNAMO_REPRO_LEVEL": "4"},
            CaptureOptions(stage="dynamo"),
        ),
        *(({"TORCHDYNAMO_REPRO_LEVEL": level}, CaptureOptions(accuracy=False)) for level in "123"),
        ({"TORCHDYNAMO_REPRO_FORWARD_ONLY": "1"}, CaptureOptions(backward=False)),
        ({"TORCHDYNAMO_REPRO_IGNORE_NON_FP": "1"}, CaptureOptions()),
        (
            {"DUMP_AOTI_MINIFIER": "1", "AOTINDUCTOR_REPRO_LEVEL": "1"},
            CaptureOptions(stage="aoti", accuracy=False),
        ),
    ],
)
def test_each_variable_sets_an_option_says_so_and_does_not_reach_the_program(variables, expected):
    said = []
    assert take_over(CaptureOptions(), variables | {"HOME": "here"}, said.append) == (
        expected,
        {"HOME": "here"},
    )
    assert bool(said) == bool(variables)


def test_a_flag_wins():
    assert (
        take_over(CaptureOptions(stage="dynamo"), {"TORCHDYNAMO_REPRO_AFTER": "aot"}, print)[0].stage
        == "dynamo"
    )


@pytest.mark.parametrize("name", ["TORCHDYNAMO_REPRO_AFTER", "TORCHDYNAMO_REPRO_LEVEL"])
def test_a_bad_value_is_named(name):
    with pytest.raises(ReproError, match=f"{name} must be one of .*, not 'inductor'"):
        take_over(CaptureOptions(), {name: "inductor"}, print)


def test_the_command_reads_them(tmp_path):
    program = "import os; print('seen:', os.environ.get('TORCHDYNAMO_REPRO_AFTER'))"
    done = capture(tmp_path, "-c", program, TORCHDYNAMO_REPRO_AFTER="aot")
    assert "chooses --stage aot" in done.stderr
    assert "seen: None" in done.stdout


@pytest.mark.slow
def test_the_repro_has_their_stage_and_torch_writes_none(tmp_path):
    program = (
        "import torch\n"
        "options = {'cpp.inject_relu_bug_TESTING_ONLY': 'accuracy'}\n"
        "torch.compile(lambda x: x.sin().relu(), options=options)(torch.randn(8))"
    )
    variables = {"TORCHDYNAMO_REPRO_AFTER": "aot", "TORCHDYNAMO_REPRO_LEVEL": "4"}
    done = capture(tmp_path / "out", "-c", program, cwd=tmp_path, **variables)
    assert done.status == 10, done.stderr
    assert [(repro.manifest.stage, repro.manifest.kind) for repro in done.repros] == [("aot", "accuracy")]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
