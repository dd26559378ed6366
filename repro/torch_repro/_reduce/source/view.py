"""What the passes see of the present case, and how they make a proposal from edits."""

import ast
import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from torch_repro._reduce.source.oracle import SourceOracle
from torch_repro._reduce.source.tidying import tidied
from torch_repro._replay.source_tasks import SeenValue
from torch_repro._search.passes import Proposal, chunks
from torch_repro._source import syntax
from torch_repro._source.case import SourceCase

Proposals = Iterator[Proposal[SourceCase]]


@dataclass
class SourceView:
    case: SourceCase
    oracle: SourceOracle

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        return list(syntax.walk(self.case.tree))

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    @functools.cached_property
    def values(self) -> dict[ast.AST, SeenValue]:
        return {self.nodes[position]: value for position, value in self.oracle.values(self.case).items()}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(item for item in [node, *self.ancestors(node)] if isinstance(item, ast.stmt))

    def is_in_calls(self, node: ast.AST) -> bool:
        return self.case.calls in self.ancestors(node)

    def name_of(self, node: ast.AST, edit: object = "") -> Hashable:
        """Names an edit by the text around it, which stays the same when other parts of the case change."""
        statement = self.statement_of(node) if node is not self.case.tree else node
        scope = next(
            (item.name for item in self.ancestors(statement) if isinstance(item, syntax.DEFINITIONS)), ""
        )
        twins = [item for item in syntax.walk(statement) if type(item) is type(node)]
        return scope, ast.unparse(statement).partition("\n")[0], twins.index(node), type(node).__name__, edit

    def proposal(self, name: Hashable, edits: syntax.Edits) -> Proposals:
        """Yields the edited case, unless it is not Python."""
        yield from self._proposal(frozenset([name]), edits)

    def in_chunks(self, edits: Mapping[Hashable, syntax.Edits]) -> Proposals:
        """Yields independent edits: all at once, then each half of them, and so on."""
        for chunk in chunks(list(edits)):
            merged = {node: new for name in chunk for node, new in edits[name].items()}
            # A chunk that loses the bug says nothing of a larger one, as a use may go together with its definition.
            yield from self._proposal(frozenset([tuple(chunk)]), merged)

    def _proposal(self, names: frozenset[Hashable], edits: syntax.Edits) -> Proposals:
        try:
            text = syntax.unparse(tidied(syntax.edited(self.case.tree, edits)))
        except (SyntaxError, ValueError, IndexError):
            return
        yield Proposal(names, SourceCase(text, self.case.state))
