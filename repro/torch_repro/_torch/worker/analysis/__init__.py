"""The worker's side of `analyze`: ablation runs, and comparing a graph's values one by one."""
