"""Small programs with a relu inside a higher-order operator, and a backend that gets only such a relu wrong."""

import contextlib
import functools

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from torch_repro._torch.case.recording import Recording
from torch_repro._torch.compat.backends import Backend


def wrong_inside(graph, examples):
    for body in graph.modules():
        if body is not graph and isinstance(body, torch.fx.GraphModule):
            for node in body.graph.find_nodes(op="call_method", target="relu"):
                node.target = "neg"
            body.recompile()
    return graph.forward


class _Traced(BaseException):
    pass


def traced(function, arguments, blobs):
    """The case of Dynamo's graph. Nothing is compiled or run."""
    found = []

    def backend(graph, examples):
        found.append(Recording(graph, examples, "dynamo", Backend("eager")).case(examples, blobs))
        raise _Traced

    torch.compiler.reset()
    with contextlib.suppress(_Traced):
        torch.compile(function, backend=backend, fullgraph=True, dynamic=False)(*arguments)
    backward = any(argument.requires_grad for argument in arguments)
    return found[0].with_state(backward=backward, threads=None, random_state={}, settings={})


def vectors(count, requires_grad=False):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(6, generator=generator).requires_grad_(requires_grad) for _ in range(count)]


def nested_checkpoints(x, y):
    def inner(a, b):
        return a.relu() * b, b.cos()

    def outer(a):
        return checkpoint(inner, a, y, use_reentrant=True)[0].sin()

    return checkpoint(outer, x, use_reentrant=False)


_SAVE_PRODUCTS = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mul.Tensor])


def selective_checkpoint(x, y):
    return checkpoint(lambda a: a.relu() * y, x, use_reentrant=False, context_fn=_SAVE_PRODUCTS)


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        product = x * y
        positive = product > 0
        ctx.save_for_backward(x, product)
        ctx.factor = y.cos()
        ctx.mark_non_differentiable(positive)
        return positive, product.sin()

    @staticmethod
    def backward(ctx, _, gradient):
        x, product = ctx.saved_tensors
        return gradient.relu() * x * ctx.factor, gradient * product


def custom_function(x, y):
    positive, scaled = _Scale.apply(x, y)
    return scaled * positive


def branches(x, y, z):
    return torch.cond(x.abs().sum() > 0, lambda a: (a.relu() + y, a * 2), lambda a: (a - z, a * 3), (x,))[0]


def loop(x, y):
    return torch.while_loop(lambda n, a: n < 2, lambda n, a: (n + 1, a.relu() + y), (torch.tensor(0), x))[1]


def scan(x, y):
    def step(carry, item):
        return (carry[0].relu() + item + y, carry[1] * 2), item.sin()

    (first, second), stacked = torch._higher_order_ops.scan(step, (x, y.cos()), x.repeat(2, 1))
    return first, second, stacked


def attention(x, y):
    q = x.view(1, 1, 3, 2)
    return flex_attention(q, q, q, score_mod=lambda score, b, h, m, n: score.relu() + y[n])


@functools.cache
def causal_mask():
    return create_block_mask(lambda b, h, m, n: m >= n, None, None, 3, 3, "cpu")


def masked_attention(mask):
    def function(x):
        q = x.view(1, 1, 3, 2)
        return flex_attention(q, q, q, score_mod=lambda score, b, h, m, n: score.relu(), block_mask=mask)

    return function
