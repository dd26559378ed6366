import argparse
import json
from pathlib import Path

from torch_repro._cli.terminal import Outcome
from torch_repro._commands.push import push, store_url
from torch_repro._errors import Exit
from torch_repro._store.repro import Repro
from torch_repro._targets.workspace import BLOB_INDEX
from torch_repro._words import count

HELP = "copy blobs to a store, from which Bazel fetches them in other checkouts"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repros", type=Path, nargs="+", metavar="REPRO")
    parser.add_argument("--to", required=True, metavar="STORE", help="a directory, or a URL that takes PUT")


def execute(args: argparse.Namespace) -> Outcome:
    sent = push([Repro.open(path) for path in args.repros], args.to)
    text = f"""\
Sent {count(sent, "new blob")}. Commit {BLOB_INDEX} and the BUILD files. MODULE.bazel needs, once:

    repro = use_extension("@rules_repro//repro:extensions.bzl", "repro")
    repro.blob_store(index = "//:{BLOB_INDEX}", urls = [{json.dumps(store_url(args.to))}])
    use_repo(repro, "torch_repro_blobs")"""
    if store_url(args.to).startswith("http"):
        text += "\n\nIf that store is a build cache, it may evict these blobs. Nothing can rebuild them: keep a copy."
    return Outcome(Exit.OK, text, {"sent": sent})
