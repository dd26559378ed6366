"""Puts a standalone script together.

Dynamo may trace the script's function into another graph than the case's. So there are several scripts for a case, the
simplest first, and the caller keeps the first that fails the same way.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch_repro._case.case import Case
from torch_repro._case.graph import Ref, substitution
from torch_repro._case.higher_order import operator_of
from torch_repro._case.inputs import needs
from torch_repro._case.printer import expression, string
from torch_repro._case.settings import calls_before_cuda_graph_replay
from torch_repro._case.trace import Trace
from torch_repro._failures.failure import Failure
from torch_repro._failures.phases import RUN
from torch_repro._report.standalone.checks import check_text
from torch_repro._report.standalone.function import function_text
from torch_repro._report.standalone.imports import imports_text
from torch_repro._report.standalone.inputs import input_lines
from torch_repro._report.standalone.subgraphs import GraphCode, as_captured, with_public_api
from torch_repro._store.manifest import Manifest
from torch_repro._torch.compat import spelling

# How a script's function can reach the compiler, for each stage.
_STYLES = {"dynamo": ("traced", "opaque"), "aot": ("traced", "inductor"), "aoti": ("exported",)}


def scripts_for(
    case: Case, trace: Trace, failure: Failure, manifest: Manifest, printed: str = ""
) -> Iterator[str]:
    """Gives the scripts to try for a case. `printed` is the failure's traceback, if an earlier script raised it."""
    marks = (False, True) if case.symbols else (False,)
    texts = []
    for public, style, exact, marked in itertools.product(
        (True, False), _STYLES[case.stage], (False, True), marks
    ):
        code = with_public_api(case, trace, exact=exact) if public else as_captured(case)
        texts.append(_Script(code, trace, failure, manifest, style, exact, marked).text(printed))
    return iter(dict.fromkeys(texts))


