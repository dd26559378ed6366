"""Views a case's state as a list of settings that can each be dropped."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

from torch_repro._store.manifest import State
from torch_repro._store.schema import default_of

# Without these it would be another compiler, or no replay at all.
_FIXED = ("backend", "backward")


@dataclass(frozen=True)
class Setting:
    """A field of the state, or one key of it."""

    field: str
    key: str | None = None

    @property
    def is_chosen(self) -> bool:
        """Whether the user chose it. That is likelier to matter than what the program happened to run under."""
        return self.field in ("options", "settings", "mode")

    def value_in(self, state: State) -> Any:
        value = getattr(state, self.field)
        return value if self.key is None else value[self.key]

    def dropped_from(self, state: State) -> State:
        if self.key is None:
            return replace(state, **{self.field: getattr(State(), self.field)})
        rest = {key: value for key, value in getattr(state, self.field).items() if key != self.key}
        return replace(state, **{self.field: rest})  # type: ignore[arg-type]


def settings_of(state: State) -> list[Setting]:
    found = []
    for field in dataclasses.fields(state):
        value = getattr(state, field.name)
        if field.name not in _FIXED and value != default_of(field):
            keyed = isinstance(default_of(field), dict)
            found += [Setting(field.name, key) for key in value] if keyed else [Setting(field.name)]
    return found


def needs_of(state: State) -> list[str]:
    """Lists, in words, the settings that are left in a minified state and that the bug therefore needs."""
    needs = ["the backward pass"] if state.backward else []
    for setting in settings_of(state):
        name = setting.key if setting.field in ("options", "settings", "flags", "env") else None
        name = name or ".".join(filter(None, (setting.field, setting.key)))
        needs.append(name if setting.field == "random_state" else f"{name}={setting.value_in(state)!r}")
    return needs


def calls_before_cuda_graph_replay(state: State) -> int:
    """Gives the number of calls that warm up and record a CUDA graph, or 0 if the state asks for none."""
    asked = state.options.get("triton.cudagraphs", state.settings.get("inductor.triton.cudagraphs"))
    by_name = state.mode in ("reduce-overhead", "max-autotune") or state.backend == "cudagraphs"
    return 2 if asked or by_name else 0
