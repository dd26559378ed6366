"""A wrong graph that Dynamo traced through NumPy calls, operators and methods."""

import numpy as np
import torch

from support import miscompiling


def standardized(x, scale):
    values = x.numpy() * scale
    centred = (values - np.mean(values, axis=0)).reshape(-1).astype(np.float32)
    return torch.from_numpy(np.clip(centred, -2, 2) + np.linalg.norm(values)).relu()


torch.compile(standardized, backend=miscompiling.relu)(torch.randn(3, 4), np.arange(4.0))