@dataclass(frozen=True)
class _Script:
    """One way to write the script of a case.

    style: how the function reaches the compiler.
    exact: it has the repro's own values, and compares every input.
    marks: it marks single dimensions as dynamic, and not all of them.
    """

    code: GraphCode
    trace: Trace
    failure: Failure
    manifest: Manifest
    style: str
    exact: bool
    marks: bool

    @property
    def case(self) -> Case:
        return self.code.case

    def text(self, printed: str) -> str:
        needs_dynamo = self._calls(spelling.TRACED_IN_EAGER if self.exact else spelling.NEED_DYNAMO)
        ending = [
            *self._settings(),
            *self._attributes(),
            *self._compiled(),
            *([spelling.EAGER_WITH_DYNAMO] if needs_dynamo else []),
            check_text(self.case, self.failure, self.manifest, printed, exact=self.exact),
        ]
        blocks = [
            *self.case.prelude,
            *self.code.definitions,
            self._function(),
            *self._helpers(),
            self._run(),
            *self._run_on_gpu(),
            "\n".join(ending),
        ]
        body = "\n\n\n".join(blocks)
        title = f"{self.failure.traits.title} under torch.compile, in torch {self.manifest.toolchain.torch}."
        return f'"""{string(title)[1:-1]}"""\n\n{imports_text(self.case, body)}\n\n\n{body}\n'

    @property
    def _size_expressions(self) -> dict[str, str]:
        """Maps each symbol that is a dimension of an input to the expression that reads it, such as `x.shape[0]`."""
        tensors = [
            (name, self.case.tensors[name]) for name in self.case.graph.params if name in self.case.tensors
        ]
        sizes = (
            (dim, f"{name}.shape[{n}]") for name, tensor in tensors for n, dim in enumerate(tensor.shape)
        )
        return {str(dim): text for dim, text in reversed(list(sizes)) if dim in self.case.symbols}

    @property
    def _params(self) -> list[str]:
        return [name for name in self.case.graph.params if name not in self._size_expressions]

    @property
    def _returns_tuple(self) -> bool:
        return len(self.case.graph.result) > 1 or self.style == "inductor"

    def _function(self) -> str:
        graph = self.code.graph
        graph = graph.map(substitution({name: Ref(text) for name, text in self._size_expressions.items()}))
        graph = graph.map(substitution({name: Ref(f"model.{name}") for name in self.case.attributes}))
        result = graph.result if self._returns_tuple else next(iter(graph.result), None)
        return function_text(
            replace(graph, name="f", params=tuple(self._params), result=result),
            frees=self.failure.traits.depends_on_lifetimes,
        )

    def _helpers(self) -> list[str]:
        if self.style == "exported":
            return [self._exporter()]
        return [spelling.INDUCTOR_ALONE] if self.style == "inductor" else []

    def _exporter(self) -> str:
        shapes = [self.case.tensors[name].shape if name in self.case.tensors else () for name in self._params]
        dynamic = tuple(
            {index: Ref("torch.export.Dim.AUTO") for index, dim in enumerate(shape) if isinstance(dim, str)}
            or None
            for shape in shapes
        )
        return spelling.AHEAD_OF_TIME.format(
            params=", ".join(self._params),
            dynamic=f", dynamic_shapes={expression(dynamic)}" if any(dynamic) else "",
            options=f", inductor_configs={_options(self._options)}" if self._options else "",
        )

    @property
    def _options(self) -> dict[str, Any]:
        compared = (
            self.trace.is_random
            and self.failure.traits.compares_with_eager
            and self.case.state.backend == "inductor"
        )
        return self.case.state.options | ({"fallback_random": True} if compared else {})

    def _settings(self) -> list[str]:
        state = self.case.state
        lines = [f"os.environ[{string(name)}] = {string(value)}" for name, value in state.env.items()]
        lines += [f"torch.set_num_threads({state.threads})"] if state.threads else []
        if state.default_dtype != "float32":
            lines.append(f"torch.set_default_dtype(torch.{state.default_dtype})")
        lines += [spelling.flag_statement(name, expression(value)) for name, value in state.flags.items()]
        settings = state.settings | ({"dynamo.compiled_autograd": True} if state.compiled_autograd else {})
        if self.style == "inductor":
            settings |= {f"inductor.{name}": value for name, value in self._options.items()}
        if self.exact and any(node.op in spelling.DATA_DEPENDENT_OPS for node in self.case.graph.nodes):
            settings |= spelling.DATA_DEPENDENT_SIZES
        lines += [f"{spelling.setting_path(name)} = {_value(value)}" for name, value in settings.items()]
        return lines + [spelling.stand_in_group(size) for size in list(state.process_groups.values())[:1]]

    def _needed_by(self, names: list[str]) -> list[str]:
        wanted = set(names)
        for name in reversed(self.case.inputs):
            if name in wanted:
                wanted.update(needs(self.case.inputs[name]))
        return [name for name in self.case.inputs if name in wanted]

    def _attributes(self) -> list[str]:
        if not (held := self.case.attributes):
            return []
        return [
            "torch.manual_seed(1)",
            *input_lines(self.case, self._needed_by(held), exact=self.exact),
            "model = torch.nn.Module()",
            f"{', '.join(f'model.{n}' for n in held)} = {', '.join(held)}",
        ]

    def _compiled(self) -> list[str]:
        if self.style == "exported":
            return [spelling.UNLESS_DISABLED]
        state = self.case.state
        keywords = {
            "backend": "inductor_alone"
            if self.style == "inductor"
            else state.backend != "inductor" and _value(state.backend),
            "mode": state.mode and string(state.mode),
            "options": self.style != "inductor" and self._options and _options(self._options),
            "dynamic": bool(self.case.symbols) and not self.marks,
            "fullgraph": state.fullgraph,
        }
        arguments = "".join(f", {name}={value}" for name, value in keywords.items() if value)
        if self.style == "traced":
            return [f"compiled = torch.compile(f{arguments})"]
        params = ", ".join(self._params)
        return [
            "torch.compiler.allow_in_graph(f)",
            f"compiled = torch.compile(lambda {params}: f({params}){arguments})",
        ]

    def _run(self) -> str:
        case, state = self.case, self.case.state
        lines = list(input_lines(case, self._needed_by(self._params), exact=self.exact))
        if self.trace.is_random or state.backward or any("torch.rand" in line for line in lines):
            lines.insert(len(lines) if self.exact else 0, "torch.manual_seed(0)")
        if self.marks:
            lines += [
                spelling.mark_dynamic(name, dimension)
                for name in self._params
                if name in case.tensors
                for dimension, size in enumerate(case.tensors[name].shape)
                if isinstance(size, str)
            ]
        modes = [f'torch.autocast("{device}", torch.{dtype})' for device, dtype in state.autocast.items()]
        modes += {"enabled": [], "no_grad": ["torch.no_grad()"], "inference": ["torch.inference_mode()"]}[
            state.grad_mode
        ]
        modes += [f"{_value(state.backend)}.backend_ctx_ctor()"] if state.backend_context else []
        call = f"function({', '.join(self._params)})"
        changed, gradients = self._also_compared()
        opening = f"with {', '.join(modes)}:\n        " if modes else ""
        is_cost = self.failure.traits.is_cost
        if is_cost:
            # The inputs are made outside the step, which is what is measured.
            step = [f"{opening}{'result = ' * state.backward}{call}", *self._backward()]
            step[:0] = ["torch.compiler.cudagraph_mark_step_begin()"] * bool(
                calls_before_cuda_graph_replay(state)
            )
            step = [line.replace("\n", "\n    ").replace("randn_like", "ones_like") for line in step]
            lines += ["def step():", *(f"    {line}" for line in step), "return step"]
        elif not (changed or state.backward):
            lines.append(f"{opening}return {call}")
        elif changed and state.backward and self._calls(spelling.CHECKPOINTS):
            forward = ", ".join(["*result" if self._returns_tuple else "result", *changed])
            lines += [
                f"{opening}result = {call}",
                "# Eager repeats a checkpoint's writes, such as batch norm's, when it recomputes.",
                f"forward = [torch.as_tensor(value).clone() for value in ({forward})]",
                *self._backward(),
                f"return {', '.join(['forward', *gradients])}",
            ]
        else:
            lines += [
                f"{opening}result = {call}",
                *self._backward(),
                f"return {', '.join(['result', *changed, *gradients])}",
            ]
        own_name = "step_of" if is_cost else "run_once" if self._run_on_gpu() else "run"
        sizes = "".join(f", {name}={symbol.value}" for name, symbol in case.symbols.items())
        hints = ", ".join(f"{name}={s.hint}" for name, s in case.symbols.items() if s.hint is not None)
        if hints:
            sizes += ", first=False"
            first_call = f"{own_name}(function, {hints}, first=True){'()' * is_cost}"
            lines.insert(0, f"if not first:\n        {first_call}  # compiles for other sizes")
        return "\n    ".join([f"def {own_name}(function{sizes}):", *lines])

    def _run_on_gpu(self) -> list[str]:
        """Gives a `run` around `run_once`, if the script has to wait for the GPU or reach a CUDA graph's replay."""
        if self.failure.traits.is_cost:
            return []
        earlier_calls = calls_before_cuda_graph_replay(self.case.state)
        waits = (
            self.case.device != "cpu"
            and not self.failure.traits.is_wrong_result
            and self.failure.signature.phase == RUN
        )
        lines = ["def run(function):"]
        if earlier_calls:
            lines += [
                f"for _ in range({earlier_calls + 1}):  # A CUDA graph is warmed up, recorded, and then replayed.",
                "    torch.compiler.cudagraph_mark_step_begin()",
                "    result = run_once(function)",
            ]
        else:
            lines.append("result = run_once(function)")
        lines += [
            "torch.cuda.synchronize()  # A kernel's fault is raised only when the GPU is waited for."
        ] * waits
        return ["\n    ".join([*lines, "return result"])] if earlier_calls or waits else []

    def _calls(self, operators: tuple[str, ...]) -> bool:
        nodes = (node for function in self.case.functions for node in function.nodes)
        return any(operator_of(node) in operators for node in nodes)

    def _also_compared(self) -> tuple[list[str], list[str]]:
        """Gives what is compared besides the result: the inputs that may be written to, and the gradients."""
        if not self.failure.traits.is_wrong_result:
            return [], []
        tensors = {name: self.case.tensors[name] for name in self._params if name in self.case.tensors}
        written = {memory for memories in self.trace.writes.values() for memory in memories}
        changed = [name for name in tensors if self.exact or self.trace.memories(name) & written]
        leaves = [name for name, tensor in tensors.items() if tensor.requires_grad and tensor.leaf]
        return changed, [f"{name}.grad" for name in leaves if self.case.state.backward]

    def _backward(self) -> list[str]:
        if not self.case.state.backward:
            return []
        if not self._returns_tuple:
            return ["result.backward(torch.randn_like(result))"]
        return [
            "roots = [output for output in result if output.requires_grad]",
            "torch.autograd.backward(roots, [torch.randn_like(root) for root in roots])",
        ]


def _value(value: Any) -> str:
    return str(value["python"]) if isinstance(value, dict) and set(value) == {"python"} else expression(value)


def _options(options: dict[str, Any]) -> str:
    return "{" + ", ".join(f"{string(name)}: {_value(value)}" for name, value in options.items()) + "}"
