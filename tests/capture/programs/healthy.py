"""What real training code does, compiled correctly: `healthy.py BACKEND [--dynamic] [NAME...]`.

Capture must find nothing. With --dynamic, Python floats become inputs, and a batch of another size follows.
"""

import functools
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

JOBS = {}


def job(function):
    """A job gives the function to compile, and its arguments."""
    return JOBS.setdefault(function.__name__, function)


def batch(*shape):
    return torch.randn(shape or (8, 16), requires_grad=True)


def block(*middle):
    return nn.Sequential(nn.Linear(16, 16), *middle, nn.GELU(), nn.Linear(16, 16))


def checkpointed(function, **options):
    return lambda x: checkpoint(function, x, **{"use_reentrant": False} | options)


def save_matrix_products(context, op, *args, **kwargs):
    saved = op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)
    return CheckpointPolicy.MUST_SAVE if saved else CheckpointPolicy.PREFER_RECOMPUTE


@job
def dropout_in_a_checkpoint():
    return checkpointed(block(nn.Dropout(0.5))), batch()


@job
def dropout_in_a_reentrant_checkpoint():
    return checkpointed(block(nn.Dropout(0.5)), use_reentrant=True), batch()


@job
def dropout_in_a_selective_checkpoint():
    contexts = functools.partial(create_selective_checkpoint_contexts, save_matrix_products)
    layers = block(nn.Dropout(0.5))
    return (lambda x: checkpoint(layers, x, use_reentrant=False, context_fn=contexts)), batch()


@job
def dropout_in_nested_checkpoints():
    inner, outer = checkpointed(block(nn.Dropout(0.5))), block(nn.Dropout(0.2))
    return checkpointed(lambda x: outer(inner(functional.dropout(x, 0.1)))), batch()


@job
def batch_norm_in_a_checkpoint():
    return checkpointed(block(nn.BatchNorm1d(16))), batch()


@job
def autocast_in_a_checkpoint():
    layers = block(nn.LayerNorm(16), nn.Dropout(0.1))

    def mixed(x):
        with torch.autocast("cpu", torch.bfloat16):
            return layers(x).float()

    return checkpointed(mixed), batch()


@job
def a_checkpoint_under_autocast():
    layers = checkpointed(block(nn.BatchNorm1d(16), nn.Dropout(0.1)))

    def mixed(x):
        with torch.autocast("cpu", torch.bfloat16):
            return layers(x)

    return mixed, batch()


@job
def noise_in_a_checkpoint():
    return checkpointed(lambda x: (x * torch.randn_like(x)).sin() * (torch.rand(8, 1) < 0.7)), batch()


class StochasticRounding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        noise = torch.rand_like(x)
        ctx.save_for_backward(noise)
        return (x + noise).floor()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


class NoisyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2 + torch.randn_like(gradient)


@job
def random_numbers_in_a_function():
    return checkpointed(lambda x: StochasticRounding.apply(x * 4)), batch()


@job
def random_numbers_in_a_backward_pass():
    return (lambda x: NoisyGradient.apply(x.sin())), batch()


@job
def dropout_whose_result_is_unused():
    def step(x):
        functional.dropout(x, 0.5)
        return functional.dropout(x.cos(), 0.5)

    return step, batch()


@job
def dropout_in_a_branch():
    def step(x):
        return torch.cond(x.abs().sum() > 0, lambda t: functional.dropout(t, 0.5), lambda t: t * 2, (x,))

    return step, batch()


@job
def dropout_in_a_repeated_region():
    @torch.compiler.nested_compile_region
    def layer(x):
        return functional.dropout(x.sin(), 0.5)

    return (lambda x: layer(layer(x))), batch()


@job
def a_loop():
    def step(x):
        return torch.while_loop(lambda n, t: n < 3, lambda n, t: (n + 1, t.sin()), (torch.tensor(0), x))[1]

    return step, torch.randn(8, 16)


@job
def a_scan():
    def step(x):
        return torch._higher_order_ops.scan(lambda total, row: (total + row, total * row), torch.ones(16), x)[
            1
        ]

    return step, batch()


@job
def attention_with_a_block_mask():
    mask = create_block_mask(lambda b, h, row, column: row >= column, 1, 1, 32, 32, "cpu")
    slopes = torch.rand(2)

    def step(q):
        return flex_attention(
            q, q, q, lambda score, b, h, row, column: score + slopes[h] * (column - row), mask
        )

    return step, torch.randn(1, 2, 32, 16)


@job
def attention_with_dropout():
    attention = nn.MultiheadAttention(16, 2, dropout=0.1)
    return (lambda x: attention(x, x, x)[0]), batch(8, 2, 16)


@job
def a_gradient_hook():
    def step(x):
        hidden = x.sin()
        hidden.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
        return hidden * 3

    return step, batch()


@job
def per_sample_gradients():
    weight = torch.randn(16)
    gradient = torch.func.grad(lambda w, row: (w * row).sum().tanh())
    return (lambda x: torch.vmap(gradient, (None, 0))(weight, x)), torch.randn(8, 16)


@job
def a_language_model_loss():
    embedding, tokens = nn.Embedding(50, 16, padding_idx=0), torch.randint(0, 50, (4, 9))

    def step(tokens):
        with torch.autocast("cpu", torch.bfloat16):
            logits = functional.rms_norm(embedding(tokens[:, :-1]), (16,)) @ embedding.weight.T
            return functional.cross_entropy(
                logits.flatten(0, 1), tokens[:, 1:].flatten(), label_smoothing=0.1
            )

    return step, tokens


