"""A test that a program compiles without new failures."""

load(":command.bzl", "command_test")
load(":program.bzl", "program")
load(":toolchain_choice.bzl", "choose_toolchain")

visibility("//repro/...")

def compile_test(
        name,
        main,
        known = [],
        deps = [],
        data = [],
        torch = None,
        device = "cpu",
        runner = None,
        max_graph_breaks = None,
        max_recompiles = None,
        tags = [],
        timeout = "long",
        env = {},
        **kwargs):
    """Runs a program under capture, and fails if it has a failure that `known` does not list.

    Args:
      name: The test's name.
      main: A Python file, or an executable target.
      known: The `torch_repro` targets of the failures that are allowed.
      deps: The libraries that the program imports.
      data: The files that the program reads.
      torch: The torch.__version__ to run on. By default, that of the first declared toolchain.
      device: The type of device that the program needs. "cuda" asks for a GPU platform.
      runner: A `torch_repro_runner`, to use in place of a toolchain.
      max_graph_breaks: Fail on more graph breaks than this.
      max_recompiles: Fail on more recompiles than this.
      tags: The test's tags.
      timeout: The test's timeout.
      env: The program's environment variables. Here and in `args`, `$(rootpath)` names a file of `data`.
      **kwargs: Common attributes of tests, such as `args`, which go to the program.
    """
    engine = "_{}.program".format(name)
    program(
        name = engine,
        data = data,
        deps = deps,
        device = device,
        runner = runner,
        toolchain = choose_toolchain(torch, runner),
        torch = torch,
        tags = ["manual"],
        testonly = True,
        visibility = ["//visibility:private"],
    )
    limits = {"--max-graph-breaks": max_graph_breaks, "--max-recompiles": max_recompiles}
    command = ["compile-test"] + ["{}={}".format(flag, limit) for flag, limit in limits.items() if limit != None]
    command_test(
        name = name,
        command = command,
        data = data,
        device = device,
        env = env,
        known = known,
        main = main,
        program = engine,
        tags = tags,
        timeout = timeout,
        **kwargs
    )
