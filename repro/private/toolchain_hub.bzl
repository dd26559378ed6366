"""Declares the hub repository @torch_repro_toolchains, which lists the toolchains and downloads none."""

load(":toolchain_repository.bzl", "toolchain_repository")

visibility("//repro/...")

_SHIPPED = ["torch_2_13_cpu", "torch_2_14_cuda"]
_PREFIX = "torch_repro_toolchain_"

_BUILD = """\
load("@rules_repro//repro/private:toolchain.bzl", "torch_toolchain")

package(default_visibility = ["//visibility:public"])

exports_files(["versions.bzl"])

CHOICES = {choices}

torch_toolchain(name = "none")

[config_setting(name = "is_" + choice, flag_values = {{{flag}: choice}}) for choice in CHOICES]

[
    alias(
        name = "for_" + wanted,
        actual = select({{":is_" + choice: label for choice, label in CHOICES.items()}} | {{"//conditions:default": ":default_for_" + wanted}}),
    )
    for wanted in CHOICES.keys() + [""]
]

[
    alias(name = "default_for_" + wanted, actual = select({{{has_no_runner}: label, "//conditions:default": ":none"}}))
    for wanted, label in (CHOICES | {{"": ":none"}}).items()
]
"""

def _toolchain_hub_impl(rctx):
    versions = {}
    choices = {}
    for name, lock in zip(rctx.attr.names, rctx.attr.locks):
        content = json.decode(rctx.read(Label(lock)), default = None)
        if type(content) != "dict" or sorted(content) != ["compiler", "python", "torch", "wheels"]:
            fail("{} is not a toolchain lock file: make one with `bazel run @rules_repro//repro:lock`.".format(lock))
        versions[name] = content["torch"]
        choices[name] = "@{}{}//:toolchain".format(_PREFIX, name)
        choices.setdefault(content["torch"], choices[name])
    rctx.file("versions.bzl", "VERSIONS = {}\n".format(versions))
    rctx.file("BUILD.bazel", _BUILD.format(
        choices = choices,
        flag = repr(str(Label("//repro:toolchain"))),
        has_no_runner = repr(str(Label("//repro:has_no_runner"))),
    ))

_toolchain_hub = repository_rule(
    implementation = _toolchain_hub_impl,
    attrs = {
        "locks": attr.string_list(doc = "The label of each toolchain's lock. Two may share one."),
        "names": attr.string_list(doc = "The toolchains, the preferred first."),
    },
)

def declare_toolchains(declared):
    """Declares a repository for each toolchain, and the hub.

    Args:
      declared: Maps each name to the attributes of `toolchain_repository`. These override the shipped ones.
    """
    toolchains = dict(declared)
    for name in _SHIPPED:
        toolchains.setdefault(name, {"lock": Label("//third_party:{}.json".format(name))})
    for name, attributes in toolchains.items():
        toolchain_repository(name = _PREFIX + name, **attributes)
    _toolchain_hub(
        name = "torch_repro_toolchains",
        locks = [_absolute(attributes["lock"]) for attributes in toolchains.values()],
        names = toolchains.keys(),
    )

def _absolute(label):
    # In a WORKSPACE file, `//` is the main repository.
    return "@" + label if str(label).startswith("//") and type(label) == "string" else str(label)
