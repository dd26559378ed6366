"""Reads the global random number generators, to tell whether a case draws from one that it did not seed."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable

from torch_repro._torch.worker import state


def _numpy_state() -> bytes | None:
    # NumPy's state holds an array, which `==` does not compare as a whole.
    numpy_random = sys.modules.get("numpy.random")
    return pickle.dumps(numpy_random.get_state()) if numpy_random else None


_READERS: dict[str, Callable[[], object]] = {
    "torch": state.generator_states,
    "random": random.getstate,
    "numpy": _numpy_state,
}


def generator_states(libraries: Iterable[str]) -> dict[str, object]:
    """Gives the state of each library's generator. The names are those of `SourceCase.seeded`."""
    return {library: _READERS[library]() for library in libraries}
