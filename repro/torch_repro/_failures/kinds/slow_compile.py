"""Compiling the graph with empty caches takes longer than the bound for its size."""

from torch_repro._failures.cost_kind import CostKind
from torch_repro._failures.kind import ScriptFacts
from torch_repro._words import duration

_MEASUREMENT = """\
torch.compiler.config.force_disable_caches = True


def seconds_to_compile(step):
    torch.compiler.reset()
    start = sum(os.times()[:4])  # Processor time, with that of the C++ compiler.
    step()
    return sum(os.times()[:4]) - start


sine = torch.compile(lambda x: x.sin())
unit = min(seconds_to_compile(lambda: sine(torch.ones(64{device}))) for _ in range(3))
bound = {units:g} * unit  # for a graph of this size
cost = seconds_to_compile(step_of(compiled))"""


class SlowCompile(CostKind):
    name = "slow_compile"
    title = "Slow compilation"
    is_timed = True
    default_floor = 3.0
    prefers_parts = True
    part_noun = "line"
    baseline_name = "bound"
    script_figures = 'f"Compiling takes {cost:.1f} s, and the bound is {bound:.1f} s."'

    def amount(self, value: float) -> str:
        return duration(value)

    def sentence(self, compiled: str, baseline: str) -> str:
        return f"Compiling takes {compiled}, and the bound for a graph of its size is {baseline}"

    def script_measurement(self, facts: ScriptFacts) -> str:
        return _MEASUREMENT.format(units=facts.units, device=', device="cuda"' * facts.on_gpu)
