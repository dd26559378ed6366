"""Reads an exception as a failure of the compiler or a fault of the machine. Hooks and workers both use this."""
