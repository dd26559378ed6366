"""Finds where a failure starts, which part of the compiler is to blame, and how to work around it."""
