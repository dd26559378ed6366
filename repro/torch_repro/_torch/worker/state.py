"""Applies a case's recorded state to the process, such as its settings and autocast, and restores it afterwards."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import torch

from torch_repro._case.serialized import SerializedCase
from torch_repro._store.manifest import State
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.compat import autotuning, backends, builds, draws, gpu, groups, settings, tracing

# Not the machine's count, so that a verdict is the same everywhere.
_DEFAULT_THREADS = 2


def supported(state: State) -> tuple[State, tuple[str, ...]]:
    """Returns the state without the settings that this torch lacks, and a note for each that was dropped."""
    flags = {name: value for name, value in state.flags.items() if settings.knows_flag(name)}
    known = {name: value for name, value in state.settings.items() if settings.knows_setting(name)}
    options = {
        name: value
        for name, value in state.options.items()
        if state.backend != "inductor" or settings.knows_setting(f"inductor.{name.replace('-', '_')}")
    }
    dropped = sorted({*state.flags, *state.settings, *state.options} - {*flags, *known, *options})
    notes = tuple(f"This torch has no setting `{name}`, so it was dropped." for name in dropped)
    return replace(state, flags=flags, settings=known, options=options), notes


def load(serialized: SerializedCase) -> Loaded:
    """Loads a case, without the settings that this torch lacks."""
    case = serialized.case()
    return Loaded(replace(case, state=supported(case.state)[0]), serialized.blobs)


def backend_of(loaded: Loaded) -> backends.Backend:
    state = loaded.case.state
    options = {name: loaded.setting(value) for name, value in state.options.items()}
    return backends.Backend(loaded.setting(state.backend), state.mode, options, state.dynamic)


@contextlib.contextmanager
def configured(loaded: Loaded, *, measuring: bool = False) -> Iterator[None]:
    """Applies the state that holds for a whole replay: threads, environment, settings and process groups.

    With `measuring`, it leaves out what changes a cost: making results repeatable, and building in parallel.
    """
    state = loaded.case.state
    torch.set_num_threads(state.threads or _DEFAULT_THREADS)
    with (
        mock.patch.dict(os.environ, state.env),
        settings.flags(state.flags),
        settings.settings({name: loaded.setting(value) for name, value in state.settings.items()}),
        settings.settings(settings.NO_GRAPH_CACHES),
        groups.stand_in_groups(state.process_groups),
        contextlib.nullcontext() if measuring else draws.in_logical_order(loaded.case.device),
        contextlib.nullcontext() if measuring else gpu.patterned_memory(),
        contextlib.nullcontext() if measuring else builds.in_parallel(),
        autotuning.choosing(state.autotuned),
    ):
        yield


@contextlib.contextmanager
def calling(loaded: Loaded, *, inference: bool = True) -> Iterator[None]:
    """Applies the state that holds while the graph is compiled or called, but not in its backward pass.

    Without `inference`, no_grad stands for inference mode, as it does while Dynamo compiles.
    """
    state = loaded.case.state
    with contextlib.ExitStack() as stack:
        stack.enter_context(tracing.restoring_modes())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(getattr(torch, state.default_dtype))
        stack.enter_context(torch.inference_mode(inference and state.grad_mode == "inference"))
        stack.enter_context(torch.set_grad_enabled(state.grad_mode == "enabled"))
        for device, dtype in state.autocast.items():
            stack.enter_context(torch.autocast(device, getattr(torch, dtype)))
        if state.backend_context:
            stack.enter_context(backends.backend_context(loaded.setting(state.backend)))
        yield


def seed(loaded: Loaded) -> None:
    torch.manual_seed(0)
    for device, digest in loaded.case.state.random_state.items():
        saved = torch.frombuffer(bytearray(loaded.blobs.path(digest).read_bytes()), dtype=torch.uint8)
        (torch.set_rng_state if device == "cpu" else gpu.set_generator_state)(saved)


def generator_states() -> list[bytes]:
    return [
        bytes(state.tolist()) for state in (torch.get_rng_state(), gpu.generator_state()) if state is not None
    ]


def draws_on_gpu(before: list[bytes], after: list[bytes]) -> bool:
    """Says whether the GPU's generator moved between two results of `generator_states`.

    A float64 run is then no reference. It draws other numbers there, though it may move the generator just as far.
    """
    return before[1:] != after[1:]
