"""Passes that drop the backward pass, the settings and the user's code. What they leave is needed by the bug."""

import functools
from dataclasses import replace

from torch_repro._case.case import Case
from torch_repro._case.settings import Setting, settings_of
from torch_repro._reduce.graph.passes.proposal import Proposals, in_chunks
from torch_repro._reduce.graph.view import GraphView
from torch_repro._search.passes import propose


def drop_backward(view: GraphView) -> Proposals:
    yield propose("backward", view.case.with_state(backward=False, compiled_autograd=False))


def drop_settings(view: GraphView) -> Proposals:
    return _dropping(view.case, settings_of(view.case.state))


def drop_settings_but_threads(view: GraphView) -> Proposals:
    """A script without a number of threads would use all of its machine's, which changes every timing."""
    return _dropping(view.case, [item for item in settings_of(view.case.state) if item.field != "threads"])


def _dropping(case: Case, settings: list[Setting]) -> Proposals:
    def drop(setting: Setting, case: Case) -> Case:
        return replace(case, state=setting.dropped_from(case.state))

    for chosen in (False, True):
        group = [setting for setting in settings if setting.is_chosen == chosen]
        yield from in_chunks(case, {setting: functools.partial(drop, setting) for setting in group})


def drop_code(view: GraphView) -> Proposals:
    def drop(text: str, case: Case) -> Case:
        imports, prelude = (
            tuple(item for item in part if item != text) for part in (case.imports, case.prelude)
        )
        return replace(case, imports=imports, prelude=prelude)

    case = view.case
    return in_chunks(case, {text: functools.partial(drop, text) for text in (*case.imports, *case.prelude)})
