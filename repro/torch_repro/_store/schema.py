"""Converts dataclasses to plain data and back, with errors that name the key."""

import dataclasses
import difflib
import functools
import types
import typing
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_TYPE_DESCRIPTIONS: dict[object, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: "a mapping",
    list: "a list",
}


class SchemaError(ValueError):
    pass


def to_plain(value: Any) -> Any:
    """Converts dataclasses to dicts and tuples to lists, leaving out fields at their default unless marked `always`."""
    if dataclasses.is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {
            field.name: to_plain(item)
            for field, item in pairs
            if field.metadata.get("always") or item != default_of(field)
        }
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value


def field_name(spelling: object) -> str:
    """Returns the name of the field that a key stands for, ignoring case and reading `-` as `_`."""
    return str(spelling).strip().lower().replace("-", "_")


def default_of(field: "dataclasses.Field[Any]") -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def from_plain(cls: type[T], data: Any) -> T:
    return typing.cast(T, _convert(cls, data, ""))


def _convert(hint: Any, data: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        if isinstance(data, dict | list):
            return (
                _convert(dict[str, Any], data, key)
                if isinstance(data, dict)
                else [_convert(Any, item, key) for item in data]
            )
        if data is not None and type(data) not in _TYPE_DESCRIPTIONS:
            raise SchemaError(f"`{key}` must be text, a number, true or false, not {data!r:.60}")
        return data
    if origin in (types.UnionType, typing.Union):
        return None if data is None else _convert(arguments[0], data, key)
    if origin is Literal:
        if isinstance(data, str) and data.lower() in arguments:
            return data.lower()
        raise SchemaError(f"`{key}` must be one of {', '.join(arguments)}, not {data!r:.60}")
    if origin is tuple:
        return tuple(_convert(arguments[0], item, key) for item in _expect(list, data, key))
    if origin is dict:
        return {
            _expect(str, name, f"a key of {key}"): _convert(arguments[1], item, f"{key}.{name}")
            for name, item in _expect(dict, data, key).items()
        }
    if dataclasses.is_dataclass(hint):
        return _convert_dataclass(hint, _expect(dict, data, key), key)
    if hint is float and type(data) is int:
        return float(data)
    return _expect(hint, data, key)


def _expect(kind: type, data: Any, key: str) -> Any:
    if type(data) is not kind:
        where = f"`{key}`" if key else "the top level"
        raise SchemaError(f"{where} must be {_TYPE_DESCRIPTIONS[kind]}, not {data!r:.60}")
    return data


_hints = functools.cache(typing.get_type_hints)


def _convert_dataclass(cls: Any, data: dict[Any, Any], key: str) -> Any:
    hints = _hints(cls)
    prefix = f"{key}." if key else ""
    values = {}
    for spelling, item in data.items():
        name = field_name(spelling)
        if name not in hints:
            near = difflib.get_close_matches(name, hints, n=1)
            advice = f" (did you mean `{near[0]}`?)" if near else ""
            raise SchemaError(f"`{prefix}{spelling}` is not a known key{advice}")
        if name in values:
            raise SchemaError(f"`{prefix}{name}` is given twice")
        values[name] = item
    given = {}
    for field in dataclasses.fields(cls):
        if values.get(field.name) is not None:
            given[field.name] = _convert(hints[field.name], values[field.name], prefix + field.name)
        elif default_of(field) is dataclasses.MISSING:
            raise SchemaError(f"`{prefix}{field.name}` is missing")
    return cls(**given)
