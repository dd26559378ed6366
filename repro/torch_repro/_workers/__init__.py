"""Starts worker processes and sends them typed tasks. What the tasks do is in `_torch/worker`."""
