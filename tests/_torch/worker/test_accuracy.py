"""The rule that tells a wrong result from rounding."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.cases import case_of
from torch_repro._store.blobs import Blobs
from torch_repro._torch.case.load import Loaded
from torch_repro._torch.worker import accuracy
from torch_repro._torch.worker.effects import Effect
from torch_repro._torch.worker.reference_runs import ReferenceRuns

SCALES = st.integers(-25, 25).map(lambda exponent: 10.0**exponent)


def products(scale=1.0, dtype=torch.float32):
    """One matrix product in two orders of summing, and in float64."""
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(64, 256, generator=generator).to(dtype) for _ in range(2))
    a = a * scale
    return a[:, :99] @ b[:, :99].T + a[:, 99:] @ b[:, 99:].T, a @ b.T, a.double() @ b.double().T


@settings(max_examples=20)
@given(SCALES, st.sampled_from([torch.float32, torch.bfloat16]))
def test_the_verdict_does_not_depend_on_the_scale(scale, dtype):
    reordered, eager, exact = products(scale, dtype)
    assert not torch.equal(reordered, eager)
    assert accuracy.compare(reordered, eager, lambda: exact) is None
    assert accuracy.compare(eager * 1.16, eager, lambda: exact).relative == pytest.approx(0.16, rel=0.05)


def test_one_wrong_element_does_not_hide_in_a_large_tensor():
    exact = torch.randn(3_000_000, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    eager = exact.bfloat16()
    got = eager.clone()
    got[2_500_000] += 1
    assert "At [2500000]" in accuracy.compare(got, eager, lambda: exact).text


@pytest.mark.parametrize("special", [float("nan"), float("inf"), float("-inf")])
def test_nan_and_infinity_must_be_where_eager_has_them(special):
    reordered, eager, exact = products()
    reordered[3, 4] = special
    assert "eager lacks, or the reverse, in 1 of" in accuracy.compare(reordered, eager, lambda: exact).text
    eager[3, 4] = exact[3, 4] = special
    assert accuracy.compare(reordered, eager, lambda: exact) is None


def test_an_integer_may_differ_only_where_rounding_flips_it():
    got, eager = torch.tensor([1, 5]), torch.tensor([1, 4])
    assert accuracy.compare(got, eager, lambda: eager)
    assert accuracy.compare(got, eager, lambda: got) is None
    assert accuracy.compare(got, eager, lambda: got, strict=True)


@pytest.mark.parametrize(("got", "word"), [(torch.ones(3, 1), "shape"), (torch.ones(3).half(), "dtype")])
def test_shape_and_dtype_must_agree(got, word):
    assert word in accuracy.compare(got, torch.ones(3)).text


def references(line, tmp_path, **state):
    text = f"""
        def graph(x):
            y = {line}
            return (y,)

        def inputs(make):
            x = make.randn((8,), seed=0)
            return [x]
    """
    return ReferenceRuns(Loaded(case_of(text, **state), Blobs((tmp_path,))))


def test_the_reference_widens_casts_too(tmp_path):
    exact = references("x.half().to(torch.bfloat16).float()", tmp_path)
    assert torch.equal(exact.exact[Effect("output", "y")], exact.eager[Effect("input", "x")].double())


def test_uninitialized_memory_may_hold_anything(tmp_path):
    found = references("torch.cat([x, torch.empty(2)])", tmp_path)
    key = Effect("output", "y")
    got = found.eager[key].clone()
    got[8:] = 1e30
    assert not accuracy.wrong_effects({key: got}, found, whole=False)
    got[0] += 1
    assert accuracy.wrong_effects({key: got}, found, whole=False)


@pytest.mark.parametrize(
    "write",
    ["x.index_put((index,), y)", "x.scatter(0, index, y)", "x.index_copy(0, index, y)", "x.put(index, y)"],
)
def test_any_value_may_win_at_a_repeated_index_and_none_elsewhere(write):
    case = case_of(f"""
        def graph(x, index, y):
            return ({write},)
        def inputs(make):
            index = make.literal([0, 2, 2], (3,), dtype=torch.int64)
            return [make.zeros((3,)), index, make.literal([5.0, 6.0, 7.0], (3,))]
    """)
    references = ReferenceRuns(Loaded(case, Blobs(())))
    key = next(iter(references.eager))

    def is_wrong(*values):
        return bool(accuracy.wrong_effects({key: torch.tensor(values)}, references, whole=False))

    assert [is_wrong(5.0, 0.0, 6.0), is_wrong(5.0, 0.0, 7.0), is_wrong(6.0, 0.0, 7.0)] == [False, False, True]


@pytest.mark.parametrize("dtype", ["chalf", "float8_e4m3fn"])
def test_an_output_of_a_dtype_with_little_arithmetic_gets_a_gradient(dtype):
    case = case_of(
        f"""
        def graph(x):
            return (x.to(torch.{dtype}),)
        def inputs(make):
            x = make.randn((3,), requires_grad=True)
            return [x]
        """,
        backward=True,
    )
    assert ReferenceRuns(Loaded(case, Blobs(()))).eager[Effect("gradient", "x")].abs().min() >= 1 / 8


@pytest.mark.parametrize(("factor", "is_wrong"), [(1.0, False), (1.02, True)])
def test_without_float64_a_gradient_may_skip_eagers_rounding_to_bfloat16(monkeypatch, factor, is_wrong):
    """A bias's gradient sums the output's. No input moves it, so the perturbed runs excuse nothing."""
    text = """
        def graph(x, weight, bias):
            y = torch.nn.functional.linear(x, weight, bias)
            return (y,)
        def inputs(make):
            x = make.randn((2000, 2))
            weight = make.randn((70, 2))
            bias = make.randn((70,), requires_grad=True)
            return [x, weight, bias]
    """
    loaded = Loaded(case_of(text, backward=True, autocast={"cpu": "bfloat16"}), Blobs(()))
    references, key = ReferenceRuns(loaded), Effect("gradient", "bias")
    unrounded = references.exact[key].float()
    assert not torch.equal(unrounded, references.eager[key])
    monkeypatch.setattr(references, "exact", {})
    assert bool(accuracy.wrong_effects({key: unrounded * factor}, references, whole=False)) == is_wrong
