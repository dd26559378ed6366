"""Runs a torch-repro command on a repro as a cached build action."""

load(":flags.bzl", "FlagInfo")
load(":placement.bzl", "EXEC_GROUPS", "exec_group_for")
load(":providers.bzl", "ProgramInfo")

visibility("//repro/...")

_JOBS = 4

def _resources(_os, _inputs):
    return {"cpu": _JOBS, "memory": 1024 * _JOBS}

def _gpu_resources(_os, _inputs):
    # Bazel refuses a resource that --local_resources has not declared, so the GPU cannot be asked for by name. An action
    # that asks for more test slots than there are runs only while no test, and no other such action, does.
    return {"cpu": 1, "local_test": 1000, "memory": 1024 * _JOBS}

def _whole_machine(_os, _inputs):
    # An action that asks for more than there is runs only while nothing else does.
    return {"cpu": 1000, "local_test": 1000, "memory": 1024 * _JOBS}

def _resource_set(tags, on_gpu):
    if "exclusive" in tags or "exclusive-if-local" in tags:
        return _whole_machine
    return _gpu_resources if on_gpu else _resources

def _run(ctx, arguments, inputs, outputs, message, tags = []):
    program = ctx.attr.program[ProgramInfo]
    on_gpu = exec_group_for(program.device) == "gpu"
    ctx.actions.run(
        executable = ctx.attr.program[DefaultInfo].files_to_run,
        arguments = ["--action-jobs={}".format(1 if on_gpu else _JOBS), ctx.attr.command] + arguments,
        inputs = depset(inputs, transitive = [program.toolchain_files]),
        outputs = outputs,
        env = {} if program.host_environment else {"PATH": "/usr/bin:/bin"},
        # A GPU and its driver are named by variables, such as those of --action_env.
        use_default_shell_env = program.host_environment or on_gpu,
        exec_group = exec_group_for(program.device),
        # Bazel passes tags on by itself only under --incompatible_allow_tags_propagation.
        execution_requirements = {tag: "" for tag in ctx.attr.tags + tags if tag.startswith("no-")},
        mnemonic = "TorchRepro" + ctx.attr.command.capitalize(),
        progress_message = message,
        resource_set = _resource_set(ctx.attr.tags, on_gpu),
    )

def _minify(ctx, result, summary):
    """Minifies in rounds, because executors kill long actions. Each runs some trials and hands on its result."""
    rounds = ctx.attr.rounds
    if rounds < 1:
        fail("`rounds` must be 1 or more.")
    earlier = []
    for index in range(1, rounds + 1):
        last = index == rounds
        out = result if last else ctx.actions.declare_directory("{}.round{}".format(ctx.label.name, index))
        arguments = ["--out=" + out.path, "--max-queries={}".format(ctx.attr._queries[FlagInfo].value)]
        arguments += ["--resume=" + directory.path for directory in earlier]
        arguments += ["--json-file=" + summary.path] if last else []
        _run(ctx, arguments, earlier, [out] + ([summary] if last else []), "Minifying %{{label}}, round {} of {}".format(index, rounds))
        earlier = [out]

def _verdict(ctx):
    release = ctx.attr._release[FlagInfo].value

    # Each release has an output of its own, as Bazel's local cache holds one result for each output.
    summary = ctx.actions.declare_file(ctx.label.name + ("." + release.rpartition("/")[2] if release else "") + ".json")
    arguments = ["--json-file=" + summary.path] + (["--release=" + release] if release else [])
    _run(ctx, arguments, [], [summary], "Running //" + ctx.label.package, ["no-remote", "no-sandbox"] if release else [])
    return [DefaultInfo(files = depset([summary]))]

def _action_impl(ctx):
    if ctx.attr.command == "verdict":
        return _verdict(ctx)
    summary = ctx.actions.declare_file(ctx.label.name + ".json")
    result = ctx.actions.declare_directory(ctx.label.name)
    if ctx.attr.command == "minify":
        _minify(ctx, result, summary)
    else:
        arguments = ["--minified=" + ctx.file.minified.path, "--out=" + result.path, "--json-file=" + summary.path]
        _run(ctx, arguments, [ctx.file.minified], [result, summary], "Analyzing %{label}")
    return [DefaultInfo(files = depset([result])), OutputGroupInfo(summary = depset([summary]))]

torch_repro_action = rule(
    implementation = _action_impl,
    attrs = {
        "command": attr.string(values = ["analyze", "minify", "verdict"], doc = "What to do with the repro."),
        "minified": attr.label(allow_single_file = True, doc = "The `.minify` target, whose result `analyze` reads."),
        # The bug belongs to the libraries as the user builds them, not as tools are built.
        "program": attr.label(executable = True, cfg = "target", providers = [ProgramInfo], doc = "The `program` target to run."),
        "rounds": attr.int(doc = "How many actions a minification is spread over."),
        "_queries": attr.label(default = "//repro:queries_per_round"),
        "_release": attr.label(default = "//repro:release"),
    },
    exec_groups = EXEC_GROUPS,
)
