"""Generated inputs that a graph uses as indices get values that are valid and varied."""

import pytest
import torch

import torch_repro
from importing.templates import declared
from torch_repro._cli.main import main
from torch_repro._commands.variant import Changes, variant_of
from torch_repro._store.repro import Repro

TABLE = ((40, 7), torch.float32)
ATEN = "torch.ops.aten"


@pytest.fixture
def imported(script, do_import):
    """The index tensor `i` of a repro that applies `expression` to it and to `x`."""

    def imported(expression, shape, dtype=torch.int64, table=TABLE):
        path = script(
            f"return ({expression}, torch.relu(x))", "x, i", arguments=declared(table, (shape, dtype))
        )
        done = do_import(path)
        assert done.status == 0, done.err
        loaded = torch_repro.load(done.repros[0].path)
        loaded.graph()(*loaded.inputs())
        return loaded.inputs()[1]

    return imported


@pytest.mark.parametrize(
    ("expression", "shape", "dtype", "low", "high"),
    [
        ("torch.nn.functional.embedding(i, x)", (8, 64), torch.int64, 0, 40),
        (f"{ATEN}.gather.default(x.sin().t(), 0, i)", (30, 40), torch.int64, 0, 7),
        ("x.index_select(1, i.view(-1).long())", (8, 16), torch.int32, 0, 7),
        ("x[:, i.long()]", (128,), torch.float32, 0, 7),
        ("x[i, i]", (128,), torch.int64, 0, 7),
        ("x.index_put((i,), x[0], accumulate=True)", (512,), torch.int64, 0, 40),
        (f"{ATEN}._unsafe_masked_index_put_accumulate(x, x[:1] > 0, [i], x[:1])", (512,), torch.int64, 0, 40),
        ("x.scatter_add(1, i, x)", (40, 7), torch.int64, 0, 7),
        ("torch.nn.functional.cross_entropy(x, i)", (40,), torch.int64, 0, 7),
        ("x.gather(1, torch.where(i != -100, i, 0).unsqueeze(1))", (40,), torch.int64, 0, 7),
        ("torch.nn.functional.embedding(i + 2, x)", (512,), torch.int64, 0, 38),
        ("torch.nn.functional.embedding(i - 1, x)", (512,), torch.int64, 1, 40),
        ("x[i * 4]", (128,), torch.int64, 0, 10),
        ("x.long() // i", (40, 7), torch.int64, 1, 9),
    ],
)
def test_indices_fill_their_range(imported, expression, shape, dtype, low, high):
    assert imported(expression, shape, dtype).unique().tolist() == list(range(low, high))


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("x.index_put((i,), x[:30])", (30,)),
        ("x.index_copy(0, i, x[:30])", (30,)),
        ("x.scatter(1, i, x)", (40, 5)),
    ],
)
def test_a_write_goes_to_each_place_once_as_its_result_is_otherwise_undefined(imported, expression, shape):
    index = imported(expression, shape)
    assert all(len(set(row)) == shape[-1] for row in index.view(-1, shape[-1]).tolist())


def test_pooling_indices_lie_in_their_own_windows(imported):
    call = f"{ATEN}.max_pool2d_with_indices_backward.default(x[:, :2, :2], x, [2, 2], [2, 2], [0, 0], [1, 1], False, i)"
    index = imported(call, (1, 2, 2), table=((1, 4, 4), torch.float32))
    assert (index // 8 * 2 + index % 4 // 2).flatten().tolist() == [0, 1, 2, 3]


def test_an_integer_that_indexes_nothing_stays_zero(imported):
    assert not imported("x + i", (7,)).any()


def test_a_wrong_result_is_not_blamed_on_the_compiler_when_no_indices_are_valid(script, do_import):
    path = script(
        "return (torch.relu(x.index_put((i,), x.repeat(2, 1))),)",
        "x, i",
        arguments=declared(TABLE, ((80,), torch.int64)),
        keywords="backend='relu_accuracy_error_TESTING_ONLY'",
    )
    done = do_import(path)
    assert (done.status, "no valid random indices were found for `index_put`" in done.err) == (125, True)


def test_random_data_for_a_stored_repro_has_them_too_and_in_subgraphs(replays_here, tmp_path):
    from targets.samples import write_files

    repro = write_files(tmp_path)
    text = repro.source.replace(
        "def graph(x):", "def subgraph_0(i):\n    return (torch.ones(3)[i],)\n\n\ndef graph(x):"
    )
    text = text.replace("sin = torch.sin(x)", "sin = torch.ops.higher_order.wrap(subgraph_0, x)[0]")
    (tmp_path / "repro.py").write_text(text.replace("(4,))", "(4,), dtype=torch.int32)"))
    variant = variant_of(Repro.open(tmp_path), Changes(no_save_dir=True), print)
    assert "make.randint(0, 3, (4,)" in variant.source
    assert main(["run", str(tmp_path), "--no-save-dir"]) == 10
