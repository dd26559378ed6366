"""Reads the global random number generators, to tell whether a case draws from one that it did not seed."""

import pickle
import random
import sys

from torch_repro._torch.worker import state


def generator_states() -> dict[str, object]:
    """Gives each generator's state, by its library's name as `SourceCase.seeded` has it."""
    numpy_random = sys.modules.get("numpy.random")
    return {
        "torch": state.generator_states(),
        "random": random.getstate(),
        # NumPy's state holds an array, which `==` does not compare as a whole.
        "numpy": numpy_random and pickle.dumps(numpy_random.get_state()),
    }
