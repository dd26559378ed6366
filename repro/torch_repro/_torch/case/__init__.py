"""Turns FX graphs and tensors into a case, and a case back into them. Hooks and workers both use this."""
