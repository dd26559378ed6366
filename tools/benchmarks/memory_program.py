"""`memory_program.py WIDTH [BUG]`: trains 32 square layers for three steps, and prints its own peak memory."""

import json
import resource
import sys

import torch
from torch import nn


def main() -> None:
    width, bug = int(sys.argv[1]), sys.argv[2:]
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(32)]
    model = nn.Sequential(*layers, nn.ReLU())
    compiled = torch.compile(model, options={"cpp.inject_relu_bug_TESTING_ONLY": bug[0]} if bug else {})
    # SGD keeps no state, so the job's own peak is as low as training gets.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        compiled(torch.randn(8, width)).square().mean().backward()
        optimizer.step()
    print(json.dumps({"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}))


if __name__ == "__main__":
    main()
