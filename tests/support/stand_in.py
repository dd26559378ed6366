"""An oracle in the test's own process: real eager runs, and a rule in the place of the compiler."""

from dataclasses import dataclass, field

from torch_repro._case.serialized import SerializedCase
from torch_repro._failures.failure import Failure
from torch_repro._failures.verdict import Observation
from torch_repro._store.manifest import Signature
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.worker.effects import EagerError, run_eager
from torch_repro._torch.worker.tracer import trace

BUG = Failure("compile_error", Signature("compile", "Planted", "the rule holds"))


@dataclass
class Answered:
    observation: Observation

    def answer(self):
        return self.observation

    def cancel(self):
        pass


@dataclass
class StandIn:
    """`rule` gives the failure that a case has, True for BUG. `invalid` collects cases that fail in eager."""

    blobs: object
    rule: object
    width: int = 1
    asked: list = field(default_factory=list)
    invalid: list = field(default_factory=list)

    def _loaded(self, case):
        # Through the text, as a worker gets it.
        return Loaded(SerializedCase.of(case, self.blobs).case(), self.blobs)

    def ask(self, case):
        loaded = self._loaded(case)
        self.asked.append(case)
        try:
            run_eager(loaded)
        except EagerError:
            self.invalid.append(case)
            return Answered(Observation("invalid"))
        failure = self.rule(loaded.case)
        return Answered(
            Observation("failed", BUG if failure is True else failure) if failure else Observation("passed")
        )

    def trace(self, case):
        return trace(self._loaded(case))

    def aten_cases(self, case):
        return []
