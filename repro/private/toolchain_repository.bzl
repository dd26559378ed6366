"""Installs the packages of a lock file into one prefix. Its bytes do not depend on its path, so caches hit."""

visibility("//repro/...")

TOOLCHAIN_ATTRS = {
    "host_compiler": attr.bool(doc = "Use the g++ of the machine that runs the action, not the lock's."),
    "lock": attr.label(mandatory = True, doc = "A file that `bazel run @rules_repro//repro:lock` made."),
}

_TIMEOUT = 3600

# Records of where and when the prefix was made, and bulk that no compilation reads.
_UNUSED = [
    "CACHEDIR.TAG",
    "conda-meta",
    "lib/terminfo",
    "man",
    "share",
    "x86_64-conda-linux-gnu/sysroot/usr/lib64/gconv",
    "x86_64-conda-linux-gnu/sysroot/usr/lib64/locale",
    "x86_64-conda-linux-gnu/sysroot/usr/share",
]
_UNUSED_PYTHON = [
    "ensurepip",
    "idlelib",
    "lib2to3",
    "site-packages/bin",
    "site-packages/torch/test",
    "test",
    "tkinter",
    "turtledemo",
]
_UNUSED_COMPILER = ["cc1obj*", "lib*san.a", "lib*san.so*", "libstdc++*.a", "lto1", "plugin"]

_BUILD = """\
load("@rules_repro//repro/private:toolchain.bzl", "torch_toolchain")

torch_toolchain(
    name = "toolchain",
    srcs = ["lock.json"] + glob(["env/**"], exclude = ["env/lib/*/site-packages/*.dist-info/RECORD"]),
    host_compiler = {host_compiler},
    python = "env/bin/python",
    torch = {torch},
    visibility = ["//visibility:public"],
)
"""

# pip's own script names the interpreter by its absolute path.
_TORCHRUN = """\
#!/bin/sh
exec "${0%/*}/python" -m torch.distributed.run "$@"
"""

# torch would load the host's libstdc++, which may be too old for the kernels that the pinned g++ builds.
_PRELOAD = 'import ctypes, sys; ctypes.CDLL(sys.prefix + "/lib/libstdc++.so.6")\n'

def _run(rctx, arguments, problem):
    result = rctx.execute(arguments, timeout = _TIMEOUT)
    if result.return_code:
        fail("{}{}\n{}: {}".format(result.stdout, result.stderr, rctx.attr.lock, problem))
    return result.stdout

def _install_conda(rctx, packages):
    python = rctx.which("python3")
    if not python:
        fail("python3 is not on PATH, and a toolchain's packages are installed with it: install Python 3.10 or newer.")
    _run(rctx, [
        python,
        "-I",
        rctx.path(Label("//repro/private:conda_forge.py")),
        "--hashes=" + json.encode(packages),
        "--prefix={}".format(rctx.path("env")),
        "--recorded-prefix=/nonexistent/env",
    ] + packages.keys(), "its CPython and g++ could not be installed.")

def _install_wheels(rctx, wheels, library):
    rctx.file("wheels.txt", "".join(["{} --hash=sha256:{}\n".format(*wheel) for wheel in wheels.items()]))
    _run(
        rctx,
        ["env/bin/python", "-I", "-B", "-m", "pip", "install", "--quiet", "--requirement=wheels.txt", "--target=site"] +
        ["--require-hashes", "--no-deps", "--only-binary=:all:", "--no-compile"],
        "pip could not install these wheels. A torch whose version ends in +cpu or +cuNNN is on PyTorch's " +
        "own index: name that in PIP_EXTRA_INDEX_URL.",
    )
    rctx.delete(library + "/site-packages")
    _run(rctx, ["mv", "site", library + "/site-packages"], "the wheels could not be moved into place.")

def _prune(rctx, library):
    for path in ["env/" + path for path in _UNUSED] + [library + "/" + path for path in _UNUSED_PYTHON]:
        rctx.delete(path)

    # conda links lib/python3.1 to the real directory, which a glob would list twice.
    _delete_found(rctx, ["env/lib", "-maxdepth", "1", "-name", "python3*", "-type", "l"])

    # pip is gone by now, and its launchers would hide the host's.
    _delete_found(rctx, ["env/bin", "-name", "pip*"])
    for name in _UNUSED_COMPILER:
        _delete_found(rctx, ["env", "-not", "-path", library + "/*", "-name", name])
    _delete_found(rctx, [library + "/site-packages/torch/bin", "-name", "test_*"])
    suites = [library + "/site-packages/" + name for name in ["mpmath", "networkx", "numpy", "sympy"]]
    _delete_found(rctx, suites + ["-name", "tests", "-not", "-path", "*/_core/tests"])

def _delete_found(rctx, query):
    rctx.execute(["find"] + query + ["-prune", "-exec", "rm", "-r", "{}", "+"])

def _toolchain_repository_impl(rctx):
    if (rctx.os.name, rctx.os.arch) != ("linux", "amd64"):
        fail("Toolchains are for Linux on x86-64. Elsewhere, bring a torch with torch_repro_runner.")
    text = rctx.read(rctx.attr.lock)
    lock = json.decode(text)
    rctx.file("lock.json", text, executable = False)
    rctx.report_progress("Installing CPython")
    _install_conda(rctx, lock["python"] | ({} if rctx.attr.host_compiler else lock["compiler"]))
    version = [pin for pin in lock["python"] if pin.startswith("python=")][0].split("=")[1]
    library = "env/lib/python" + ".".join(version.split(".")[:2])

    rctx.report_progress("Installing torch " + lock["torch"])
    _install_wheels(rctx, lock["wheels"], library)
    _prune(rctx, library)

    # Importing torch from source takes several times as long. A few files are for other Pythons, and fail.
    rctx.report_progress("Compiling Python files")
    rctx.execute(
        ["env/bin/python", "-I", "-B", "-m", "compileall", "-qq", "-f", "-j0", "--invalidation-mode=unchecked-hash", library],
        timeout = _TIMEOUT,
    )
    rctx.file(library + "/site-packages/libstdcxx.pth", _PRELOAD, executable = False)
    rctx.file("env/bin/torchrun", _TORCHRUN)
    rctx.file("BUILD.bazel", _BUILD.format(
        host_compiler = rctx.attr.host_compiler,
        torch = repr(lock["torch"]),
    ))

toolchain_repository = repository_rule(implementation = _toolchain_repository_impl, attrs = TOOLCHAIN_ATTRS)
