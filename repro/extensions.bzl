"""The module extension that declares toolchains and a blob store."""

load("//repro/private:blob_store.bzl", "BLOB_STORE_ATTRS", "blob_hub", "declare_blobs", "read_index")
load("//repro/private:toolchain_hub.bzl", "declare_toolchains")
load("//repro/private:toolchain_repository.bzl", "TOOLCHAIN_ATTRS")

def _repro_impl(module_ctx):
    toolchains = {}

    # The root module comes first, and so wins.
    for module in module_ctx.modules:
        for tag in module.tags.toolchain:
            toolchains.setdefault(tag.name, {"host_compiler": tag.host_compiler, "lock": tag.lock})
    declare_toolchains(toolchains)

    stores = [tag for module in module_ctx.modules if module.is_root for tag in module.tags.blob_store]
    if len(stores) > 1:
        fail("repro.blob_store() is called more than once: keep one call, and list its mirrors in `urls`.")
    for store in stores:
        blob_hub(name = "torch_repro_blobs", index = store.index, urls = store.urls)
        declare_blobs(read_index(module_ctx, store.index), store.urls)
    return module_ctx.extension_metadata(reproducible = True)

repro = module_extension(
    implementation = _repro_impl,
    tag_classes = {
        "blob_store": tag_class(attrs = BLOB_STORE_ATTRS, doc = "Where pushed blobs are fetched from."),
        "toolchain": tag_class(
            attrs = TOOLCHAIN_ATTRS | {"name": attr.string(mandatory = True, doc = "The name by which `--//repro:toolchain` selects it.")},
            doc = "A pinned CPython, torch and C++ compiler, fetched when a target first needs it.",
        ),
    },
)
