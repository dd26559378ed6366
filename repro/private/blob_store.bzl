"""Makes pushed blobs declared inputs. Each has its own repository, so that only those in use are fetched."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "get_auth")

# The generated hub loads this file.
visibility("public")

BLOB_STORE_ATTRS = {
    "index": attr.label(mandatory = True, doc = "repro_blobs.txt, in which `push` lists the digests."),
    "urls": attr.string_list(mandatory = True, doc = "The store and its mirrors: http, https or file URLs."),
}

_PREFIX = "torch_repro_blob_"

def read_index(ctx, index):
    """Reads the digests that an index lists.

    Args:
      ctx: A repository or module context.
      index: The label of the file.

    Returns:
      A sorted list of digests. The duplicates that git's union merge leaves in the file are dropped.
    """
    digests = {line.strip(): None for line in ctx.read(index).splitlines() if line.strip()}
    for digest in digests:
        if len(digest) != 64 or digest.lstrip("0123456789abcdef"):
            fail("{}: {} is not a SHA-256 digest.".format(index, repr(digest)))
    return sorted(digests)

def _blob_impl(rctx):
    digest = rctx.attr.digest
    urls = [url.rstrip("/") + "/cas/" + digest for url in rctx.attr.urls]

    # This is the login in .netrc. Bazel asks a --credential_helper by itself.
    rctx.download(urls, output = digest, sha256 = digest, auth = get_auth(rctx, urls))
    rctx.file("BUILD.bazel", "exports_files([{}])\n".format(repr(digest)))

_blob = repository_rule(
    implementation = _blob_impl,
    attrs = {"digest": attr.string(doc = "The blob's SHA-256."), "urls": BLOB_STORE_ATTRS["urls"]},
)

def declare_blobs(digests, urls):
    for digest in digests:
        _blob(name = _PREFIX + digest, digest = digest, urls = urls)

_BUILD = """\
[
    alias(name = digest, actual = "@{prefix}" + digest + "//:" + digest, visibility = ["//visibility:public"])
    for digest in {digests}
]
"""

_DEFS = """\
load({this}, "declare_blobs")

def fetch_blobs():
    declare_blobs({digests}, {urls})
"""

def _blob_hub_impl(rctx):
    digests = read_index(rctx, rctx.attr.index)
    rctx.file("BUILD.bazel", _BUILD.format(digests = digests, prefix = _PREFIX))
    rctx.file("defs.bzl", _DEFS.format(digests = digests, this = repr(str(Label(":blob_store.bzl"))), urls = rctx.attr.urls))

blob_hub = repository_rule(implementation = _blob_hub_impl, attrs = BLOB_STORE_ATTRS)
