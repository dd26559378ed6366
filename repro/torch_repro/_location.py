"""Where this package is."""

import os

PACKAGE = os.path.dirname(os.path.abspath(__file__))

# Names the directory with a Bazel toolchain's Python and its pinned C++ compiler, while those are in use.
TOOLCHAIN_PROGRAMS_VARIABLE = "TORCH_REPRO_TOOLCHAIN_PROGRAMS"
