"""A recorded call, run from its text alone, does what the real one does."""

import collections
import contextlib
import dataclasses
import enum
import fractions
import functools
import gc
import logging
import pathlib
import random
import re
import sys
import threading
import types
import typing
import weakref

import numpy as np
import pytest
import torch
from torch.nn.utils import parametrizations

from support import miscompiling  # noqa: F401
from torch_repro import v1
from torch_repro._source.case import parse_source_case, print_source_case
from torch_repro._store.blobs import Blobs
from torch_repro._store.manifest import State
from torch_repro._torch.source import saved_tensors, stand_ins
from torch_repro._torch.source.call_recorder import CallRecorder

SCALE = 3.0
HISTORY = []


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Records and makes each of `calls`. Gives the text, the replay's results and the real ones."""

    def record(function, calls):
        recorder, blobs, real = CallRecorder(), Blobs((tmp_path,)), []
        for args in calls:
            recorder.record(function, args, {}, blobs)
            real.append(repr(function(*args)))
        text = parse_source_case(print_source_case(recorder.case(State()), "Title."), State()).text
        assert __name__ not in text.replace("test_call_recorder.py", "")
        module = types.ModuleType("replayed")
        vars(module).update(v1=v1)
        monkeypatch.setitem(sys.modules, "replayed", module)
        monkeypatch.setattr(saved_tensors, "blobs_of_replay", [blobs])
        exec(text, vars(module))
        return text, [repr(items[0]) for items in module.calls(lambda function: function)], real

    return record


class Mode(enum.Flag):
    FAST = 1
    SAFE = 2


class Pair(typing.NamedTuple):
    first: int
    second: int = 7

    def total(self):
        return self.first + self.second


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    mode: Mode = Mode.FAST | Mode.SAFE
    sizes: tuple = (1, 2)


@dataclasses.dataclass
class Settings:
    options: Options = dataclasses.field(default_factory=Options)
    table: dict = dataclasses.field(default_factory=dict)


class Table(collections.OrderedDict):
    def double(self, key):
        return 2 * self[key]


def counted(function):
    def wrapper(*args):
        wrapper.calls += 1
        return function(*args) + wrapper.calls

    wrapper.calls = 0
    return wrapper


class Base:
    made = 10

    def value(self):
        return self.__hidden

    def __init__(self):
        self.__hidden = 5
        Base.made += 1


class Derived(Base):
    @counted
    def value(self):
        return super().value() * SCALE

    @property
    def half(self):
        return self.value() / 2

    @staticmethod
    @torch.no_grad()
    def without_gradient():
        return torch.is_grad_enabled()

    @classmethod
    def another(cls):
        return Derived().made

    def never_called(self):
        return SECRET


SECRET = "not needed"


@contextlib.contextmanager
def noting(word):
    HISTORY.append(word)
    yield len(HISTORY)


def with_default(x, seen=[], *, factor=2):  # noqa: B006
    seen.append(x)
    return len(seen) * factor


def make_counter():
    count = 0

    def counter(step):
        nonlocal count
        count += step
        return count if count > 3 else counter(step)

    return counter


def make_accessors():
    level = 0

    def get():
        return level

    def raise_by(step):
        nonlocal level
        level += step

    return get, raise_by


class Registered(type):
    def __init__(cls, *args):
        HISTORY.append(cls.__name__)


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * Plugin.factor

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5


class Plugin(metaclass=Registered):
    factor = 2


def uses_classes(derived):
    return derived.half, derived.without_gradient(), derived.another()


def uses_functions(counter, partial):
    from support.miscompiling import __doc__ as about

    with noting("word") as length:
        return (
            length,
            about,
            with_default(1),
            counter(1),
            partial(1),
            torch.compile(with_default, disable=True)(2),
        )


def cyclic():
    items, namespace = [], types.SimpleNamespace()
    items += [items, namespace]
    namespace.items = items
    return items


def aliased(base, view):
    view.add_(1)
    return base, view.stride(), view.requires_grad


def hooked():
    model = torch.nn.Sequential(parametrizations.weight_norm(torch.nn.Linear(2, 2)), torch.nn.BatchNorm1d(2))
    model[0].register_forward_hook(lambda module, args, output: output * SCALE)
    return model


