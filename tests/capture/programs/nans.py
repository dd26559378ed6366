"""Steps that stop being finite late, by the compiler's fault or by the program's own. Prints its random state."""

import torch
from torch.nn.functional import dropout


def _nan_above_five(x):
    return torch.where(x > 5, torch.nan, x.relu())


class _SteepSine(torch.autograd.Function):
    """A sine whose gradient overflows, but only when it is given a large one."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 1e30 / 1e30 * ctx.saved_tensors[0].cos()


def _steep_sine(x):
    return _SteepSine.apply(x)


def faulty(graph, examples):
    for method, change in (("relu", _nan_above_five), ("sin", _steep_sine)):
        for node in graph.graph.find_nodes(op="call_method", target=method):
            node.op, node.target = "call_function", change
    graph.recompile()
    return graph.forward


def counting(counter):
    counter.add_(1)
    return dropout(counter, 0.1).relu()


def scaled(x):
    return x.sin()


def own_forward(x):
    scores = x.masked_fill(x < 0, -torch.inf)
    return scores.softmax(-1)


def downstream(x):
    return x * 2


def own_gradient(x):
    shifted = x - 1
    return shifted.abs().sqrt()


def mask(x):
    return x.masked_fill(x > 0, -torch.inf)


def main():
    torch.manual_seed(0)
    counter = torch.zeros(16)
    step = torch.compile(counting, backend=faulty)
    for _ in range(7):
        step(counter)
    step = torch.compile(scaled, backend=faulty)
    for scale in (1, 1, 1e12):
        (step(torch.ones(3, requires_grad=True)) * scale).sum().backward()
    first, second = (torch.compile(step, backend="aot_eager") for step in (own_forward, downstream))
    for value in (1.0, 1.0, 1.0, -1.0, -1.0):
        second(first(torch.full((3,), value)))
    step = torch.compile(own_gradient, backend="aot_eager")
    for value in (2.0, 1.0):
        step(torch.full((3,), value, requires_grad=True)).sum().backward()
    step = torch.compile(mask, backend="aot_eager")
    for _ in range(9):
        step(torch.ones(3))
    print(torch.rand(1).item(), counter.sum().item())


if __name__ == "__main__":
    main()
