"""Inductor's probe of the C++ compiler, as a worker shortens it."""

import platform

import pytest
from torch._inductor import cpu_vec_isa

from torch_repro._torch.compat import process

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is shortened")


@pytest.mark.parametrize(
    ("broken", "built"), [(None, ["avx512", "extra"]), ("avx512", ["avx512", "avx2", "extra"])]
)
def test_a_narrower_set_is_built_only_if_the_wider_one_failed(monkeypatch, broken, built):
    seen = []

    def check_build(isa, code):
        seen.append(str(isa) if code == cpu_vec_isa.VecISA._avx_code else code)
        return seen[-1] != broken

    monkeypatch.setattr(cpu_vec_isa.VecISA, "check_build", check_build)
    process.probe_only_the_widest()
    wide, narrow = cpu_vec_isa.VecAVX512(), cpu_vec_isa.VecAVX2()
    answers = [isa.check_build(isa._avx_code) for isa in (wide, narrow)] + [narrow.check_build("extra")]
    assert (answers, seen) == ([not broken, True, True], built)
