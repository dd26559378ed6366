"""Makes torch-repro an executable that is tied to one torch, the user's libraries and optionally a repro."""

load(":flags.bzl", "FlagInfo")
load(":import_paths.bzl", "ImportPathsInfo", "import_paths")
load(":paths.bzl", "FIND_RUNFILES", "package_path", "runfiles_path", "shell_words")
load(":providers.bzl", "ProgramInfo", "TorchToolchainInfo")
load(":toolchain_choice.bzl", "flagged_version", "missing_toolchain")

visibility("//repro/...")

_KEEP_LOCAL = """\
if grep -Eiq '^[^#a-z ]*local[_-]only[^a-z]*(true|yes|on)' "$1"; then
  echo "$1 says local_only, so its torch_repro() needs local_only = True." >&2
  exit 2
fi
: >"$2"
"""

def _may_travel(ctx):
    """Returns a file that is built only if the manifest lets the repro leave this machine.

    The check is a local action, because the command itself would find out only after the upload.
    """
    stamp = ctx.actions.declare_file(ctx.label.name + ".may_travel")
    ctx.actions.run_shell(
        inputs = [ctx.file.manifest],
        outputs = [stamp],
        command = _KEEP_LOCAL,
        arguments = [ctx.file.manifest.path, stamp.path],
        env = {"PATH": "/usr/bin:/bin"},
        execution_requirements = {"no-remote": "1"},
        mnemonic = "TorchReproCheck",
        progress_message = "Checking that %{input} may leave this machine",
    )
    return stamp

def _repro(ctx):
    """Returns the arguments that name the repro, and the runfiles that lay it out as one directory."""
    directory = package_path(ctx.label, ctx.workspace_name)
    layout = {"repro.py": ctx.file.src, "repro.yaml": ctx.file.manifest}
    layout.update({"storages/" + file.basename: file for file in ctx.files.blobs})
    links = {directory + "/" + name: file for name, file in layout.items()}
    arguments = ["--repro=" + directory, "--package=" + ctx.label.package]
    arguments += ["--recorded-device=" + ctx.attr.device, "--recorded-torch=" + ctx.attr.torch]
    return arguments, ctx.runfiles(
        files = [file for path, file in links.items() if path == runfiles_path(ctx, file)] +
                ([] if ctx.attr.local_only else [_may_travel(ctx)]),
        root_symlinks = {path: file for path, file in links.items() if path != runfiles_path(ctx, file)},
    )

def _workspace_runner(ctx):
    runner = ctx.attr._runner_flag
    if runner.label == Label("//repro:no_runner"):
        return None
    if not runner[DefaultInfo].files_to_run.executable:
        fail("--@rules_repro//repro:runner must name a torch_repro_runner, and {} is not executable.".format(runner.label))
    return runner

def _program_impl(ctx):
    flag = ctx.attr._toolchain_flag[FlagInfo].value
    torch = flagged_version(flag) if flag else ctx.attr.torch
    runner = None if flag else ctx.attr.runner or _workspace_runner(ctx)
    toolchain = None if runner else ctx.attr.toolchain[TorchToolchainInfo]
    if toolchain and not toolchain.python:
        fail(missing_toolchain("//" + ctx.label.package, torch))

    arguments, runfiles = _repro(ctx) if ctx.file.manifest else ([], ctx.runfiles())
    roots = depset(transitive = [dep[ImportPathsInfo].paths for dep in ctx.attr.deps if ImportPathsInfo in dep])
    arguments += ["--import=" + root for root in ([ctx.workspace_name] if ctx.attr.deps else []) + roots.to_list()]
    arguments += ["--torch=" + torch] if torch else []
    arguments += ["--flagged"] if flag else []
    arguments += ["--runner=//{}:{}".format(runner.label.package, runner.label.name)] if runner and ctx.attr.runner else []
    arguments += ["--compiler=" + ("host" if toolchain.host_compiler else "pinned")] if toolchain else []

    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.expand_template(template = ctx.file._template, output = script, is_executable = True, substitutions = {
        "{{arguments}}": shell_words(arguments),
        "{{find_runfiles}}": FIND_RUNFILES,
        "{{main}}": shell_words([runfiles_path(ctx, ctx.file._main)]),
        "{{python_input}}": shell_words([toolchain.python.path if toolchain else ""]),
        "{{python_runfile}}": shell_words([runfiles_path(ctx, toolchain.python) if toolchain else ""]),
        "{{runner}}": shell_words(["" if toolchain else runfiles_path(ctx, runner[DefaultInfo].files_to_run.executable)]),
    })
    for target in ctx.attr.deps + ctx.attr.data + [runner or ctx.attr._engine]:
        runfiles = runfiles.merge_all([ctx.runfiles(transitive_files = target[DefaultInfo].files), target[DefaultInfo].default_runfiles])
    return [
        DefaultInfo(executable = script, runfiles = runfiles),
        ProgramInfo(
            device = ctx.attr.device,
            host_environment = not toolchain,
            toolchain_files = toolchain.files if toolchain else depset(),
        ),
    ]

program = rule(
    implementation = _program_impl,
    executable = True,
    attrs = {
        "blobs": attr.label_list(allow_files = True, doc = "The repro's blobs, each named by its digest."),
        "data": attr.label_list(allow_files = True, doc = "Other files that are read at run time."),
        "deps": attr.label_list(allow_files = True, aspects = [import_paths], doc = "Libraries to put on sys.path."),
        "device": attr.string(default = "cpu", doc = "The type of device that is needed."),
        "local_only": attr.bool(doc = "Whether the targets are kept off remote executors and caches."),
        "manifest": attr.label(allow_single_file = True, doc = "The repro's repro.yaml."),
        "runner": attr.label(executable = True, cfg = "target", doc = "A runner, which brings its own Python and torch."),
        "src": attr.label(allow_single_file = True, doc = "The repro's repro.py."),
        "toolchain": attr.label(providers = [TorchToolchainInfo], doc = "The toolchain. A runner overrides it, unless --//repro:toolchain is set."),
        "torch": attr.string(doc = "The torch.__version__ to require."),
        "_engine": attr.label(default = "//repro:engine"),
        "_main": attr.label(default = "//repro:runner.py", allow_single_file = True),
        "_runner_flag": attr.label(default = "//repro:runner"),
        "_template": attr.label(default = ":program.sh.tpl", allow_single_file = True),
        "_toolchain_flag": attr.label(default = "//repro:toolchain"),
    },
)
