"""One of torch's scripts or exported programs to a case. This runs the script, so a worker does it."""

import ast
import os
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from torch_repro._case.case import Case
from torch_repro._case.edit import dotted_names, on_device
from torch_repro._case.parse_graph import Refused
from torch_repro._errors import CannotJudge, ReproError, system_error
from torch_repro._failures import messages
from torch_repro._importing.devices import accelerators_in
from torch_repro._importing.sources import MEND_OR_CAPTURE, Script
from torch_repro._importing.tasks import Reading, Request
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import RECORDED_VARIABLES
from torch_repro._torch.case.recording import Recording
from torch_repro._torch.compat import scripts, settings
from torch_repro._torch.compat.backends import Backend
from torch_repro._torch.worker.importing.arguments import Reader
from torch_repro._torch.worker.importing.graphs import module_of
from torch_repro._torch.worker.importing.statements import Setup


def read(script: Script, request: Request, blobs: Blobs) -> Reading:
    try:
        return _Import(script, request, blobs).read()
    except Refused as error:
        raise ReproError(f"{script.path}:{error.line}: {error}.") from None
    except CannotJudge:
        raise
    except ReproError as error:
        raise ReproError(f"{script.name} cannot be imported: {error}.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise system_error(error, blobs.directories[0].parent) from None
        reason = messages.first_line(f"{type(error).__name__}: {error}").rstrip(".")
        advice = MEND_OR_CAPTURE if script.text else "import it with the torch and devices that exported it"
        raise ReproError(f"{script.name} cannot be imported ({reason}): {advice}.") from None


def _lazy_libraries(case: Case) -> list[str]:
    libraries = {path.split(".")[2] for path in dotted_names(case) if path.startswith("torch.ops.")}
    return [module for library, module in scripts.LAZY_LIBRARIES.items() if library in libraries]


class _Import:
    def __init__(self, script: Script, request: Request, blobs: Blobs) -> None:
        self._script, self._request, self._blobs = script, request, blobs
        self._reader = Reader(blobs)
        self._setup = Setup(script, self._reader, request.device)
        self._notes: list[str] = []
        self._random = False
        self._call = self._setup.call("run_repro")
        self._driving = "\n".join(map(ast.unparse, self._setup.drivers))

    def read(self) -> Reading:
        setup, request = self._setup, self._request
        self._check_devices()
        wanted = scripts.settings_under(setup.variables) | setup.settings
        with settings.settings(scripts.portable(wanted, "")):
            recording, case = self._graph() if "Repro" in setup.held else self._exported()
        if groups := setup.call("setup_fake_process_groups"):
            sizes = {name: facts["size"] for name, facts in setup.evaluate(groups.args[0]).items()}
            case = case.with_state(process_groups=sizes)
        env = {name: value for name, value in setup.variables.items() if name in RECORDED_VARIABLES}
        # What the script does not say is left open, and not taken from this worker.
        case = case.with_state(env=env, threads=None, random_state={})
        references = recording.references
        case = replace(case, imports=tuple(dict.fromkeys([*case.imports, *_lazy_libraries(case)])))
        return Reading(
            on_device(case, request.device) if request.device else case,
            (*self._script.notes, *setup.notes, *self._reader.notes, *self._notes, *references.notes),
            references.code.user_modules,
            self._random or bool(self._reader.missing),
            self._keyword("accuracy") == "strict_accuracy",
            self._keyword("check_str") or "",
            self._tracing_mode(),
        )

    def _check_devices(self) -> None:
        """This comes after the script's imports, as one of them may bring its device."""
        device = self._request.device
        for kind in [device.partition(":")[0]] if device else sorted(accelerators_in(self._script.text)):
            if not scripts.has_device(kind):
                needed = "a GPU" if kind == "cuda" else f"the device `{kind}`"
                raise CannotJudge(
                    f"{self._script.name} needs {needed}, and torch finds none here; --device cpu moves it."
                )

    def _tracing_mode(self) -> str:
        """Scripts from before `run_repro` give it to `make_fx`."""
        call = self._call or self._setup.call("make_fx")
        given = [word.value for word in call.keywords if word.arg == "tracing_mode"] if call else []
        return str(self._setup.evaluate(given[0]) or "") if given else ""

    def _keyword(self, name: str, default: Any = None) -> Any:
        given = (word.value for word in self._call.keywords if word.arg == name) if self._call else iter(())
        return default if (tree := next(given, None)) is None else self._setup.evaluate(tree)

    def _places(self, recorded: str | None) -> list[Path]:
        return [*filter(None, [self._request.save_dir]), *self._script.places(recorded)]

    def _graph(self) -> tuple[Recording, Case]:
        namespace, reader = self._setup.namespace, self._reader
        reader.places = [] if self._request.no_save_dir else self._places(self._keyword("save_dir"))
        if "load_args" in namespace:
            namespace["load_args"](reader)
        elif "args" in namespace:
            reader.take(namespace["args"])
        else:
            raise ReproError(
                "it has neither `load_args` nor `args`: get the whole script, as this one is cut short"
            )
        devices = sorted({getattr(item, "device", "cpu") for item in reader.arguments} - {"cpu"})
        # A script from before `load_args` moves its whole module.
        whole = devices[0] if devices and "load_args" not in namespace else None
        module, self._random = module_of(self._setup, self._script.text.split("\n"), whole)
        if self._random:
            self._notes.append(
                "torch does not save a graph's weights and constants, so those are random data."
            )
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        if len(names) != len(reader.arguments):
            raise ReproError(
                f"`forward` takes {len(names)} arguments, and the script makes {len(reader.arguments)}: "
                f"{MEND_OR_CAPTURE}"
            )
        blanks = [None] * len(names)
        if backend := self._backend():
            device = devices[0].partition(":")[0] if devices else "cpu"
            differentiable = any(getattr(item, "requires_grad", False) for item in reader.arguments)
            backward = differentiable or any(weight.requires_grad for weight in module.parameters())
            with torch.enable_grad(), torch.autocast(device, enabled=self._autocast()):
                recording = Recording(module, blanks, "dynamo", Backend(backend), backward=backward)
        elif operators := self._outdated_operators(module):
            self._notes.append(
                f"Here torch decomposes {operators[0]} before Inductor lowers a graph, "
                "so the graph is compiled from the dynamo stage."
            )
            with torch.no_grad():
                recording = Recording(module, blanks, "dynamo", Backend("inductor"))
        else:
            aten = scripts.aten_keywords(self._script.path.parent.name, names)
            with torch.no_grad():
                recording = Recording(module, blanks, "aot", Backend("inductor"), aten=aten)
        return recording, reader.declare(recording.case(blanks, self._blobs))

    def _outdated_operators(self, module: torch.fx.GraphModule) -> list[str]:
        """Inductor's refusal of these is a bug only if this torch left them in a graph for this device."""
        text, device = self._script.text, self._request.device
        written_by = re.search(r"^# torch version: (\d+\.\d+\.)", text, re.MULTILINE)
        moved = device and (accelerators_in(text) or {"cpu"}) != {device.partition(":")[0]}
        if written_by and torch.__version__.startswith(written_by[1]) and not moved:
            return []
        return scripts.undecomposed_operators(module)

    def _backend(self) -> Any:
        """None for an ATen graph, which goes straight to Inductor."""
        if self._call and "after_dynamo" in self._script.text:
            named = self._keyword("backend", "inductor")
        elif not self._call and (call := self._setup.call("optimize")):
            # A launcher of 2022 passes the minifier as the backend, and the real one to the minifier.
            words = (part for part in ast.walk(self._setup.tree) if isinstance(part, ast.keyword))
            given = [*(word.value for word in words if word.arg == "compiler_name"), *call.args]
            named = next((part.value for part in given if isinstance(part, ast.Constant)), None)
        else:
            return None
        named = self._request.backend or named
        if not (backend := scripts.backend_named(named) if isinstance(named, str) else named):
            problem = f"this torch has no backend `{named}`" if named else "it does not name its backend"
            raise ReproError(f"{problem}, so choose one with --backend")
        return backend

    def _autocast(self) -> bool:
        return bool(self._keyword("autocast", "autocast(enabled=True)" in self._driving))

    def _exported(self) -> tuple[Recording, Case]:
        path = self._script.path
        if statement := self._setup.held.get("exported_program"):
            texts = (n.value for n in ast.walk(statement) if isinstance(n, ast.Constant))
            recorded = str(next(texts, "exported_program.pt2")).replace("\\", "/")
            folder, name = os.path.split(recorded)
            files = [place / name for place in self._places(folder)]
            if not (found := next(filter(os.path.isfile, files), None)):
                raise ReproError(f"its graph is in {name}, which must be put beside it or into --save-dir")
            path = found
        if not zipfile.is_zipfile(path):
            raise ReproError(
                f"{path.name} is cut short, or was not written by torch.export.save: export it again"
            )
        module, examples, self._random = scripts.load_exported(path)
        if self._random:
            self._notes.append("It was saved without example inputs, so those are random data.")
        options = scripts.portable(self._keyword("config_patches") or {}, "inductor.")
        with torch.no_grad():
            recording = Recording(module, examples, "aoti", Backend("inductor", options=options))
        return recording, recording.case(examples, self._blobs)
