"""Evicts the wrong entry from a cache once it is compiled, and raises no error."""

from collections import OrderedDict

import torch
from torch import nn


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.scales = OrderedDict(search=0.5, ads=2.0, feed=1.5)

    def scale_for(self, tenant):
        self.scales.move_to_end(tenant)
        return self.scales[tenant]

    def forward(self, x, tenant):
        return self.project(x).softmax(-1) * self.scale_for(tenant)


router = Router()
torch.compile(router)(torch.randn(4, 8), "search")
print("Least recently used:", next(iter(router.scales)))
