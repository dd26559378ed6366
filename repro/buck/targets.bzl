"""Declares the four Buck2 targets of a repro."""

_ENGINE = "rules_repro//repro:engine"
_JOBS = 4

# One of the labels for which the prelude runs a genrule on this machine alone.
_LOCAL = "uses_local_filesystem_abspaths"

# The engine would find out only after the upload.
_KEEP_LOCAL = (
    "if grep -Eiq '^[^#a-z ]*local[_-]only[^a-z]*(true|yes|on)' \"$SRCS\"; then " +
    "echo \"$SRCS says local_only, so its target needs local_only = True.\" >&2; exit 1; fi; cp \"$SRCS\" \"$OUT\""
)

def _setting(key, default = None):
    return native.read_root_config("torch_repro", key, default)

def _toolchain(torch):
    """Returns the version of torch to run on, and the library that provides it."""
    libraries = dict([entry.split("=", 1) for entry in _setting("toolchains", "").split(" ") if entry])
    version = _setting("toolchain", torch)
    if version not in libraries:
        fail((
            "No toolchain has torch {0}. In the [torch_repro] section of .buckconfig, add {0}=LABEL to `toolchains`: " +
            "LABEL is a python_library with that torch, pyyaml and jinja2."
        ).format(version))
    return version, libraries[version]

def _test_executor(device, local_only, exec_properties):
    if local_only:
        return "disabled"
    properties = json.decode(_setting("cpu_properties" if device == "cpu" else "gpu_properties", "{}")) | exec_properties
    return {"capabilities": properties, "use_case": _setting("use_case", "buck2-default")} if properties else None

def _actions(name, engine, rounds, labels, **kwargs):
    def action(target, command, **more):
        native.genrule(
            name = target,
            out = "result",
            cmd = '{} --action-jobs={} {} --out="$OUT"'.format(engine, _JOBS, command),
            labels = labels + ["manual"],
            weight = _JOBS,
            **(kwargs | more)
        )

    if rounds < 1:
        fail("`rounds` must be 1 or more.")
    action(name + ".analyze", 'analyze --minified="$(location :{}.minify)"'.format(name))
    minify = "minify --max-queries={}".format(int(_setting("queries_per_round", "100")))
    resume = ""
    for index in range(1, rounds):
        step = "_{}.round{}".format(name, index)
        action(step, minify + resume, visibility = [])
        resume = ' --resume="$(location :{})"'.format(step)
    action(name + ".minify", minify + resume)

def torch_repro(
        name,
        src,
        manifest,
        torch,
        data = [],
        device = "cpu",
        deps = [],
        rounds = 4,
        local_only = False,
        exec_properties = {},
        labels = [],
        visibility = []):
    """Declares `name` (run it), `name.minify`, `name.analyze` and `name.test` (the gate).

    Args:
      name: The repro's name.
      src: The repro's repro.py.
      manifest: The repro's repro.yaml.
      torch: The torch.__version__ that the repro was captured with, which picks the toolchain.
      data: The repro's blobs (its saved tensors).
      device: The type of device that the repro needs. "cuda" asks for a GPU.
      deps: The libraries that repro.py imports.
      rounds: How many actions a minification is spread over.
      local_only: Keeps the repro off remote executors and caches.
      exec_properties: The remote properties of the gate.
      labels: The labels of all four targets.
      visibility: The visibility of all four targets.
    """
    version, toolchain = _toolchain(torch)
    program, files, gated = ["_{}.{}".format(name, part) for part in ["program", "files", "gated"]]
    labels = labels + ["torch_repro"]
    native.python_binary(
        name = program,
        labels = labels,
        main_module = "torch_repro._build_entry.start",
        # Workers are started on the same sys.path, which has to be real directories.
        package_style = "inplace",
        deps = [_ENGINE, toolchain] + deps,
    )

    # What reads the manifest reads this checked copy, and so cannot start before the check has passed.
    if not local_only:
        checked = "_{}.may_travel".format(name)
        native.genrule(name = checked, srcs = [manifest], out = "repro.yaml", cmd = _KEEP_LOCAL, labels = labels + [_LOCAL])
        manifest = ":" + checked

    # A checkout may lack the git-ignored blobs, which the command reports when it needs them.
    blobs = native.glob(data)
    resources = {"repro.py": src, "repro.yaml": manifest} | {path: path for path in blobs}
    minified = {path: path for path in native.glob(["minified/repro.*", "minified/storages/*"])}
    native.filegroup(name = files, srcs = resources, copy = False, labels = labels)
    native.filegroup(name = gated, srcs = resources | minified, copy = False, labels = labels)

    facts = ["--package=" + native.package_name(), "--recorded-device=" + device, "--recorded-torch=" + torch, "--torch=" + version]
    facts += [] if local_only else ["--may-travel"]
    arguments = ["--directory=$(location :{})".format(gated)] + facts
    native.command_alias(name = name, exe = ":" + program, args = arguments, labels = labels, visibility = visibility)

    # buildifier: disable=native-sh-test
    native.sh_test(
        name = name + ".test",
        test = ":" + program,
        args = arguments + ["gate"],
        resources = resources.values(),
        labels = labels + ([] if device == "cpu" else ["gpu"]),
        remote_execution = _test_executor(device, local_only, exec_properties),
        visibility = visibility,
    )

    # Buck2 has no `manual` tag, so `buck2 build //...` builds whatever is declared.
    if _setting("actions", "true") == "false" or any([path.startswith("storages/") and path not in blobs for path in data]):
        return
    gpu = _setting("gpu_constraint") if device != "cpu" else None
    _actions(
        name,
        '$(exe_target :{}) --directory="$(location :{})" {}'.format(program, files, " ".join(facts)),
        rounds,
        labels + ([_LOCAL] if local_only else []),
        cacheable = not local_only,
        exec_compatible_with = [gpu] if gpu else [],
        visibility = visibility,
    )