BASE = torch.arange(6.0).reshape(2, 3)
CALLS = {
    "records": (lambda s, p, t: (s, p.total(), t.double("a"), Settings()), [Settings(), Pair(1), Table(a=4)]),
    "classes": (uses_classes, [Derived()]),
    "functions": (uses_functions, [make_counter(), functools.partial(with_default, factor=5)]),
    "shared cell": (lambda get, raise_by: (raise_by(2), get()), make_accessors()),
    "autograd": (lambda x: torch.autograd.grad(Doubles.apply(x), x), [torch.ones(1, requires_grad=True)]),
    "cycle": (lambda items: items[0] is items and items[1].items is items, [cyclic()]),
    "aliases": (aliased, [BASE, BASE.t()[1:]]),
    "module": (hooked(), [torch.ones(3, 2).cumsum(0)]),
    "generators": (
        lambda a, b, c: (a.random(), torch.rand(1, generator=b), c.random()),
        [random.Random(5), torch.Generator().manual_seed(4), np.random.default_rng(3)],
    ),
    "values": (
        lambda *values: values,
        [
            *(-0.0, float("nan"), 1j, b"\0", "\"\n'é", slice(1, None), torch.Size([2]), torch.device("cpu")),
            *(np.arange(3), np.float32(2), np.dtype("int8"), re.compile("a"), fractions.Fraction(1, 3)),
            *(collections.deque([1], 2), collections.defaultdict(list, a=[1]), collections.Counter("aab")),
            *(
                {1, 2},
                frozenset([3]),
                pathlib.Path("a/b"),
                torch.ones(0),
                torch.ones(2, dtype=torch.bfloat16),
            ),
        ],
    ),
    "unused resources": (
        lambda *held: len(held),
        [threading.Lock(), sys.stderr, logging.getLogger("a"), iter(int, 1)],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_text_does_what_the_calls_did(recorded, name):
    function, args = CALLS[name]
    text, replayed, real = recorded(function, [args, args])
    assert replayed == real, text
    assert SECRET not in text


def test_an_object_keeps_its_variable_and_gets_the_changes_between_calls(recorded):
    layer, table = torch.nn.ReLU(), {"scale": 1}

    def calls():
        yield layer, table, torch.ones(1)
        handle = layer.register_forward_hook(lambda module, args, output: -output)
        table["scale"] = 2
        yield layer, table, torch.ones(1)
        handle.remove()
        yield layer, table, torch.ones(1)

    text, replayed, real = recorded(lambda layer, table, x: layer(x) * table["scale"], calls())
    assert replayed == real == ["tensor([1.])", "tensor([-2.])", "tensor([2.])"]
    assert text.count("__new__(torch.nn.ReLU)") == 1


def test_what_cannot_be_saved_is_named_when_it_is_used(recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(stand_ins, "used", [])
    with (tmp_path / "log").open("w") as log, pytest.raises(AttributeError):
        recorded(lambda log: log.write("line"), [[log]])
    assert stand_ins.used == ["`log`, as a TextIOWrapper holds data or resources outside the process"]


def test_recording_keeps_no_tensor_alive_and_draws_no_random_number(tmp_path, request):
    recorder, x, states = CallRecorder(), torch.ones(2), (random.getstate(), torch.get_rng_state())
    reference = weakref.ref(x)
    request.addfinalizer(gc.enable)
    gc.disable()
    recorder.record(lambda batch: batch, [{"x": [x], "other": Base()}], {}, Blobs((tmp_path,)))
    del x
    assert reference() is None
    assert random.getstate() == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])


def test_a_large_attribute_that_no_code_mentions_is_not_saved(tmp_path):
    class Trainer:
        def step(self, x):
            return x * self.weight

    trainer, recorder = Trainer(), CallRecorder()
    trainer.weight, trainer.whole_data_set = torch.ones(2), torch.ones(1000)
    recorder.record(trainer.step, [torch.zeros(2)], {}, Blobs((tmp_path,)))
    assert recorder.case(State()).tensor_bytes == 16


def test_a_closure_keeps_a_variable_that_has_its_own_name(recorded):
    def doubled(function):
        return lambda x: 2 * function(x)

    def countdown(x):
        return x + countdown(x - 1) if x else 0

    countdown = doubled(countdown)
    _, replayed, real = recorded(countdown, [(2,)])
    assert replayed == real == ["8"]


def marks(x):
    return dict(sorted(vars(x).items()))


@pytest.mark.parametrize(
    "mark",
    [
        lambda x: torch._dynamo.maybe_mark_dynamic(x, 1),
        lambda x: torch._dynamo.mark_dynamic(x, 0, min=3, max=20, hint_override=7),
        lambda x: torch._dynamo.mark_static(x),
        lambda x: torch._dynamo.decorators.mark_unbacked(x, 0),
        lambda x: torch._dynamo.decorators.mark_unbacked(x, 1, strict=True),
    ],
)
def test_marked_sizes_are_marked_again_with_torchs_own_functions(recorded, mark):
    x = torch.ones(4, 6)
    mark(x)
    text, replayed, real = recorded(marks, [(x,), (x,)])
    assert replayed == real != ["{}", "{}"]
    assert "x._" not in text


def test_a_module_is_found_although_its_package_has_a_function_of_that_name(recorded):
    from torch.distributed._composable.contract import RegistryItem

    _, replayed, real = recorded(lambda item: type(item).__name__, [(RegistryItem(),)])
    assert replayed == real
