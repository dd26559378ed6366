"""Declares toolchains and a blob store from a WORKSPACE file, as extensions.bzl does for MODULE.bazel."""

load("//repro/private:blob_store.bzl", "blob_hub")
load("//repro/private:toolchain_hub.bzl", "declare_toolchains")

def torch_repro_toolchains(name = None, toolchains = {}):
    """Declares the shipped toolchains, after the workspace's own.

    Args:
      name: Unused.
      toolchains: Maps each name to a dict with `lock` and, optionally, `host_compiler`.
    """
    declare_toolchains(toolchains)
    native.register_toolchains(str(Label("//repro/private:all")))

def torch_repro_blob_store(urls, index, name = "torch_repro_blobs"):
    """Declares a blob store. Follow it with `fetch_blobs()` from `@torch_repro_blobs//:defs.bzl`.

    Args:
      urls: The URLs of the store and its mirrors.
      index: The label of repro_blobs.txt.
      name: The repository that generated BUILD files refer to.
    """
    blob_hub(name = name, index = index, urls = urls)
