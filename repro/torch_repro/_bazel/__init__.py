"""Runs a nested Bazel build, and reads what its actions produced."""
