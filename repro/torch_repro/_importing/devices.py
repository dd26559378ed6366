"""Finds the devices that a script names, and moves it to another before any of it runs."""

import ast
import re

from torch_repro._case.edit import ACCELERATORS

_INDEX = r"(?::\d+)?"
# A vendor may call its device anything, so any name in `device=...` or `device(...)` counts too.
_DEVICE = re.compile(
    rf"""["']({"|".join(ACCELERATORS)}){_INDEX}["']"""
    rf"""|\bdevice(?:\((?:type ?= ?)?| ?= ?)["']([a-z_]+){_INDEX}["']"""
)
_NOT_ABOUT_TENSORS = re.compile(r"""^(os\.environ|torch\.|\s*#).*|\bbackend ?= ?["']\w+["']""", re.MULTILINE)


def accelerators_in(text: str) -> set[str]:
    """Returns the device types other than the CPU that a script puts tensors on, such as `cuda` or `npu`."""
    found = _DEVICE.findall(_NOT_ABOUT_TENSORS.sub("", text))
    return {known or other for known, other in found} - {"cpu", "meta"}


class MoveToDevice(ast.NodeTransformer):
    """Rewrites a script's syntax tree so that it uses `device` instead of its own accelerators.

    Moving tensors afterwards would not do: the script makes its constants on a device that torch may not even know.
    """

    def __init__(self, text: str, device: str) -> None:
        self._target = device.partition(":")[0]
        self._moved = {*ACCELERATORS, *accelerators_in(text)} - {self._target}

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str) and re.sub(r":\d+$", "", node.value) in self._moved:
            node.value = self._target
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        return node if node.arg == "backend" else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(attr=name) as method if name in self._moved:
                method.attr, node.args, node.keywords = self._target, [], []
            case ast.Name("device") | ast.Attribute(attr="device") if self._target == "cpu":
                node.args = node.args[:1]
                node.keywords = [keyword for keyword in node.keywords if keyword.arg != "index"]
        return node
