"""Chooses the toolchain that a target gets.

Bazel's own resolution cannot depend on an attribute without a transition, which would build the user's
libraries once more for each version. So @torch_repro_toolchains has a `select` for each version.
"""

load("@torch_repro_toolchains//:versions.bzl", "VERSIONS")

visibility("//repro/...")

def choose_toolchain(torch = None, runner = None):
    """Returns the label of a target's toolchain.

    That is the one that --//repro:toolchain names. Without the flag, a target with a runner, its own or that of
    --//repro:runner, gets none. Any other gets the one with the version `torch`, or else the first declared.
    """
    wanted = None if runner else torch or VERSIONS.values()[0]
    return Label("@torch_repro_toolchains//:for_" + (wanted if wanted in VERSIONS.values() else ""))

def flagged_version(flag):
    """Returns the version of torch in the toolchain that the flag names."""
    if flag not in VERSIONS and flag not in VERSIONS.values():
        fail(missing_toolchain("--@rules_repro//repro:toolchain", flag))
    return VERSIONS.get(flag, flag)

def missing_toolchain(who, torch):
    return """

{who} asks for torch {torch}, and the declared toolchains are {declared}. Make a lock:

    bazel run @rules_repro//repro:lock -- {torch} --out torch.lock.json

and declare it in MODULE.bazel (in a WORKSPACE file, pass it to torch_repro_toolchains):

    repro = use_extension("@rules_repro//repro:extensions.bzl", "repro")
    repro.toolchain(name = "mine", lock = "//:torch.lock.json")

Or run against one of those with --@rules_repro//repro:toolchain=NAME.
""".format(
        declared = ", ".join(["{} ({})".format(*entry) for entry in VERSIONS.items()]),
        torch = torch,
        who = who,
    )
