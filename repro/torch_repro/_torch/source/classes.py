"""Writes the `class` statement for a live class, without its methods.

It goes by what the class has now, and not by its source, whose body may have computed anything.
"""

import dataclasses
import enum
import typing
from collections.abc import Callable
from typing import Any

from torch_repro._torch.source.namespace import Namespace

# What Python, `dataclass`, `Enum`, `NamedTuple` and `autograd.Function` put into a class by themselves.
_GENERATED = {
    "__module__",
    "__qualname__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__annotations__",
    "__annotate_func__",
    "__annotations_cache__",
    "__firstlineno__",
    "__static_attributes__",
    "__slots__",
    "__slotnames__",
    "__orig_bases__",
    "__parameters__",
    "__type_params__",
    "__abstractmethods__",
    "_abc_impl",
    "_backward_cls",
    # What it did to the subclasses is saved with them.
    "__init_subclass__",
    "_is_protocol",
    "__match_args__",
    "__dataclass_fields__",
    "__dataclass_params__",
}


def is_named_tuple(cls: type) -> bool:
    return cls.__bases__ == (tuple,) and "_fields" in vars(cls)


def own_attributes(cls: type) -> dict[str, Any]:
    """Returns what the class's `statement_for` does not give it."""
    attributes = {name: value for name, value in vars(cls).items() if name not in _GENERATED}
    if is_named_tuple(cls) or issubclass(cls, enum.Enum):
        return {name: value for name, value in attributes.items() if _is_users_method(cls, value)}
    fields = vars(cls).get("__dataclass_fields__", {})
    return {
        name: value
        for name, value in attributes.items()
        if type(value).__name__ != "member_descriptor"
        and not (name in fields and name in _fields_of(cls))
        and not (fields and name.startswith("__") and not _is_users_method(cls, value))
    }


def _is_users_method(cls: type, value: Any) -> bool:
    function = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
    code = getattr(function, "__code__", None)
    return code is not None and code.co_qualname.startswith(f"{cls.__qualname__}.")


def _fields_of(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(cls)}


def statement_for(cls: Any, name: str, namespace: Namespace, code_for: Callable[[Any], str]) -> str:
    """`code_for` gives the code for a base class or a default value."""
    bases = [code_for(base) for base in cls.__bases__ if base not in (object, typing.Generic)]
    if all(type(base) is not type(cls) for base in cls.__bases__):
        bases.append(f"metaclass={code_for(type(cls))}")
    decorator, body = "", []
    if is_named_tuple(cls):
        bases = [namespace.path(typing.NamedTuple)]
        defaults = {field: f" = {code_for(value)}" for field, value in cls._field_defaults.items()}
        body = [f"{field}: object{defaults.get(field, '')}" for field in cls._fields]
    elif issubclass(cls, enum.Enum):
        body = [f"{key} = {code_for(member.value)}" for key, member in cls.__members__.items()]
    elif parameters := vars(cls).get("__dataclass_params__"):
        options = ["frozen=True"] * parameters.frozen + ["eq=False"] * (not parameters.eq)
        options += ["order=True"] * parameters.order + ["slots=True"] * ("__slots__" in vars(cls))
        decorator = f"@{namespace.path(dataclasses.dataclass)}({', '.join(options)})\n".replace("()", "")
        body = [_field(field, namespace, code_for) for field in _fields_of(cls).values()]
    elif "__slots__" in vars(cls):
        body = [f"__slots__ = {cls.__slots__!r}"]
    return f"{decorator}class {name}({', '.join(bases)}):\n" + "".join(
        f"    {line}\n" for line in body or ["pass"]
    )


def _field(field: dataclasses.Field[Any], namespace: Namespace, code_for: Callable[[Any], str]) -> str:
    given = {"default": field.default, "default_factory": field.default_factory}
    options = {key: code_for(value) for key, value in given.items() if value is not dataclasses.MISSING}
    options |= {key: "False" for key in ("init", "compare") if not getattr(field, key)}
    options |= {"kw_only": "True"} if field.kw_only else {}
    if options.keys() <= {"default"}:
        return f"{field.name}: object" + "".join(f" = {code}" for code in options.values())
    arguments = ", ".join(f"{key}={code}" for key, code in options.items())
    return f"{field.name}: object = {namespace.path(dataclasses.field)}({arguments})"