@job
def a_router_in_bfloat16():
    gate, experts = nn.Linear(16, 8).bfloat16(), torch.randn(8, 16, 16, dtype=torch.bfloat16)

    def step(x):
        weights, chosen = gate(x).softmax(-1).topk(2)
        return (torch.einsum("td,tkde->tke", x, experts[chosen]) * weights[..., None]).sum(1)

    return step, torch.randn(256, 16, dtype=torch.bfloat16, requires_grad=True)


@job
def ties_in_topk():
    return (lambda x: x.round().topk(3)), batch()


@job
def ties_in_sort_and_max():
    return (lambda x: (x.round().sort(), x.round().max(1), x.round().argmax())), batch(8, 64)


@job
def repeated_indices_in_a_scatter():
    index = torch.randint(0, 4, (64,))
    return (lambda x: torch.zeros(4, 16).index_put((index,), x)), batch(64, 16)


@job
def fake_quantization_in_bfloat16():
    def step(x):
        scale = x.abs().amax(1, keepdim=True) / 127
        return x + ((x / scale).round().clamp(-127, 127) * scale - x).detach()

    return step, torch.randn(8, 64, dtype=torch.bfloat16, requires_grad=True)


@job
def a_round_trip_through_bfloat16():
    return (lambda x: x - x.bfloat16().float()), batch()


@job
def a_cast_to_float8():
    return (lambda x: (x * 1.1).to(torch.float8_e4m3fn).float() * 2), torch.randn(8, 64, dtype=torch.bfloat16)


@job
def rotary_positions_in_bfloat16():
    def step(x):
        angles = torch.arange(512).to(x.dtype)[:, None] * (1e4 ** -(torch.arange(16) / 16)).to(x.dtype)
        return x * angles.cos() + x.roll(8, -1) * angles.sin()

    return step, torch.randn(512, 16, dtype=torch.bfloat16, requires_grad=True)


@job
def masked_attention_in_float16():
    def step(x):
        scores = (x @ x.T).masked_fill(torch.ones(8, 8).triu(1).bool(), torch.finfo(x.dtype).min)
        return (scores + torch.finfo(x.dtype).min * (torch.arange(8) > 5).to(x.dtype)).softmax(-1) @ x

    return step, torch.randn(8, 16, dtype=torch.float16, requires_grad=True)


@job
def convolutions_in_channels_last():
    layers = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.Dropout2d()
    )

    def step(x):
        with torch.autocast("cpu", torch.bfloat16):
            return layers(x).mean((2, 3))

    return step, torch.randn(4, 3, 10, 10).contiguous(memory_format=torch.channels_last)


@job
def dropout_between_convolutions():
    layers = nn.Sequential(nn.Conv2d(8, 8, 3), nn.Dropout(0.3), nn.Conv2d(8, 8, 3))
    return layers, batch(2, 8, 8, 8)


@job
def noise_like_a_transposed_tensor():
    def step(x):
        turned = (x * 2).transpose(0, 1)
        return functional.dropout(turned, 0.5) + torch.randn_like(turned.contiguous()) * torch.rand_like(
            turned
        )

    return step, batch()


@job
def attention_written_out_with_dropout():
    def step(q):
        weights = (q @ q.transpose(-2, -1)).div(4.0).softmax(-1)
        return functional.dropout(weights, 0.2) @ q

    return step, batch(2, 2, 8, 16)


@job
def stochastic_depth_and_masking():
    def step(x):
        kept = x.new_empty(8, 1).bernoulli_(0.8).div_(0.8)
        order = torch.rand(8, 16).argsort(1)
        noise = torch.empty_like(x).uniform_(-1, 1) + torch.empty_like(x).normal_()
        return (
            (x * kept).gather(1, order) + noise,
            torch.randint(0, 9, (8,)),
            functional.rrelu(x, training=True),
        )

    return step, batch()


@job
def spectral_and_weight_norm():
    parametrizations = nn.utils.parametrizations
    first, second = (
        parametrizations.spectral_norm(nn.Linear(16, 16)),
        parametrizations.weight_norm(nn.Linear(16, 4)),
    )
    return (lambda x: second(first(x))), batch()


@job
def sampling():
    def step(x):
        return (
            functional.gumbel_softmax(x, hard=True),
            x.softmax(-1).multinomial(1),
            torch.bernoulli(x.sigmoid()),
        )

    return step, batch()


@job
def an_optimizer_step():
    layers = block()
    layers(batch()).square().sum().backward()
    optimizer = torch.optim.AdamW(layers.parameters(), foreach=True)

    def step(limit):
        nn.utils.clip_grad_norm_(layers.parameters(), limit)
        optimizer.step()

    return step, 1.0


@job
def a_moving_average_in_bfloat16():
    average = torch.randn(64, dtype=torch.bfloat16)
    return (lambda x: average.mul_(0.999).add_(x, alpha=0.001)), torch.randn(64, dtype=torch.bfloat16)


def main(backend, *names):
    dynamic = "--dynamic" in names or None
    for name in [name for name in names if name != "--dynamic"] or JOBS:
        print(name, file=sys.stderr, flush=True)
        torch.compiler.reset()
        torch.manual_seed(0)
        function, argument = JOBS[name]()
        compiled = torch.compile(function, backend=backend, fullgraph=name == "a_scan", dynamic=dynamic)
        has_batch = dynamic and getattr(argument, "shape", None) == (8, 16) and argument.requires_grad
        for item in [argument, batch(11, 16)] if has_batch else [argument]:
            outputs = torch.utils._pytree.tree_leaves(compiled(item))
            if roots := [output for output in outputs if getattr(output, "requires_grad", False)]:
                sum(root.float().square().sum() for root in roots).backward()


if __name__ == "__main__":
    main(*sys.argv[1:])
