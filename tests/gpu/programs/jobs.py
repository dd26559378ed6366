"""`jobs.py DEVICE JOB`: small jobs of the kinds that people run on a GPU. JOB names one of the functions below."""

import sys

import torch
from torch import nn
from torch._inductor import config
from torch.nn import functional
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

DEVICE = sys.argv[1]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(64), nn.LayerNorm(64)
        self.qkv, self.up, self.down = nn.Linear(64, 192), nn.Linear(64, 128), nn.Linear(128, 64)

    def forward(self, x):
        q, k, v = self.qkv(self.first_norm(x)).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.1)
        x = x + attended.transpose(1, 2).flatten(2)
        hidden = self.up(self.second_norm(x)).relu()  # relu
        return x + functional.dropout(self.down(hidden), 0.1)


class Model(nn.Module):
    def __init__(self, checkpointed=True):
        super().__init__()
        self.embed, self.block, self.head = nn.Embedding(100, 64), Block(), nn.Linear(64, 100)
        self.checkpointed = checkpointed

    def forward(self, tokens):
        x = self.embed(tokens)  # embedding
        x = checkpoint(self.block, x, use_reentrant=False) if self.checkpointed else self.block(x)
        return functional.cross_entropy(self.head(x).flatten(0, 1), tokens.roll(1, 1).flatten())


def train(model, vocabulary=100):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        with torch.autocast(DEVICE, dtype=torch.bfloat16):
            loss = model(torch.randint(vocabulary, (4, 32), device=DEVICE))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(loss.item())


def transformer():
    train(torch.compile(Model().to(DEVICE)))


def compiled_block():
    model = Model(checkpointed=False).to(DEVICE)
    model.block.compile()
    train(model)


def wrong_relu():
    config.triton.inject_relu_bug_TESTING_ONLY = "accuracy"
    transformer()


def unknown_tokens():
    train(torch.compile(Model().to(DEVICE)), vocabulary=200)


def convolutions():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 8, 3)]
    model = torch.compile(nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last))
    with torch.autocast(DEVICE, dtype=torch.float16):
        loss = model(torch.randn(4, 3, 24, 24, device=DEVICE)).float().square().mean()
    loss.backward()


def flex():
    def attend(q, k, v):
        return flex_attention(q, k, v, lambda score, batch, head, i, j: score + (i - j) * 0.01)

    qkv = torch.randn(3, 1, 2, 128, 32, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)
    torch.compile(attend)(*qkv).sum().backward()


def atomic_adds():
    add_rows = torch.compile(lambda x, rows: x.new_zeros(8, 16).index_add(0, rows, x.relu()))
    for dtype in (torch.float32, torch.bfloat16):
        add_rows(
            torch.randn(20000, 16, device=DEVICE, dtype=dtype), torch.randint(8, (20000,), device=DEVICE)
        )


def compiled_optimizer():
    model = nn.Linear(32, 32).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), torch.tensor(1e-3))
    step = torch.compile(optimizer.step)
    for _ in range(3):
        model(torch.randn(8, 32, device=DEVICE)).square().sum().backward()
        step()
        optimizer.zero_grad()


def inputs_on_cpu():
    torch.compile(lambda x: x.to(DEVICE).relu().cpu())(torch.randn(100))


def own_cuda_graph():
    compiled, x = torch.compile(lambda x: x.sin() * 2), torch.randn(1000, device=DEVICE)
    for _ in range(9):
        compiled(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = compiled(x)
    graph.replay()
    torch.testing.assert_close(y, x.sin() * 2)


if __name__ == "__main__":
    config.compile_threads = 1
    torch.manual_seed(0)
    globals()[sys.argv[2]]()
