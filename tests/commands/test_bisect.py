import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.releases import OWN, index  # noqa: F401
from targets.samples import write_files, write_minified
from torch_repro._cli.main import main
from torch_repro._commands import releases
from torch_repro._commands.bisect import search
from torch_repro._report.markdown import with_releases

LETTERS = {"p": "passed", "r": "reproduced", "d": "different", "u": "unjudged", "i": "invalid"}


def searched(history):
    """`history` has a letter for the verdict of each release. They are named by their positions."""
    asked = []

    def judge(release):
        asked.append(release)
        return LETTERS[history[int(release)]]

    return search(list(map(str, range(len(history)))), judge), asked


@pytest.mark.parametrize(
    ("history", "changed_in", "says"),
    [
        ("pprr", "2", "It works in torch 1, and fails in 2."),
        ("rrrp", "3", "It fails in torch 2, and works in 3."),
        ("rddp", "1", "It fails in torch 0, and fails in another way in 1."),
        ("uprru", "2", "It works in torch 1, and fails in 2."),
        ("puir", "3", "It works in torch 0, and fails in 3. It could not be judged in between, on 1, 2."),
        ("rrru", None, "It fails in both torch 0 and 2."),
        ("uru", None, "Fewer than two of these releases could be judged, so there is nothing to compare."),
    ],
)
def test_it_says_what_it_saw(history, changed_in, says):
    result, _ = searched(history)
    assert (result.changed_in, result.sentence) == (changed_in, says)


@settings(derandomize=True, database=None)
@given(st.integers(1, 60), st.integers(1, 60), st.sets(st.integers(1, 118), max_size=6))
def test_it_finds_the_first_judged_release_after_the_change_in_few_steps(before, after, broken):
    history = ["r"] * before + ["p"] * after
    broken = {position for position in broken if position < len(history) - 1}
    history = ["u" if position in broken else letter for position, letter in enumerate(history)]
    result, asked = searched(history)
    assert result.changed_in == str(history.index("p"))
    assert len(set(asked)) == len(asked) <= 2 + math.ceil(math.log2(len(history) - 1)) + 2 * len(broken)
    assert list(result.verdicts) == sorted(asked, key=int)


def test_a_report_keeps_only_the_latest_result():
    report = "# Title\n\n### Versions\n\n```\ntorch: 2.13.0\n```\n"
    again = with_releases(with_releases(report, "One."), "Two.")
    assert again == with_releases(report, "Two.")
    assert "### Versions\n\n**Bisected over releases.** Two.\n\n```" in again


@pytest.mark.usefixtures("index")
def test_releases_are_installed_kept_and_judged_with_the_minified_form(tmp_path, capsys):
    fixed_in_3 = 'assert torch.__version__ >= "3" or exec(\'raise NotImplementedError("no lowering")\')'
    minified = write_minified(write_files(tmp_path / "x", "1 / 0"), fixed_in_3)
    (minified.path / "report.md").write_text("### Versions\n")
    assert main(["bisect", str(tmp_path / "x"), "--from", OWN, "--to", "3.0.0", "--json"]) == 0
    said = capsys.readouterr()
    assert json.loads(said.out.splitlines()[-1]) == {
        "changed_in": "3.0.0",
        "verdicts": {OWN: "reproduced", "3.0.0.dev20270101": "unjudged", "3.0.0": "passed"},
    }
    assert said.err.index("may install 2 releases, or up to 12 GB") < said.err.index("Installing")
    assert "no libcudnn" in said.err
    assert f"It fails in torch {OWN}, and works in 3.0.0." in (minified.path / "report.md").read_text()
    assert [releases.is_installed(release) for release in (OWN, "3.0.0")] == [False, True]


@pytest.mark.parametrize(
    ("oldest", "newest", "says"),
    [("2.9.0", "3.0.0", "--from 2.9.0 is not among"), ("3.1.0", "3.0.0", "must be an older release")],
)
@pytest.mark.usefixtures("index")
def test_a_bad_range_gets_a_sentence(tmp_path, capsys, oldest, newest, says):
    assert main(["bisect", str(write_files(tmp_path / "x").path), "--from", oldest, "--to", newest]) == 2
    assert says in capsys.readouterr().err
