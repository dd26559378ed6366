"""Writes repro.yaml, and reads and validates it after people may have edited it."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from torch_repro._errors import ReproError
from torch_repro._store import limits, schema
from torch_repro._store.blobs import check_digest
from torch_repro._store.files import read_text
from torch_repro._store.manifest import FORMAT, Manifest

_UPPER_BOUND = 1_000_000
_FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses duplicate keys, and deep nesting and aliases, which can both exhaust memory."""

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self._path = path
        self._depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if isinstance(event := self.peek_event(), yaml.AliasEvent):  # type: ignore[no-untyped-call]
            raise ReproError(f"{self._path} uses the YAML alias *{event.anchor}: write the value out.")
        limits.MANIFEST_DEPTH.check(self._depth, self._path)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    # A string stays on one line, so that it can be put anywhere in a file.
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if "\n" in text else None)


_Dumper.add_representer(str, _represent_text)


def dump_plain(data: Any, *, flow: bool = False, sort: bool = False) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=sort, width=1 << 20, default_flow_style=flow)


def dump_manifest(manifest: Manifest, *, sort: bool = False) -> str:
    return dump_plain(schema.to_plain(manifest), sort=sort)


def read_manifest(path: Path) -> Manifest:
    return parse_manifest(read_text(path, limits.MANIFEST_BYTES), path)


def parse_manifest(text: str, path: Path) -> Manifest:
    data = _load(text, path)
    if isinstance(data, dict):
        data = {key: _with_issue_as_text(key, value) for key, value in data.items()}
        version = next((value for key, value in data.items() if str(key).lower() == "format"), FORMAT)
        if type(version) is int and version > FORMAT:
            raise ReproError(
                f"{path} has format {version}, and this release reads formats up to {FORMAT}: upgrade torch-repro."
            )
    try:
        manifest = schema.from_plain(Manifest, data)
    except schema.SchemaError as error:
        raise ReproError(f"{path}: {error}.") from None
    if manifest.format < 1:
        raise ReproError(f"{path}: there is no format {manifest.format}.")
    for digest in (*manifest.blobs, *manifest.state.random_state.values()):
        check_digest(digest, path)
    counts = {
        "attempts": manifest.attempts,
        "timeout": manifest.timeout,
        "state.threads": manifest.state.threads,
    }
    for key, number in counts.items():
        if number is not None and not 0 < number < _UPPER_BOUND:
            raise ReproError(f"{path}: `{key}` must be above zero and below {_UPPER_BOUND:,}, not {number}.")
    for dtype in (manifest.state.default_dtype, *manifest.state.autocast.values()):
        if dtype not in _FLOAT_DTYPES:
            raise ReproError(
                f"{path}: a dtype in `state` must be one of {', '.join(_FLOAT_DTYPES)}, not {dtype!r}."
            )
    limits.TENSOR_BYTES.check(sum(manifest.blobs.values()), path)
    return manifest


def _with_issue_as_text(key: object, value: Any) -> Any:
    # People write an issue as a bare number.
    return str(value) if str(key).lower() == "upstream_issue" and type(value) is int else value


def _load(text: str, path: Path) -> Any:
    try:
        return _Loader(text, path).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ReproError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    # The others come from a value that does not fit its tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        reason = re.sub(r"\s+", " ", str(error))
        raise ReproError(f"{path} is not valid YAML: {reason}.") from None
