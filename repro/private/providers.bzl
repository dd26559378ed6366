"""The providers that the rules pass to each other."""

visibility("//repro/...")

TorchToolchainInfo = provider(
    doc = "An installation prefix that holds CPython, torch and optionally g++.",
    fields = {
        "files": "depset[File]: the whole prefix.",
        "host_compiler": "bool: whether g++ is the host's.",
        "python": "File: the interpreter, in the prefix's bin directory.",
        "torch": "str: torch.__version__.",
    },
)

ProgramInfo = provider(
    doc = "The torch-repro executable, set up for one torch and optionally one repro.",
    fields = {
        "device": "str: the device that it needs.",
        "host_environment": "bool: whether it needs the PATH that Bazel gives to actions.",
        "toolchain_files": "depset[File]: the toolchain, to add to runfiles or to an action's inputs.",
    },
)
