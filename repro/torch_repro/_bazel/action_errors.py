"""How an action tells the driver why it failed.

Bazel keeps no output file of a failed action, only what it printed. So the action prints one line of JSON.
"""

import contextlib
import json
from typing import NamedTuple

_MARK = "torch-repro-action-error "


class ActionError(NamedTuple):
    """Why an action failed. `package` is the package of the action's repro, as in `//repros/name`."""

    package: str
    status: int
    message: str

    def as_line(self) -> str:
        return _MARK + json.dumps(self._asdict())


def read_action_error(line: str) -> ActionError | None:
    """Parses a line that `ActionError.as_line` made. Returns None for any other line of a build's output."""
    with contextlib.suppress(ValueError, TypeError):
        if line.startswith(_MARK):
            return ActionError(**json.loads(line.removeprefix(_MARK)))
    return None
