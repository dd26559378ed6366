"""The macro that a repro's BUILD file calls."""

load(":action.bzl", "torch_repro_action")
load(":command.bzl", "command", "command_test")
load(":program.bzl", "program")
load(":toolchain_choice.bzl", "choose_toolchain")

visibility("//repro/...")

def _is_blob(label):
    name = str(label).replace(":", "/").rpartition("/")[2]
    return len(name) == 64 and not name.lstrip("0123456789abcdef")

def torch_repro(
        name,
        src,
        manifest,
        torch,
        data = [],
        device = "cpu",
        deps = [],
        runner = None,
        rounds = 4,
        local_only = False,
        exec_properties = {},
        tags = [],
        timeout = "long",
        **kwargs):
    """Declares `name` (run it), `name.minify`, `name.analyze` and `name.test` (the gate).

    Args:
      name: The repro's name.
      src: The repro's repro.py.
      manifest: The repro's repro.yaml.
      torch: The torch.__version__ that the repro was captured with, which picks the toolchain.
      data: The repro's blobs (its saved tensors), and any other file that it reads.
      device: The type of device that the repro needs. "cuda" asks for a GPU platform.
      deps: The libraries that repro.py imports: any `py_library`, or a `filegroup` of Python files.
      runner: A `torch_repro_runner`, to use in place of a toolchain.
      rounds: How many actions a minification is spread over.
      local_only: Keeps the repro off remote executors and caches.
      exec_properties: Execution properties to add to those of the platform.
      tags: The tags of all four targets.
      timeout: The timeout of `name.test`.
      **kwargs: Common attributes, such as `visibility`, for all four targets.
    """
    tags = tags + (["no-remote"] if local_only and "no-remote" not in tags else [])
    manual = tags + ([] if "manual" in tags else ["manual"])
    private = kwargs | {"tags": manual, "visibility": ["//visibility:private"]}
    engine = "_{}.program".format(name)

    # A checkout may lack the git-ignored blobs. That must not break `//...`, so the command reports it instead.
    present = {path: None for path in native.glob(["storages/*"], allow_empty = True)}
    minified = native.glob(["minified/repro.*", "minified/storages/*"], allow_empty = True)

    # A minification must not depend on its own result, so only the verdict's program has that.
    with_minified = "_{}.verdict_program".format(name)
    for program_name, files in {engine: [], with_minified: minified}.items():
        program(
            name = program_name,
            src = src,
            manifest = manifest,
            blobs = [blob for blob in data if _is_blob(blob) and (blob in present or not str(blob).startswith("storages/"))],
            data = [label for label in data if not _is_blob(label) and label not in files] + files,
            deps = deps,
            device = device,
            local_only = local_only,
            runner = runner,
            toolchain = choose_toolchain(torch, runner),
            torch = torch,
            **private
        )
    command(name = name, data = minified, manifest = manifest, program = engine, tags = tags, **kwargs)
    command_test(
        name = name + ".test",
        command = ["gate"],
        data = minified,
        device = device,
        exec_properties = exec_properties,
        program = engine,
        tags = tags,
        timeout = timeout,
        **kwargs
    )
    action = {"exec_properties": exec_properties, "program": engine}
    torch_repro_action(name = name + ".minify", command = "minify", rounds = rounds, tags = manual, **(action | kwargs))
    torch_repro_action(name = name + ".analyze", command = "analyze", minified = name + ".minify", tags = manual, **(action | kwargs))
    torch_repro_action(name = "_{}.verdict".format(name), command = "verdict", **(action | private | {"program": with_minified}))
