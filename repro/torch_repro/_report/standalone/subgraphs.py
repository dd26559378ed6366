"""Writes higher-order operators as calls of the public API, and their bodies as functions and classes.

Dynamo's own spelling, such as `torch.ops.higher_order.tag_activation_checkpoint(body, x)`, often cannot run in
eager, or be traced a second time. A call whose layout is not known keeps that spelling.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.edit import Namer, bypassed, renamed
from torch_repro._case.graph import GETITEM, Build, Function, Node, Ref, Var
from torch_repro._case.higher_order import (
    Attention,
    AutogradFunction,
    bodies_of,
    body_named,
    is_list,
    operands_of,
    operator_of,
    picks_from,
    whole_operands,
    without_grad_switches,
)
from torch_repro._case.trace import Trace
from torch_repro._report.standalone import attention
from torch_repro._report.standalone.function import function_text
from torch_repro._torch.compat import spelling

# With `preserve_rng_state=False` eager draws other random numbers when it recomputes, and compiled code does not.
_CHECKPOINT_KEYWORDS = ("use_reentrant", "context_fn", "determinism_check", "early_stop")
_CTX = Var("ctx")


@dataclass(frozen=True)
class GraphCode:
    """A graph as a script has it. `graph` calls what `definitions` define, and `case` declares its inputs."""

    case: Case
    graph: Function
    definitions: list[str]


def as_captured(case: Case) -> GraphCode:
    return GraphCode(case, case.graph, [function_text(body) for body in case.subgraphs.values()])


def with_public_api(case: Case, trace: Trace, *, exact: bool) -> GraphCode:
    """Rewrites higher-order operators as public calls. With `exact`, a block mask has the repro's own tensors."""
    case = attention.without_spare_mask_tensors(case, exact=exact)
    # A result that is named after its operator would hide the imported function.
    namer = Namer.beside(case)
    nodes = (node for function in case.functions for node in function.nodes)
    case = renamed(case, {node.name: namer("out") for node in nodes if bodies_of(case, node)})
    writer = _Writer(case, trace)
    graph = writer.function(case.graph)
    return GraphCode(case, graph, writer.definitions)


