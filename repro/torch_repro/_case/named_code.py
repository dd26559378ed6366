"""Finds the code that a case refers to by name, in its graph, its inputs or its settings."""

import re

from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names
from torch_repro._case.graph import paths
from torch_repro._case.parse_graph import parse_argument


def named_paths(case: Case) -> list[str]:
    state = case.state
    settings = [state.backend, *state.options.values(), *state.settings.values()]
    code = [value["python"] for value in settings if isinstance(value, dict) and set(value) == {"python"}]
    return [*dotted_names(case), *paths([parse_argument(text) for text in code])]


def named_definitions(case: Case) -> list[str]:
    """Returns the functions and classes of the prelude without which the case cannot be loaded.

    A trial without one is not only futile. On a GPU it costs two new workers, as a process cannot unload code.
    """
    roots = {path.partition(".")[0] for path in named_paths(case)} if case.prelude else set()
    return [text for text in case.prelude if roots & {*re.findall(r"^(?:def|class) (\w+)", text, re.M)}]
