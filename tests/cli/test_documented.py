"""What the docs offer exists: each command, its Bazel target, its flags and each attribute of a rule."""

import argparse
import re

import pytest

from support.commands import TESTS, python
from torch_repro._build_entry.start import _declarations
from torch_repro._cli.main import _parser
from torch_repro._cli.script import NEEDLESS

ROOT = TESTS.parent
PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
FLAG = re.compile(r"(?<![\w=-])--[a-z][a-z-]*[a-z](?![\w-])")
# Most of Bazel's flags have underscores, and are not taken for flags here.
OF_OTHER_PROGRAMS = {
    "bazel": ["--batch", "--config"],
    "buck2": ["--show-output"],
    "git": ["--prefix"],
    "mypy": ["--strict"],
    "the corpus": ["--check", "--training"],
    "torchrun": ["--nproc-per-node"],
}


def flags_by_command():
    (commands,) = (action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {name: set(parser._option_string_actions) for name, parser in commands.choices.items()}


def code_in(page):
    """Each line of a code block, and each span of inline code."""
    parts = page.split("```")
    lines = [line.partition(" # ")[0] for block in parts[1::2] for line in block.splitlines()]
    return lines + [span for text in parts[::2] for span in re.findall(r"`([^`]+)`", text)]


@pytest.mark.parametrize("page", PAGES)
def test_a_command_takes_the_flags_that_it_is_shown_with(page):
    accepted = flags_by_command()
    usage = re.compile(rf"(?:^|torch-repro |//repro:|repro -- |:x -- )({'|'.join(accepted)})(?: --)? (.*)")
    for found in filter(None, map(usage.search, code_in(PAGES[page]))):
        ours = re.split(r"(?:^|\s)(?:-- )?(?:python|torchrun|pytest) ", found[2])[0]
        # The Bazel driver takes this one before the command sees its arguments.
        assert set(FLAG.findall(ours)) <= {*accepted[found[1]], "--bazel-flag"}, found[0]


@pytest.mark.parametrize("page", PAGES)
def test_every_flag_is_some_programs(page):
    sources = [path for path in ROOT.glob("tools/**/*") if path.is_file() and path.suffix in ("", ".py")]
    sources.append(ROOT / "repro/torch_repro/_cli/pytest_plugin.py")
    known = {flag for path in sources for flag in FLAG.findall(path.read_text())}
    known = known.union(NEEDLESS, *OF_OTHER_PROGRAMS.values(), *flags_by_command().values())
    assert set(FLAG.findall(PAGES[page])) - known == set()


def test_every_command_exists_and_has_a_bazel_target():
    table = PAGES["commands.md"].partition("\n## ")[0]
    listed = set(re.findall(r"^\| `([a-z-]+)", table, re.MULTILINE))
    assert "gate" in listed and listed <= set(flags_by_command())
    labels = {name for page in PAGES.values() for name in re.findall(r"//repro:([a-z_]+)(?![\w.])", page)}
    assert listed | labels <= set(re.findall(r'"([a-z_]+)"', (ROOT / "repro/BUILD.bazel").read_text()))


def test_the_rule_reference_is_what_the_rules_say():
    assert python(ROOT / "tools/rule-reference").stdout == PAGES["rules.md"]
    assert "| `max_recompiles` | `None` | Fail on more" in PAGES["rules.md"]


def test_compile_test_passes_only_flags_that_its_command_takes():
    macros = [(ROOT / f"repro/private/{name}.bzl").read_text() for name in ("compile_test", "command")]
    assert {"--known", "--max-recompiles"} <= (passed := set(re.findall(r'"(--[a-z-]+)', "".join(macros))))
    assert passed <= flags_by_command()["compile-test"] | set(_declarations()._option_string_actions)
