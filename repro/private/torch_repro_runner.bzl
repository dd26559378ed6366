"""Runs torch-repro on a monorepo's own Python and torch."""

visibility("//repro/...")

def torch_repro_runner(name, py_binary, deps = [], data = [], env = {}, **kwargs):
    """Declares the `torch-repro` command as one of the workspace's own Python binaries.

    Args:
      name: The name that repros give as their `runner`.
      py_binary: The workspace's `py_binary` rule or macro.
      deps: torch, pyyaml, bazel-runfiles, jinja2, and the libraries that repros import.
      data: Further run-time files.
      env: Further environment variables for `bazel run`.
      **kwargs: Passed to `py_binary`.
    """
    main = Label("//repro:runner.py")
    py_binary(
        name = name,
        srcs = [main],
        main = main,
        data = data + [Label("//repro:engine")],
        env = env | {"TORCH_REPRO_RUNNER": "//{}:{}".format(native.package_name(), name)},
        deps = deps,
        **kwargs
    )
