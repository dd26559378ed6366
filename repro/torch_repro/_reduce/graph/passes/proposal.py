"""What the passes over graphs share. `_search/passes.py` says what a pass is.

A proposed graph is well-formed: every name that it reads is declared, so that it prints. It may still fail in eager.
"""

import functools
from collections.abc import Callable, Hashable, Iterator

from torch_repro._case.case import Case
from torch_repro._case.edit import without_unused
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import Pass, Proposal, chunks

Proposals = Iterator[Proposal[Case]]
GraphPass = Pass[GraphView, Case]
Edit = Callable[[Case], Case]


def in_chunks(case: Case, edits: dict[Hashable, Edit]) -> Proposals:
    """Proposes all the edits at once, then each half of them, and so on.

    Most edits do not matter to the bug, so one verdict usually settles many.
    """
    for chunk in chunks(list(edits)):
        edited = functools.reduce(lambda so_far, name: edits[name](so_far), chunk, case)
        yield Proposal(frozenset(chunk), without_unused(edited))
