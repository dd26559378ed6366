"""A call of the compiled graph, with its backward pass if it has one, takes longer than eager's."""

from torch_repro._failures.cost_kind import CostKind
from torch_repro._failures.kind import ScriptFacts
from torch_repro._words import duration

_MEASUREMENT = """\
timers = [
    benchmark.Timer("step()", globals={"step": step_of(function)}, num_threads=torch.get_num_threads())
    for function in (f, compiled)
]
rounds = [[timer.timeit(2).median for timer in timers] for _ in range(10)]
eager, cost = map(min, zip(*rounds))"""


class Slow(CostKind):
    name = "slow"
    title = "Slower than eager"
    is_timed = True
    default_floor = 0.001
    script_figures = 'f"A call takes {1000 * cost:.2f} ms compiled, and {1000 * eager:.2f} ms in eager."'

    def amount(self, value: float) -> str:
        return duration(value)

    def sentence(self, compiled: str, baseline: str) -> str:
        return f"A call takes {compiled} compiled, and {baseline} in eager"

    def script_measurement(self, facts: ScriptFacts) -> str:
        return _MEASUREMENT