class _Writer:
    def __init__(self, case: Case, trace: Trace) -> None:
        self.definitions: list[str] = []
        self._case, self._trace, self._namer = case, trace, Namer.beside(case)
        self._defined: dict[str, str] = {}
        self._kept: set[str] = set()

    def function(self, function: Function) -> Function:
        for name in [node.name for node in function.nodes if bodies_of(self._case, node)]:
            call = next(node for node in function.nodes if node.name == name)
            function = self._public(function, call) or self._as_captured(function, call)
        return function

    def _public(self, caller: Function, call: Node) -> Function | None:
        case, name, bodies = self._case, operator_of(call), bodies_of(self._case, call)
        if flex := Attention.of(case, call):
            return self._attention(caller, flex)
        if function := AutogradFunction.of(case, call):
            return self._autograd_function(caller, call, function)
        if name in ("while_loop", "scan") and len(call.args) == 4 and operands_of(case, call):
            return self._scan(caller, call) if name == "scan" else self._while_loop(caller, call)
        if not (operands := whole_operands(case, call)):
            return None
        given = operands.given(call)
        single = _is_single(caller, call, bodies[0].result)
        if name in spelling.CHECKPOINTS:
            block = self._define("block", _unwrapped(bodies[0], single))
            keywords = {"use_reentrant": False} | {
                key: call.kwargs[key] for key in _CHECKPOINT_KEYWORDS if key in call.kwargs
            }
            public = Node(call.name, "torch.utils.checkpoint.checkpoint", (block, *given), keywords)
        elif name == "cond":
            branches = [
                self._define(name_hint, _unwrapped(self._unaliased(body), single))
                for name_hint, body in (("if_true", bodies[0]), ("if_false", bodies[-1]))
            ]
            public = Node(call.name, "torch.cond", (call.args[0], *branches, given))
        elif name == "invoke_subgraph":
            region = self._define(
                "region", _unwrapped(bodies[0], single), "@torch.compiler.nested_compile_region\n"
            )
            public = Node(call.name, region.path, given)
        else:
            return None
        return _with_call(caller, call, [public], single)

    def _as_captured(self, caller: Function, call: Node) -> Function:
        for body in bodies_of(self._case, call):
            if body.name not in self._kept:
                self._kept.add(body.name)
                self.definitions.append(function_text(self.function(body)))
        return caller

    def _autograd_function(self, caller: Function, call: Node, function: AutogradFunction) -> Function:
        outputs, saved = function.outputs, function.saved
        forward, backward = map(without_grad_switches, (function.forward, function.backward))
        gradients, names = backward.params[: len(outputs)], backward.params[len(outputs) :]
        tensors = call.kwargs.get(spelling.SAVED_FOR_BACKWARD, range(len(saved)))
        others = [place for place in range(len(saved)) if place not in tensors]
        ctx_calls = [Node("", ".save_for_backward", (_CTX, *(saved[n] for n in tensors)))] if tensors else []
        ctx_calls += [Node("", "setattr", (_CTX, f"saved_{n}", saved[n])) for n in others]
        ctx_calls += [
            Node("", f".{method}", (_CTX, *(outputs[n] for n in call.kwargs[keyword])))
            for keyword, method in spelling.OUTPUT_MARKS.items()
            if call.kwargs.get(keyword)
        ]
        opening = [_unpacking([names[n] for n in tensors], "ctx.saved_tensors")] if tensors else []
        opening += [f"{names[n]} = ctx.saved_{n}" for n in others]
        single = _is_single(caller, call, outputs)
        forward = Function("forward", ("ctx", *forward.params), (*forward.nodes, *ctx_calls), outputs)
        backward = Function("backward", ("ctx", *gradients), backward.nodes, backward.result)
        methods = [
            function_text(self.function(_unwrapped(forward, single))),
            function_text(self.function(_unwrapped(backward, len(backward.result) == 1)), opening),
        ]
        members = textwrap.indent("\n\n".join(f"@staticmethod\n{text}" for text in methods), "    ")
        cls = self._named("Function", "class ", f"(torch.autograd.Function):\n{members}")
        return _with_call(caller, call, [Node(call.name, f"{cls.path}.apply", call.args[2:])], single)

    def _while_loop(self, caller: Function, call: Node) -> Function | None:
        test, step = (body_named(self._case, argument) for argument in call.args[:2])
        if not (test and step and is_list(call.args[2]) and is_list(step.result)):
            return None
        step = self._unaliased(replace(step, result=tuple(step.result)))
        functions = [self._closure(*pair, call.args[3]) for pair in (("goes_on", test), ("step", step))]
        return _with_call(
            caller, call, [Node(call.name, "torch.while_loop", (*functions, tuple(call.args[2])))]
        )

    def _scan(self, caller: Function, call: Node) -> Function | None:
        """Rewrites a scan. The operator has flat lists, where the public function has a pair: carried and stacked."""
        _, first, items, captured = call.args
        step = body_named(self._case, call.args[0])
        picks = picks_from(caller, call)
        if not (step and is_list(step.result) and is_list(first) and is_list(items)) or picks is None:
            return None
        step = self._unaliased(step)
        count, end = len(first), len(first) + len(items)
        params, opening = list[str](), list[str]()
        for name_hint, names in (("carry", step.params[:count]), ("item", step.params[count:end])):
            params.append(names[0] if len(names) == 1 else self._namer(name_hint))
            opening += [_unpacking(names, params[-1])] if len(names) > 1 else []
        halves = (step.result[:count], step.result[count:])
        step = replace(step, params=(*params, *step.params[end:]), result=tuple(map(_item_or_tuple, halves)))
        arguments = (
            self._closure("step", step, captured, opening),
            _item_or_tuple(first),
            _item_or_tuple(items),
        )
        for pick in picks:
            half = int(pick.args[1] >= count)
            steps = [replace(pick, args=(pick.args[0], half))]
            if len(halves[half]) > 1:
                whole = replace(steps[0], name=self._namer("part"))
                steps = [whole, Node(pick.name, GETITEM, (Var(whole.name), pick.args[1] - half * count))]
            caller = _with_call(caller, pick, steps)
        return _with_call(caller, call, [Node(call.name, spelling.SCAN, arguments)])

    def _attention(self, caller: Function, flex: Attention) -> Function | None:
        call, picks = flex.call, picks_from(caller, flex.call)
        if picks is None:
            return None
        score_mod = mask_mod = None
        if flex.score_mod.nodes or flex.score_mod.result != Var(flex.score_mod.params[0]):
            body = self._with_params(flex.score_mod, ["score", *attention.INDEX_NAMES])
            score_mod = self._closure("score_mod", body, call.args[7])
        if flex.is_masked:
            body = self._with_params(flex.mask_mod, attention.INDEX_NAMES)
            mask_mod = self._closure("mask_mod", body, call.args[8])
        statistics = {pick.args[1] for pick in picks if pick.name in caller.used} - {0}
        nodes = attention.public_call(
            self._case, self._trace, flex, score_mod, mask_mod, statistics, self._namer
        )
        caller = _with_call(caller, call, nodes, single=not statistics)
        if statistics:
            for pick in picks:
                nodes = attention.public_pick(pick, self._namer) if pick.name in caller.used else []
                caller = _with_call(caller, pick, nodes)
        return caller

    def _with_params(self, body: Function, name_hints: Sequence[str]) -> Function:
        """Gives the first parameters the names that torch's manual has for them."""
        namer = Namer([*body.params, *body.used, *(node.name for node in body.nodes)])
        return renamed(Case(body, {}), dict(zip(body.params, map(namer, name_hints), strict=False))).graph

    def _unaliased(self, body: Function) -> Function:
        """Clones each result that is an input or is returned twice, which Dynamo refuses in a branch or a step."""
        if not is_list(body.result):
            return body
        nodes, results = list(body.nodes), list[Any]()
        for result in body.result:
            if isinstance(result, Var) and (result.name in body.params or result in results):
                nodes.append(Node(self._namer("clone"), ".clone", (result,)))
                results.append(Var(nodes[-1].name))
            else:
                results.append(result)
        return replace(body, nodes=tuple(nodes), result=type(body.result)(results))

    def _closure(
        self, name_hint: str, body: Function, captured: Sequence[Any], opening: Sequence[str] = ()
    ) -> Any:
        """Defines a body, and binds its last parameters to `captured`: what the user's function closed over."""
        own = len(body.params) - len(captured)
        body = replace(body, params=(*body.params[own:], *body.params[:own]))
        function = self._define(name_hint, body, opening=opening)
        return Build("functools.partial", (function, *captured)) if captured else function

    def _define(
        self, name_hint: str, body: Function, decorator: str = "", opening: Sequence[str] = ()
    ) -> Ref:
        text = function_text(replace(self.function(body), name=""), opening)
        return self._named(name_hint, f"{decorator}def ", text.removeprefix("def "))

    def _named(self, name_hint: str, before: str, after: str) -> Ref:
        """Adds a definition with a new name between `before` and `after`. Calls that share a body share one."""
        if before + after not in self._defined:
            name = self._defined[before + after] = self._namer(name_hint)
            self.definitions.append(before + name + after)
        return Ref(self._defined[before + after])


def _is_single(caller: Function, call: Node, results: Any) -> bool:
    """Tells whether the call's one result can do without the tuple that Dynamo puts around it."""
    return is_list(results) and len(results) == 1 and picks_from(caller, call) is not None


def _unwrapped(body: Function, single: bool) -> Function:
    return replace(body, result=body.result[0]) if single else body


def _item_or_tuple(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _unpacking(names: Sequence[str], value: str) -> str:
    return f"({names[0]},) = {value}" if len(names) == 1 else f"{', '.join(names)} = {value}"


def _with_call(caller: Function, call: Node, nodes: Sequence[Node], single: bool = False) -> Function:
    """Puts `nodes` in the place of `call`. With `single`, they give its only result in place of a tuple."""
    picks = (picks_from(caller, call) or []) if single else []
    place = caller.nodes.index(call)
    caller = replace(caller, nodes=(*caller.nodes[:place], *nodes, *caller.nodes[place + 1 :]))
    return bypassed(caller, {pick.name: Var(call.name) for pick in picks})
