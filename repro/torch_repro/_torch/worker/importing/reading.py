"""Reads a case from one of torch's scripts or exported programs. This runs the script, so a worker does it."""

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
from torch_repro._importing.sources import FIX_OR_CAPTURE, Script
from torch_repro._importing.tasks import ImportedCase, ReadOptions
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import RECORDED_VARIABLES
from torch_repro._torch.case.recording import Recording
from torch_repro._torch.compat import scripts, settings
from torch_repro._torch.compat.backends import Backend
from torch_repro._torch.worker.importing.arguments import Reader
from torch_repro._torch.worker.importing.graphs import module_of
from torch_repro._torch.worker.importing.statements import Setup


def read(script: Script, request: ReadOptions, blobs: Blobs) -> ImportedCase:
    try:
        return _ScriptReader(script, request, blobs).read()
    except Refused as error:
        raise ReproError(f"{script.path}:{error.line}: {error}.") from None
    except CannotJudge:
        raise
    except ReproError as error:
        raise ReproError(f"{script.name} cannot be imported: {str(error).rstrip('.')}.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise system_error(error, blobs.directories[0].parent) from None
        reason = messages.first_line(f"{type(error).__name__}: {error}").rstrip(".")
        advice = FIX_OR_CAPTURE if script.text else "import it with the torch and devices that exported it"
        raise ReproError(f"{script.name} cannot be imported ({reason}): {advice}.") from None


def _lazy_libraries(case: Case) -> list[str]:
    libraries = {path.split(".")[2] for path in dotted_names(case) if path.startswith("torch.ops.")}
    return [module for library, module in scripts.LAZY_LIBRARIES.items() if library in libraries]


class _ScriptReader:
    def __init__(self, script: Script, request: ReadOptions, blobs: Blobs) -> None:
        self._script, self._request, self._blobs = script, request, blobs
        self._reader = Reader(blobs)
        self._setup = Setup(script, self._reader, request.device)
        self._notes: list[str] = []
        self._has_random_data = False
        self._run_repro_call = self._setup.call("run_repro")

    def read(self) -> ImportedCase:
        setup, request = self._setup, self._request
        self._check_devices()
        wanted = scripts.settings_under(setup.variables) | setup.settings
        with settings.settings(scripts.portable(wanted, "")):
            recording, case = (
                self._read_graph() if "Repro" in setup.graph_definitions else self._read_exported()
            )
        if groups := setup.call("setup_fake_process_groups"):
            sizes = {name: group["size"] for name, group in setup.evaluate(groups.args[0]).items()}
            case = case.with_state(process_groups=sizes)
        env = {name: value for name, value in setup.variables.items() if name in RECORDED_VARIABLES}
        # What the script does not say is left open, and not taken from this worker.
        case = case.with_state(env=env, threads=None, random_state={})
        references = recording.references
        case = replace(case, imports=tuple(dict.fromkeys([*case.imports, *_lazy_libraries(case)])))
        return ImportedCase(
            on_device(case, request.device) if request.device else case,
            (*self._script.notes, *setup.notes, *self._reader.notes, *self._notes, *references.notes),
            references.code.user_modules,
            self._has_random_data or bool(self._reader.missing),
            self._keyword("accuracy") == "strict_accuracy",
            self._keyword("check_str") or "",
            self._tracing_mode(),
        )

    def _check_devices(self) -> None:
        # This must run after the script's imports, as one of them may register its device.
        device = self._request.device
        device_types = [device.partition(":")[0]] if device else sorted(accelerators_in(self._script.text))
        for device_type in device_types:
            if not scripts.has_device(device_type):
                needed = "a GPU" if device_type == "cuda" else f"the device `{device_type}`"
                raise CannotJudge(
                    f"{self._script.name} needs {needed}, and torch finds none here; "
                    "pass --device cpu to move it to the CPU."
                )

    def _tracing_mode(self) -> str:
        # Scripts from before `run_repro` pass the mode to `make_fx`.
        call = self._run_repro_call or self._setup.call("make_fx")
        given = [keyword.value for keyword in call.keywords if keyword.arg == "tracing_mode"] if call else []
        return str(self._setup.evaluate(given[0]) or "") if given else ""

    def _keyword(self, name: str, default: Any = None) -> Any:
        keywords = self._run_repro_call.keywords if self._run_repro_call else []
        return next(
            (self._setup.evaluate(keyword.value) for keyword in keywords if keyword.arg == name), default
        )

    def _save_dirs(self, recorded: str | None) -> list[Path]:
        return [*filter(None, [self._request.save_dir]), *self._script.candidate_paths(recorded)]

    def _read_graph(self) -> tuple[Recording, Case]:
        namespace, reader = self._setup.namespace, self._reader
        reader.save_dirs = [] if self._request.no_save_dir else self._save_dirs(self._keyword("save_dir"))
        if "load_args" in namespace:
            namespace["load_args"](reader)
        elif "args" in namespace:
            reader.record_args(namespace["args"])
        else:
            raise ReproError(
                "it has neither `load_args` nor `args`: get the whole script, as this one is cut short"
            )
        devices = sorted({getattr(item, "device", "cpu") for item in reader.arguments} - {"cpu"})
        # A script from before `load_args` moves its whole module.
        module_device = devices[0] if devices and "load_args" not in namespace else None
        module, self._has_random_data = module_of(self._setup, self._script.text.split("\n"), module_device)
        if self._has_random_data:
            self._notes.append(
                "torch does not save a graph's weights and constants, so those are random data."
            )
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        if len(names) != len(reader.arguments):
            raise ReproError(
                f"`forward` takes {len(names)} arguments, and the script makes {len(reader.arguments)}: "
                f"{FIX_OR_CAPTURE}"
            )
        no_values = [None] * len(names)
        if backend := self._backend():
            device = devices[0].partition(":")[0] if devices else "cpu"
            differentiable = any(getattr(item, "requires_grad", False) for item in reader.arguments)
            backward = differentiable or any(weight.requires_grad for weight in module.parameters())
            with torch.enable_grad(), torch.autocast(device, enabled=self._autocast()):
                recording = Recording(module, no_values, "dynamo", Backend(backend), backward=backward)
        elif operators := self._outdated_operators(module):
            self._notes.append(
                f"This version of torch decomposes {operators[0]} before Inductor lowers a graph, "
                "so the graph is compiled from the dynamo stage."
            )
            with torch.no_grad():
                recording = Recording(module, no_values, "dynamo", Backend("inductor"))
        else:
            aten = scripts.aten_keywords(self._script.path.parent.name, names)
            with torch.no_grad():
                recording = Recording(module, no_values, "aot", Backend("inductor"), aten=aten)
        return recording, reader.declare(recording.case(no_values, self._blobs))

    def _outdated_operators(self, module: torch.fx.GraphModule) -> list[str]:
        """Returns the graph's operators that this torch would have decomposed before Inductor lowers it.

        Inductor's refusal of those is a bug only if this version of torch wrote the graph for this device, and then
        none are returned.
        """
        text, device = self._script.text, self._request.device
        written_by = re.search(r"^# torch version: (\d+\.\d+\.)", text, re.MULTILINE)
        moved = device and (accelerators_in(text) or {"cpu"}) != {device.partition(":")[0]}
        if written_by and torch.__version__.startswith(written_by[1]) and not moved:
            return []
        return scripts.undecomposed_operators(module)

    def _backend(self) -> Any:
        """Returns the torch.compile backend of a Dynamo graph, or None for an ATen graph, which goes to Inductor."""
        if self._run_repro_call and "after_dynamo" in self._script.text:
            name = self._keyword("backend", "inductor")
        elif not self._run_repro_call and (call := self._setup.call("optimize")):
            # A launcher of 2022 passes the minifier as the backend, and the real one to the minifier.
            keywords = (part for part in ast.walk(self._setup.tree) if isinstance(part, ast.keyword))
            given = [*(keyword.value for keyword in keywords if keyword.arg == "compiler_name"), *call.args]
            name = next((part.value for part in given if isinstance(part, ast.Constant)), None)
        else:
            return None
        name = self._request.backend or name
        if not (backend := scripts.backend_named(name) if isinstance(name, str) else name):
            problem = f"this torch has no backend `{name}`" if name else "it does not name its backend"
            raise ReproError(f"{problem}, so choose one with --backend")
        return backend

    def _autocast(self) -> bool:
        in_text = any("autocast(enabled=True)" in ast.unparse(use) for use in self._setup.graph_uses)
        return bool(self._keyword("autocast", in_text))

    def _read_exported(self) -> tuple[Recording, Case]:
        path = self._script.path
        if statement := self._setup.graph_definitions.get("exported_program"):
            texts = (n.value for n in ast.walk(statement) if isinstance(n, ast.Constant))
            recorded = str(next(texts, "exported_program.pt2")).replace("\\", "/")
            folder, name = os.path.split(recorded)
            files = [place / name for place in self._save_dirs(folder)]
            if not (found := next(filter(os.path.isfile, files), None)):
                raise ReproError(
                    f"its graph is in {name}, which was not found: put it beside the script or in --save-dir"
                )
            path = found
        if not zipfile.is_zipfile(path):
            raise ReproError(
                f"{path.name} is cut short, or was not written by torch.export.save: export it again"
            )
        module, examples, self._has_random_data = scripts.load_exported(path)
        if self._has_random_data:
            self._notes.append("The exported program has no example inputs, so its inputs are random data.")
        options = scripts.portable(self._keyword("config_patches") or {}, "inductor.")
        with torch.no_grad():
            recording = Recording(module, examples, "aoti", Backend("inductor", options=options))
        return recording, recording.case(examples, self._blobs)
