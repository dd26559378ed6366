"""What `status` says of an upgrade, beside what the corpus's programs do on that torch."""

import argparse
from concurrent.futures import ThreadPoolExecutor

from benchmarks.running import TORCH_REPRO, Corpus, print_table, run
from support.environment import environment_for


def report(corpus: Corpus, args: argparse.Namespace) -> None:
    variables = environment_for(args.upgrade_to)

    def row(bug: str) -> dict[str, object] | None:
        if not (repro := corpus.repro(bug)):
            return None
        place = corpus.work / bug
        direct = run(["python", *corpus.program(bug, "--check")[1:]], place / "direct.log", variables)
        command = ["python", *TORCH_REPRO[1:], "status", "--json", "--toolchain", "installed", repro.path]
        (said,) = run(command, place / "upgrade.log", variables).data["repros"]
        seen = _change(corpus, bug, direct.status, direct.output)
        return {
            "bug": bug,
            "status says": said["change"],
            "the program": seen,
            "agree": said["change"] == seen,
        }

    bugs = [name for name in args.bugs or corpus.index if corpus.index[name]["kind"] != "none"]
    with ThreadPoolExecutor(args.parallel) as pool:
        rows = print_table(filter(None, pool.map(row, bugs)))
    print(f"- {sum(row['agree'] for row in rows)} of {len(rows)} agree on torch {args.upgrade_to}")


def _change(corpus: Corpus, bug: str, status: int | None, output: str) -> str:
    """A bug's file gives a piece of its error's text as SIGNATURE."""
    if not status:
        return "fixed"
    kind = corpus.index[bug]["kind"]
    text = "wrong result" if kind == "accuracy" else corpus.declared(bug, "SIGNATURE")
    return "kept" if (status < 0 if kind == "crash" else text in output) else "changed"
