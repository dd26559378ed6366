"""Writes the result of a test command as JUnit XML, for CI systems to show."""

import argparse
import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from torch_repro._errors import Exit

# Bazel sets this to the path from which it reads the report.
FILE_VARIABLE = "XML_OUTPUT_FILE"
TEST_COMMANDS = ("gate", "compile-test")

_UNFINISHED = "The test started and did not finish: it was killed, or is still running."
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_junit(path: Path | None, name: str, status: int, message: str) -> None:
    """Writes a report of one test to `path`, or else to the file that Bazel names, if there is one.

    A test that could not be judged is reported as an error, and any other that did not pass as a failure.
    """
    if not (file := path or os.environ.get(FILE_VARIABLE)):
        return
    name, message = (_NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text) for text in (name, message))
    error = status in (Exit.BAD_INPUT, Exit.UNJUDGED)
    failure = status != Exit.OK and not error
    suites = ElementTree.Element("testsuites")
    counts = {"tests": "1", "failures": str(int(failure)), "errors": str(int(error))}
    suite = ElementTree.SubElement(suites, "testsuite", counts, name=name)
    case = ElementTree.SubElement(suite, "testcase", name=name, classname="torch_repro")
    if error or failure:
        tag = "error" if error else "failure"
        ElementTree.SubElement(case, tag, message=message.partition("\n")[0]).text = message
    else:
        ElementTree.SubElement(case, "system-out").text = message
    content = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    try:
        Path(file).write_bytes(content)
    except PermissionError:
        # A report that an earlier job left read-only must not be taken for the result of this run.
        if not os.path.isfile(file):
            raise
        os.unlink(file)
        Path(file).write_bytes(content)


class Report:
    """Writes the XML file of a test command that ends without a result of its own, as when it crashes or is killed.

    The file is looked up before the arguments are checked, because a bad argument has to be reported too. For any
    other command, and for a test with no XML file, the methods do nothing.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        self._file: Path | None = None
        self.name = os.environ.get("TEST_TARGET", "torch-repro")
        if argv and argv[0] in TEST_COMMANDS:
            parser = argparse.ArgumentParser(add_help=False)
            parser.add_argument("--junit", nargs="?")
            parser.add_argument("-h", "--help", action="store_true")
            # What follows a compile test's flags belongs to its program.
            given = parser.parse_known_args(argv[1:] if argv[0] == "gate" else [])[0]
            if not given.help and (file := given.junit or os.environ.get(FILE_VARIABLE)):
                self._file = Path(file).absolute()

    def start(self) -> None:
        """Records an error until the result replaces it, because a killed process can write nothing.

        A pipe cannot be overwritten, so it gets only the result.
        """
        if self._file and (self._file.is_file() or not self._file.exists()):
            self.fail(_UNFINISHED)

    def fail(self, reason: str) -> None:
        # If the file cannot be written, the command says so when it has a result.
        with contextlib.suppress(OSError):
            if self._file:
                write_junit(self._file, self.name, Exit.UNJUDGED, reason)
