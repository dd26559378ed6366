"""Calls with something about them that a repro could lose. Each names the facts that show it."""

import contextlib
import os
from unittest import mock

import torch
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from support import custom_ops
from support.observer import Seen, observer

SCENARIOS = {}


def scenario(**facts):
    return lambda function: SCENARIOS.setdefault(function.__name__, (function, facts))


def clones(*tensors):
    return [tensor.clone() for tensor in tensors]


def ones():
    return torch.ones(3)


@scenario(dtypes=["bfloat16", "float8_e4m3fn", "complex64", "bool", "int8", "float64"])
def dtypes(compile):
    kinds = (torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.bool, torch.int8, torch.float64)
    compile(clones)(*(torch.randn(5).to(kind) for kind in kinds))


@scenario(shapes=[[0, 3], [], [4, 3]], strides=[[3, 1], [], [0, 1]])
def empty_scalar_and_expanded(compile):
    compile(clones)(torch.ones(0, 3), torch.tensor(1.5), torch.randn(3).expand(4, 3))


@scenario(strides=[[2, 8]], offsets=[9])
def strides_and_offset(compile):
    compile(clones)(torch.randn(4, 8)[1:, 1::2].t())


@scenario(bits=[[False, True], [True, False]])
def lazy_bits(compile):
    compile(clones)(torch.randn(3, dtype=torch.complex64).conj(), torch.randn(3)._neg_view())


@scenario(tracked=[[True, True], [True, False], [False, True]])
def leaves(compile):
    compile(clones)(ones().requires_grad_(), ones().requires_grad_() * 2, ones())


@scenario(memories=[0, 0, 0], bases=[None, 0, 0])
def views_of_one_base(compile):
    base = torch.randn(6)
    compile(clones)(base, base[1:], base[:3])


@scenario(memories=[0, 1])
def equal_storages(compile):
    compile(clones)(ones(), ones())


@scenario()
def values_before_mutation(compile):
    compile(lambda x: x.mul_(3))(torch.randn(4))


@scenario(types=["TwoTensor"])
def wrapper_subclass(compile):
    compile(clones)(TwoTensor(torch.randn(3), torch.randn(3)))


@scenario()
def large_constant(compile):
    values = [float(n * n) for n in range(100)]
    compile(lambda x: x + torch.tensor(values))(torch.zeros(100))


@scenario()
def submodules(compile):
    compile(torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)))(torch.randn(4, 3))


@scenario(parameters=2)
def freezing(compile):
    with torch._inductor.config.patch(freezing=True), torch.no_grad():
        linear = torch.nn.Linear(3, 3)
        compile(lambda x: linear(x))(ones())


@scenario(grad=False, inference=False)
def no_grad(compile):
    with torch.no_grad():
        compile(clones)(ones())


@scenario(inference=True)
def inference_mode(compile):
    with torch.inference_mode():
        compile(clones)(ones())


@scenario(autocast="torch.float16")
def autocast(compile):
    with torch.autocast("cpu", torch.float16):
        compile(lambda x: x @ x)(torch.randn(3, 3))


@scenario(precision="medium", tf32=False, deterministic=True, default_dtype="torch.float64", threads=3)
def process_switches(compile):
    with contextlib.ExitStack() as undo:
        for change, ours, usual in [
            (torch.set_float32_matmul_precision, "medium", "highest"),
            (lambda value: setattr(torch.backends.cudnn, "allow_tf32", value), False, True),
            (torch.use_deterministic_algorithms, True, False),
            (torch.set_default_dtype, torch.float64, torch.float32),
            (torch.set_num_threads, 3, torch.get_num_threads()),
        ]:
            change(ours)
            undo.callback(change, usual)
        compile(clones)(ones())


@scenario()
def random_state(compile):
    torch.manual_seed(1234)
    compile(lambda x: x + torch.rand(3))(torch.randn(3))


@scenario(options={"level": 3})
def options(compile):
    compile(clones, options={"level": 3})(ones())


