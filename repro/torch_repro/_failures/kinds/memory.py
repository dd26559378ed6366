"""A call of the compiled graph holds more memory at its peak than eager's does. The inputs do not count."""

from torch_repro._failures.cost_kind import CostKind
from torch_repro._failures.kind import ScriptFacts
from torch_repro._words import byte_size

_ON_CPU = """

def peak_bytes(step):
    step()
    with torch.profiler.profile(profile_memory=True) as profiler:
        step()
    held = peak = 0
    for event in sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        held += event.nbytes() if event.name() == "[memory]" else 0
        peak = max(peak, held)
    return peak
"""
_ON_GPU = """

def peak_bytes(step):
    step()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before
"""


class Memory(CostKind):
    name = "memory"
    title = "More memory than eager"
    default_floor = 8e6
    depends_on_lifetimes = True
    script_figures = 'f"The peak is {cost / 1e6:.1f} MB compiled, and {eager / 1e6:.1f} MB in eager."'

    def amount(self, value: float) -> str:
        return byte_size(round(value))

    def sentence(self, compiled: str, baseline: str) -> str:
        return f"A call holds {compiled} at its peak compiled, and {baseline} in eager"

    def script_measurement(self, facts: ScriptFacts) -> str:
        helper = _ON_GPU if facts.on_gpu else _ON_CPU
        return f"{helper}\n\neager, cost = peak_bytes(step_of(f)), peak_bytes(step_of(compiled))"
