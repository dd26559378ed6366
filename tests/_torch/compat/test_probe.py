"""Inductor's probe of the C++ compiler, as a worker shortens it."""

import functools
import platform

import pytest
from torch._inductor import config, cpu_vec_isa

from torch_repro._torch.compat import probe

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is shortened")


@pytest.fixture(autouse=True)
def forgetful_probe(monkeypatch):
    """Keeps these tests' answers from the rest, and puts back what `shorten` replaces."""
    every_set = functools.cache(cpu_vec_isa.valid_vec_isa_list.__wrapped__)
    monkeypatch.setattr(probe, "_probe_every_set", every_set)
    monkeypatch.setattr(cpu_vec_isa, "valid_vec_isa_list", every_set)
    monkeypatch.setattr(cpu_vec_isa.VecISA, "check_build", cpu_vec_isa.VecISA.check_build)


def test_only_optional_instructions_are_built_and_the_compiler_must_know_the_flags(monkeypatch):
    built = []
    monkeypatch.setattr(cpu_vec_isa.VecISA, "check_build", lambda isa, code: built.append(code))
    probe.shorten()
    known, unknown = cpu_vec_isa.VecAVX2(), cpu_vec_isa.VecAVX2()
    unknown._arch_flags = "-mno-such-instructions"
    answers = [isa.check_build(isa._avx_code) for isa in (known, unknown)] + [known.check_build("optional")]
    assert (answers, built) == ([True, False, False], ["optional"])


class InstructionSet:
    def __init__(self, name, bits, works):
        self.name, self.bits, self.works, self.was_probed = name, bits, works, False

    def __str__(self):
        return self.name

    def __bool__(self):
        self.was_probed = True
        return self.works

    def bit_width(self):
        return self.bits


@pytest.mark.filterwarnings("ignore:ignoring invalid value")
@pytest.mark.parametrize("capability", ["avx2", "avx512", "default", ""])
@pytest.mark.parametrize("simdlen", [None, 256, 512])
@pytest.mark.parametrize("avx2_works", [True, False])
def test_it_picks_what_torch_picks_and_spares_avx512_only_when_held_to_avx2(
    monkeypatch, capability, simdlen, avx2_works
):
    wide, narrow = InstructionSet("avx512", 512, True), InstructionSet("avx2", 256, avx2_works)
    monkeypatch.setattr(cpu_vec_isa, "supported_vec_isa_list", [wide, narrow])
    monkeypatch.setattr(cpu_vec_isa, "x86_isa_checker", lambda: ["avx2", "avx512"])
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", capability)
    with config.patch({"cpp.simdlen": simdlen}):
        by_torch = cpu_vec_isa.pick_vec_isa()
        cpu_vec_isa.valid_vec_isa_list.cache_clear()
        wide.was_probed = False
        probe.shorten()
        assert cpu_vec_isa.pick_vec_isa() is by_torch
    assert wide.was_probed != (capability == "avx2" and simdlen is None and avx2_works)
