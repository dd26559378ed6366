"""`planted.py DEVICE [BUG]`: trains a small model through Triton kernels, with one of the bugs in `BUGS` or none."""

import sys

import torch
from torch import nn
from torch._inductor import config


def index_far_outside(graph):
    """A wrong graph pass, which moves each gather's indices a terabyte away."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.gather.default):
        source, dimension, index = node.args
        with graph.inserting_before(node):
            moved = graph.call_function(torch.ops.aten.add.Tensor, (index, 1 << 38))
        moved.meta["val"] = index.meta["val"]
        node.args = (source, dimension, moved)


def stale_when_replayed(module, examples, options):
    """Inductor, but from the third call on it returns zeros, as if a CUDA graph had recorded too little."""
    compiled, calls = torch._inductor.compile(module, examples, options), []

    def call(*arguments):
        calls.append(None)
        return [output if len(calls) < 3 else output * 0 for output in compiled(*arguments)]

    return call


BUGS = {
    "wrong_result": {"options": {"triton.inject_relu_bug_TESTING_ONLY": "accuracy"}},
    "illegal_access": {
        "options": {"post_grad_custom_post_pass": index_far_outside, "assert_indirect_indexing": False}
    },
    "cuda_graphs": {"backend": stale_when_replayed, "options": {"triton.cudagraphs": True}},
    "healthy_cuda_graphs": {"mode": "reduce-overhead"},
}


class Model(nn.Module):
    def __init__(self, quantizes):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 4)
        self.quantizes = quantizes

    def forward(self, x, labels):
        hidden = self.norm(self.first(x)).relu()  # relu
        scores = self.last(hidden).tanh()
        if self.quantizes:
            # Eager has this dtype everywhere, and Triton has it only for AMD's GPUs.
            return scores.mean(), (scores.detach() * 2).to(torch.float8_e4m3fnuz)  # float8
        return -scores.gather(1, labels).mean(), None  # gather


if __name__ == "__main__":
    device, bug = sys.argv[1], "".join(sys.argv[2:])
    if device == "cpu":
        config.cpu_backend = "triton"
    if bug == "compile_error_in_pool":
        from torch._inductor.async_compile import AsyncCompile

        config.compile_threads = 2
        AsyncCompile.use_process_pool()
        AsyncCompile.wait_pool_ready()
    else:
        config.compile_threads = 1
    torch.manual_seed(0)
    model = Model(bug.startswith("compile_error")).to(device)
    compiled = torch.compile(model, **BUGS.get(bug, {}))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        loss, _ = compiled(torch.randn(6, 8, device=device), torch.randint(4, (6, 1), device=device))
        loss.backward()
        optimizer.step()
        print(loss.item())
