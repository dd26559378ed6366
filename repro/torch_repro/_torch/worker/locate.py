"""Finds the operations that a wrong result comes from.

Parts of the graph are compiled side by side, each fed with eager's values. So no part inherits an error, and only
one that holds a cause goes wrong. The parts are first stretches, which are runs of consecutive nodes from one file
and module, and then single operations.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch_repro._case import causes
from torch_repro._case.case import Case
from torch_repro._case.cut import cut, followers, mode_changes, separate
from torch_repro._case.graph import Node
from torch_repro._case.regions import Inlined
from torch_repro._case.side_by_side import side_by_side
from torch_repro._case.trace import Trace
from torch_repro._failures.phases import EAGER
from torch_repro._store.blobs import Blobs
from torch_repro._store.files import scratch
from torch_repro._store.manifest import Cause, KindName
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.errors import machine
from torch_repro._torch.worker.bodies import called_bodies
from torch_repro._torch.worker.comparison import compare
from torch_repro._torch.worker.reference_runs import ReferenceRuns
from torch_repro._torch.worker.tracer import trace
from torch_repro._torch.worker.tracker import tracker

_MOST_NARROWED = 8
# Leaving out each of n operations in turn compiles about n * n operations, so n is limited.
_MOST_LEFT_OUT = 10
_BYTES_AT_ONCE = 256 << 20

Part = list[Node]


@dataclass(frozen=True)
class LocateOptions:
    """Says which kind of wrong result to look for, and how strictly to compare.

    `recorded` has the causes of the repro that is replayed. A part that is one of them is not narrowed.
    """

    kind: KindName
    strict: bool
    recorded: tuple[Cause, ...]


def locate(loaded: Loaded, wrong: Sequence[str], options: LocateOptions) -> dict[Cause, tuple[str, ...]]:
    """Returns each cause with the names of its nodes. `wrong` names the outputs and inputs that came out wrong."""
    with scratch() as directory:
        blobs = Blobs((directory, *loaded.blobs.directories))
        return dict(_Locator(loaded.case, blobs, options).causes(wrong))


class _Locator:
    def __init__(self, case: Case, blobs: Blobs, options: LocateOptions) -> None:
        self._original, self._blobs, self._options = case, blobs, options
        self._inlined = Inlined.of(case)
        self._case = self._inlined.case
        self._needs_regions = False

    def causes(self, wrong: Sequence[str]) -> Iterator[tuple[Cause, tuple[str, ...]]]:
        parts = self._wrong_stretches() or causes.connected_groups(self._original, wrong)
        # The layers of a model repeat one stretch, and with it one bug.
        distinct = {causes.cause_of(self._case, part): part for part in reversed(parts)}
        for number, (wide, part) in enumerate(reversed(distinct.items())):
            narrow = {}
            if number < _MOST_NARROWED and not self._is_recorded(wide):
                with machine.tolerating_errors():
                    narrow = dict(self._narrowed(part))
            for cause, names in (narrow or {wide: tuple(node.name for node in part)}).items():
                yield replace(cause, around=wide.ops if wide.ops != cause.ops else ()), names

    def _is_recorded(self, cause: Cause) -> bool:
        return any(set(cause.ops) <= set(recorded.ops) for recorded in self._options.recorded)

    @functools.cached_property
    def _trace(self) -> Trace:
        return trace(Loaded(self._case, self._blobs))

    def _wrong_stretches(self) -> list[Part]:
        """Returns the parts that go wrong when the graph is cut into stretches.

        It cuts by module, then by file only, since a bug may span two modules, as folding a convolution does. It
        then tries both with the regions restored, since a bug may need the checkpoint around it.
        """
        fine, coarse = (causes.stretches(self._case, by_module=by_module) for by_module in (True, False))
        has_regions = bool(self._inlined.within)
        attempts = itertools.product(
            [False, True] if has_regions else [False], [fine] if fine == coarse else [fine, coarse]
        )
        for needs_regions, stretches in attempts:
            self._needs_regions = needs_regions
            if len(stretches) > 1 or (has_regions and not needs_regions):
                # Cutting the graph may hide the bug, or run into another.
                with machine.tolerating_errors():
                    if parts := self._wrong_parts(stretches):
                        return parts
        return []

    def _wrong_parts(self, stretches: list[list[str]]) -> list[Part]:
        probe = separate(self._case, self._trace, stretches)
        memories = {memory for written in self._trace.writes.values() for memory in written}
        written = {name for name in self._case.tensors if self._trace.memories(name) & memories}
        parts = causes.connected(probe, self._wrong_names(self._as_compiled(probe)), written=written)
        nodes = {node.name: node for node in self._case.graph.nodes}
        return [[nodes[node.name] for node in part if node.name in nodes] for part in parts]

    def _as_compiled(self, part: Case) -> Case:
        return self._inlined.restored(part) if self._needs_regions else part

    def _wrong_names(self, case: Case) -> list[str]:
        loaded = Loaded(case, self._blobs)
        with tracker.during(EAGER):
            references = ReferenceRuns(loaded)
        found = compare(loaded, references, self._options.strict)
        return [effect.name for effect in found[1]] if found and found[0] == self._options.kind else []

    def _narrowed(self, part: Part) -> Iterator[tuple[Cause, tuple[str, ...]]]:
        part = self._operations(part)
        alone = (
            self._wrong_among([[node] for node in part]) if 1 < len(part) <= causes.LONGEST_STRETCH else []
        )
        rest = [node for node in part if [node] not in alone]
        # What is left may hold a second bug, which takes several operations.
        spanning = [self._needed(rest)] if not alone or (len(rest) > 1 and self._wrong_among([rest])) else []
        for narrow in filter(None, [*alone, *spanning]):
            inner = dict(self._in_bodies(narrow[0])) if len(narrow) == 1 else {}
            yield from (inner or {causes.cause_of(self._case, narrow): tuple(n.name for n in narrow)}).items()

    def _operations(self, part: Part) -> Part:
        """Drops the nodes that compute nothing: those that pick from a tuple, or enter and leave autocast."""
        if len(part) < 2:
            return part
        idle = {*followers(self._case.graph, self._trace), *mode_changes(self._case.graph, self._trace)}
        return [node for node in part if node.name not in idle]

    def _needed(self, part: Part) -> Part:
        """Narrows a wrong part to the operations without which it is right."""
        while len(part) > _MOST_LEFT_OUT:
            half = (len(part) + 1) // 2
            windows = self._wrong_among(
                [part[start : start + half] for start in (0, half // 2, len(part) - half)]
            )
            if not windows:
                return part
            part = windows[0]
        if len(part) < 3:
            return part
        without = [[other for other in part if other is not node] for node in part]
        wrong = self._wrong_among(without)
        return [node for node, others in zip(part, without, strict=True) if others not in wrong] or part

    def _wrong_among(self, parts: list[Part]) -> list[Part]:
        modes = mode_changes(self._case.graph, self._trace)
        cases = [
            self._as_compiled(cut(self._case, self._trace, {*(n.name for n in p), *modes})) for p in parts
        ]
        at_once = max(_BYTES_AT_ONCE // max(max(case.tensor_bytes for case in cases), 1), 1)
        wrong = set()
        for start in range(0, len(cases), at_once):
            probe, positions = side_by_side(cases[start : start + at_once])
            wrong |= {start + positions[name] for name in self._wrong_names(probe) if name in positions}
        return [parts[position] for position in sorted(wrong)]

    def _in_bodies(self, operator: Node) -> Iterator[tuple[Cause, tuple[str, ...]]]:
        """Yields the causes inside a branch, a loop or an `autograd.Function`, if that body is wrong by itself."""
        if self._case.subgraphs.keys().isdisjoint(operator.operands):
            return
        with machine.tolerating_errors():
            kept = {operator.name, *mode_changes(self._case.graph, self._trace)}
            with tracker.during(EAGER):
                bodies = called_bodies(Loaded(cut(self._case, self._trace, kept), self._blobs))
            for body in bodies:
                if wrong := self._wrong_names(body):
                    yield from _Locator(body, self._blobs, self._options).causes(wrong)
