"""The command behind the compile_test rule. Its programs use the eager backend, so no C++ is built."""

from xml.etree import ElementTree

import pytest

from support.commands import torch_repro
from targets.samples import write_files

PROGRAM = """\
import os
import torch

@torch.compile(backend="eager", dynamic=False)
def step(x):
    x = x.sin()
    print("halfway")
    return x.sum()

step(torch.ones(2))
step(torch.ones(3))
assert "XML_OUTPUT_FILE" not in os.environ
"""


def compile_test(tmp_path, *flags):
    (tmp_path / "train.py").write_text(PROGRAM)
    xml = tmp_path / "test.xml"
    xml.write_text("<testsuites/>")
    done = torch_repro("compile-test", *flags, "--", "python", "train.py", cwd=tmp_path, XML_OUTPUT_FILE=xml)
    (entry,) = ElementTree.parse(xml).find("testsuite/testcase")
    return done, entry


def test_a_passed_limit_is_red_and_is_counted_as_explain_counts(tmp_path):
    write_files(tmp_path / "old")
    done, entry = compile_test(
        tmp_path, "--max-graph-breaks=0", "--max-recompiles=1", "--known=old/repro.yaml"
    )
    assert "Known failure, no longer seen: old." in entry.text
    assert (done.status, entry.tag, done.data["graphs"]) == (10, "failure", 4), done.stderr
    assert done.data["passed_limits"] == [
        "The program has 1 graph break, more than --max-graph-breaks 0.",
        "The program has 2 recompiles, more than --max-recompiles 1.",
    ]
    assert "Graph break at train.py:7 in step" in entry.text
    assert "exited" not in entry.text


@pytest.mark.slow
def test_within_the_limits_it_is_green(tmp_path):
    done, entry = compile_test(tmp_path, "--max-graph-breaks=1", "--max-recompiles=2")
    assert (done.status, entry.tag) == (0, "system-out"), done.stderr


def test_a_known_repro_that_cannot_be_read_is_red_in_the_xml_too(tmp_path):
    done, entry = compile_test(tmp_path, "--known=gone/repro.yaml")
    assert (done.status, entry.tag, "gone/repro.yaml" in entry.text) == (2, "error", True)
