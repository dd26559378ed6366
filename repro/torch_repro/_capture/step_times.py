"""What `capture --apply` tells its hook in the program, and the step times that the hook writes down."""

import itertools
import statistics
from collections import defaultdict
from pathlib import Path

# Replay workers inherit this one, so that they check the graphs under the workaround too.
CODE_VARIABLE = "TORCH_REPRO_WORKAROUND"


STEPS_VARIABLE, STOP_VARIABLE = "TORCH_REPRO_CAPTURE_STEPS", "TORCH_REPRO_CAPTURE_STOP"


TIMED_STEPS = 20


# The first step compiles. Of the others a few may too, or be checked, which a median leaves out.
FEWEST_STEPS = 4


def step_seconds(directory: Path) -> float | None:
    """The median time from one call of the most called compiled function to the next."""
    calls = defaultdict(list)
    for path in sorted(directory.iterdir()):
        for function, moment in (line.split() for line in path.read_text().split("\n")[:-1]):
            calls[path.name, function].append(float(moment))
    moments = max([[], *calls.values()], key=len)
    steps = [end - start for start, end in itertools.pairwise(moments)]
    return statistics.median(steps[1:]) if len(steps) >= FEWEST_STEPS else None
