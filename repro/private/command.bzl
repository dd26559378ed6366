"""Rules that run one torch-repro command, as an executable or as a test."""

load(":paths.bzl", "FIND_RUNFILES", "runfiles_path", "shell_words")
load(":placement.bzl", "EXEC_GROUPS", "exec_group_for")
load(":providers.bzl", "ProgramInfo")

visibility("//repro/...")

def _main_words(ctx):
    if not ctx.attr.main:
        return ""
    file = ctx.attr.main[DefaultInfo].files_to_run.executable or ctx.files.main[0]
    return '-- {}"$RUNFILES_DIR"/{}'.format("python " if file.extension == "py" else "", shell_words([runfiles_path(ctx, file)]))

def _brings_its_own_python(main):
    """Whether it is a py_binary: an executable that is built from a Python file."""
    if not main or not main[DefaultInfo].files_to_run.executable:
        return False
    executable = main[DefaultInfo].files_to_run.executable
    return executable.extension != "py" and any([file.extension == "py" for file in main[DefaultInfo].files.to_list()])

def _environment(ctx):
    targets = {target.label: target for target in ctx.attr.data + ([ctx.attr.main] if ctx.attr.main else [])}.values()
    return RunEnvironmentInfo(
        environment = {name: ctx.expand_location(value, targets) for name, value in ctx.attr.env.items()},
        inherited_environment = ctx.attr.env_inherit,
    )

def _command_impl(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    known = [file for file in ctx.files.known if file.basename == "repro.yaml"]
    declared = ["--own-python"] if _brings_its_own_python(ctx.attr.main) else []
    ctx.actions.write(script, is_executable = True, content = '#!/bin/sh\n{}\nexec "$RUNFILES_DIR"/{} {} "$@"\n'.format(
        FIND_RUNFILES,
        shell_words(
            [runfiles_path(ctx, ctx.executable.program)] + declared + ctx.attr.command + ["--known=" + file.short_path for file in known],
        ),
        _main_words(ctx),
    ))
    runfiles = ctx.runfiles(
        files = ctx.files.data + ctx.files.main + known,
        transitive_files = ctx.attr.program[ProgramInfo].toolchain_files,
    ).merge_all([target[DefaultInfo].default_runfiles for target in [ctx.attr.program, ctx.attr.main] if target])
    return [DefaultInfo(executable = script, files = depset([script] + ctx.files.manifest), runfiles = runfiles), _environment(ctx)]

_ATTRS = {
    "command": attr.string_list(doc = "The leading arguments, such as the name of the command."),
    "data": attr.label_list(allow_files = True, doc = "Files that this command alone reads."),
    "env": attr.string_dict(doc = "Environment variables. `$(rootpath)` is expanded in their values."),
    "env_inherit": attr.string_list(doc = "The environment variables that a test takes from Bazel's own."),
    "known": attr.label_list(doc = "Repros whose manifests are passed as --known."),
    "main": attr.label(allow_files = True, doc = "A Python file or an executable, passed last."),
    "manifest": attr.label(allow_single_file = True, doc = "The manifest that this target provides to a test's `known`."),
    "program": attr.label(executable = True, cfg = "target", providers = [ProgramInfo], doc = "The `program` target to run."),
}

command = rule(implementation = _command_impl, attrs = _ATTRS, executable = True)

# A rule's tests have one execution group, so tests with and without a GPU need a rule each.
_gpu_test = rule(implementation = _command_impl, attrs = _ATTRS, test = True, exec_groups = {"test": EXEC_GROUPS["gpu"]})
_cpu_test = rule(implementation = _command_impl, attrs = _ATTRS, test = True, exec_groups = {"test": EXEC_GROUPS["no_gpu"]})

def command_test(name, device, tags, env_inherit = [], **kwargs):
    """Declares a test that runs a command. One that needs a GPU is tagged `gpu`, for --test_tag_filters.

    On this machine it has the GPU to itself, unless its tags ask for a resource that the user has declared.

    Args:
      name: The test's name.
      device: The type of device that it needs.
      tags: Its tags.
      env_inherit: The environment variables that it takes from Bazel's own.
      **kwargs: The rule's other attributes.
    """

    # By these two, a red test knows to write annotations for GitHub Actions.
    kwargs["env_inherit"] = env_inherit + ["GITHUB_ACTIONS", "GITHUB_WORKSPACE"]
    if exec_group_for(device) == "gpu":
        is_scheduled = any([tag.startswith("resources:") for tag in tags])
        added = ["gpu"] + ([] if is_scheduled else ["exclusive-if-local"])
        _gpu_test(name = name, tags = tags + [tag for tag in added if tag not in tags], **kwargs)
    else:
        _cpu_test(name = name, tags = tags, **kwargs)
