"""The variables that `capture --apply` sets for its hook in the program, and the step times that the hook records."""

import itertools
import statistics
from collections import defaultdict
from pathlib import Path

# Replay workers inherit this one, so that they check the graphs under the workaround too.
CODE_VARIABLE = "TORCH_REPRO_WORKAROUND"
STEPS_VARIABLE, STOP_VARIABLE = "TORCH_REPRO_CAPTURE_STEPS", "TORCH_REPRO_CAPTURE_STOP"

TIMED_STEPS = 20
# The first step compiles. A few later ones may compile or be checked too, and the median ignores those.
FEWEST_STEPS = 4


def step_seconds(directory: Path) -> float | None:
    """Returns the median time between calls of the most called compiled function, or None after too few calls."""
    calls = defaultdict(list)
    for path in sorted(directory.iterdir()):
        for function, timestamp in (line.split() for line in path.read_text().split("\n")[:-1]):
            calls[path.name, function].append(float(timestamp))
    timestamps = max(calls.values(), key=len, default=[])
    steps = [end - start for start, end in itertools.pairwise(timestamps)]
    return statistics.median(steps[1:]) if len(steps) >= FEWEST_STEPS else None
