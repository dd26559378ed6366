"""Inductor's probe of the C++ compiler, as a worker shortens it."""

import platform

import pytest
from torch._inductor import cpu_vec_isa

from torch_repro._torch.compat import process

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is shortened")


def test_only_optional_instructions_are_built_and_the_compiler_must_know_the_flags(monkeypatch):
    built = []
    monkeypatch.setattr(cpu_vec_isa.VecISA, "check_build", lambda isa, code: built.append(code))
    process.shorten_probe()
    known, unknown = cpu_vec_isa.VecAVX2(), cpu_vec_isa.VecAVX2()
    unknown._arch_flags = "-mno-such-instructions"
    answers = [isa.check_build(isa._avx_code) for isa in (known, unknown)] + [known.check_build("optional")]
    assert (answers, built) == ([True, False, False], ["optional"])
