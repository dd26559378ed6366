"""Writes lists, dictionaries, sets and their relatives."""

import collections
from typing import Any

from torch_repro._torch.source.state.writer import SMALL, Variable, Writer

CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque)


def write_container(writer: Writer, variable: Variable, value: Any) -> None:
    content = content_of(writer, value, variable.name)
    if variable.is_made:
        refill(writer, variable, value, content)
    elif type(value) in (list, dict):
        writer.make(variable, content, content)
    else:
        start, _, rest = empty(writer, value).partition("(")
        parts = [rest[:-1], content] if isinstance(value, dict) else [content, rest[:-1]]
        writer.make(variable, f"{start}({', '.join(filter(None, parts))})", content)


def refill(writer: Writer, variable: Variable, value: Any, content: str) -> None:
    if content == variable.content:
        return
    base = next(kind for kind in CONTAINERS if isinstance(value, kind))
    fill = "update" if hasattr(base, "update") else "extend"
    for method, arguments in [*[("clear", [])] * bool(variable.content), (fill, [content])]:
        owner, first = (
            (variable.name, []) if type(value) is base else (writer.namespace.path(base), [variable.name])
        )
        writer.lines.append(f"{owner}.{method}({', '.join([*first, *arguments])})")
    variable.content = content


def content_of(writer: Writer, value: Any, name: str) -> str:
    """Returns a container's items as a list or a dictionary. It calls no method of a subclass."""
    base: Any = next(kind for kind in CONTAINERS if isinstance(value, kind))
    if not isinstance(value, dict):
        return f"[{', '.join(items_of(writer, base(base.__iter__(value)), f'{name}_item'))}]"
    pairs = [
        f"{writer.code_for(key, 'key')}: {writer.code_for(item, key if isinstance(key, str) else f'{name}_item')}"
        for key, item in list(base.items(value))
    ]
    return f"{{{', '.join(pairs)}}}"


def empty(writer: Writer, value: Any) -> str:
    if isinstance(value, collections.defaultdict):
        return writer.call(type(value), value.default_factory)
    limit = {"maxlen": value.maxlen} if getattr(value, "maxlen", None) else {}
    return writer.call(type(value), **limit)


def items_of(writer: Writer, items: Any, hint: str) -> list[str]:
    codes = [writer.code_for(item, hint) for item in items]
    # The order of most sets differs from one process to the next.
    is_unordered = isinstance(items, set | frozenset) and not all(type(item) in SMALL for item in items)
    return sorted(codes) if is_unordered else codes