@scenario(dynamo_setting=True, inductor_setting=77, functorch_setting=False, custom_pass="idle_pass")
def settings(compile):
    with (
        torch._dynamo.config.patch(capture_scalar_outputs=True),
        torch._inductor.config.patch({"cpp.min_chunk_size": 77}),
        torch._inductor.config.patch(post_grad_custom_post_pass=custom_ops.idle_pass),
        torch._functorch.config.patch(cse=False),
    ):
        compile(clones)(ones())


@scenario(variable="COMPATIBLE")
def environment(compile):
    with mock.patch.dict(os.environ, MKL_CBWR="COMPATIBLE", TORCH_TOKEN="hunter2"):
        compile(clones)(ones())


@scenario(in_context=False)
def full_graph(compile):
    compile(clones, fullgraph=True)(ones())


@scenario(in_context=True)
def backend_context(compile):
    torch._dynamo.optimize(observer)(clones)(ones())


@scenario(traced_shapes=[["u", "v"], ["v", "w"]])
def related_symbols(compile):
    compile(lambda a, b: a @ b, dynamic=True)(torch.randn(3, 4), torch.randn(4, 5))


@scenario(traced_shapes=[["u<=20", 4]])
def symbol_range(compile):
    x = torch.randn(5, 4)
    torch._dynamo.mark_dynamic(x, 0, min=3, max=20)
    compile(clones)(x)


@scenario()
def symbolic_numbers(compile):
    compile(lambda x, n, scale: x.repeat(n) * scale, dynamic=True)(ones(), 7, 2.5)


@scenario(traced_shapes=[["u?"]])
def unbacked_input(compile):
    x = torch.randn(5)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    compile(clones)(x)


@scenario()
def data_dependent_size(compile):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compile(lambda x: x[x > 0] * 2)(torch.randn(9))


@scenario(shapes=[[9, 2]], traced_shapes=[["u", "v"]])
def later_shape(compile):
    function = compile(clones, options={"rows": 9}, dynamic=True)
    for rows in (3, 4, 9):
        function(torch.randn(rows, 2))


@scenario()
def cond(compile):
    compile(lambda x: torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,)))(torch.randn(3))


@scenario()
def while_loop(compile):
    def doubled(count, x):
        return torch.while_loop(lambda n, t: n < 3, lambda n, t: (n + 1, t * 2), (count, x))

    compile(doubled)(torch.tensor(0), torch.randn(3))


@scenario()
def scan(compile):
    def sums(start, steps):
        return torch._higher_order_ops.scan(lambda total, x: (total + x, total * 1), start, steps)

    compile(sums)(torch.randn(2), torch.randn(3, 2))


@scenario()
def attention(compile):
    def biased(q):
        return flex_attention(q, q + 1, q + 2, lambda score, b, h, row, column: score + row - column)

    compile(biased)(torch.randn(1, 1, 8, 16))


@scenario()
def checkpointing(compile):
    compile(lambda x: checkpoint(lambda t: t.sin().cos(), x, use_reentrant=False))(ones().requires_grad_())


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3 * ctx.saved_tensors[0] ** 2


@scenario()
def autograd_function(compile):
    compile(lambda x: Cube.apply(x))(torch.randn(3, requires_grad=True))


@scenario()
def imported_op(compile):
    compile(lambda x: torch.ops.tests.twice(x))(torch.randn(3))


@torch.library.custom_op("script::thrice", mutates_args=())
def thrice(x: torch.Tensor) -> torch.Tensor:
    return x * 3


@thrice.register_fake
def _(x):
    return torch.empty_like(x)


@scenario()
def op_in_the_script(compile):
    compile(lambda x: thrice(x))(torch.randn(3))


def main():
    for name, (function, _) in SCENARIOS.items():

        def compile(target, options=None, name=name, **keywords):
            return torch.compile(
                target, backend=observer, options={"name": name, **(options or {})}, **keywords
            )

        torch.compiler.reset()
        with contextlib.suppress(Seen):
            function(compile)


if __name__ == "__main__":
    main()
