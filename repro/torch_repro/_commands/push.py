"""Copies blobs to a content-addressed store, from which Bazel then fetches them."""

import base64
import netrc
import os
import shutil
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from torch_repro._errors import ReproError
from torch_repro._store.files import replace_text, scratch
from torch_repro._store.repro import MANIFEST, Repro
from torch_repro._targets.workspace import BAZEL, BLOB_INDEX, Workspace
from torch_repro._targets.writer import rewrite_targets

_TIMEOUT_SECONDS = 300


def push(repros: Sequence[Repro], store: str) -> int:
    """Copies the repros' blobs to `store`, and returns how many it did not have yet.

    Nothing is sent until every repro has been checked.
    """
    workspaces = [_check(repro) for repro in repros]
    blobs = {digest: repro.blobs.path(digest) for repro in repros for digest in repro.manifest.blobs}
    sent = sum(_send(path, store) for path in blobs.values())
    for repro, workspace in zip(repros, workspaces, strict=True):
        digests = sorted(workspace.pushed_blobs() | set(repro.manifest.blobs))
        replace_text(workspace.root / BLOB_INDEX, "".join(f"{digest}\n" for digest in digests))
        rewrite_targets(repro, blobs_only=True)
    return sent


def store_url(store: str) -> str:
    return store if "://" in store else Path(store).resolve().as_uri()


def _check(repro: Repro) -> Workspace:
    if repro.manifest.local_only:
        raise ReproError(f"{repro.path / MANIFEST} says local_only, so its blobs stay on this machine.")
    workspace = Workspace.around(repro.path, BAZEL)
    if not workspace:
        raise ReproError(f"{repro.path} is not in a Bazel workspace, so nothing would fetch its blobs.")
    for digest, size in repro.manifest.blobs.items():
        repro.blobs.check(digest, size)
    return workspace


def _send(blob: Path, store: str) -> bool:
    address = urllib.parse.urlsplit(store_url(store))
    if address.scheme == "file":
        return _copy(blob, Path(urllib.parse.unquote(address.path), "cas"))
    if address.scheme not in ("http", "https"):
        raise ReproError(f"{store} is neither a directory nor an http, https or file URL.")
    try:
        return _upload(blob, f"{store.rstrip('/')}/cas/{blob.name}", _authorization(address.hostname or ""))
    except urllib.error.HTTPError as error:
        raise ReproError(f"{store} refused the blob {blob.name}: {error.code} {error.reason}.") from None
    except (OSError, HTTPException) as error:
        raise ReproError(f"{store} cannot be reached: {getattr(error, 'reason', error)}.") from None


def _copy(blob: Path, directory: Path) -> bool:
    if (directory / blob.name).exists():
        return False
    with scratch(directory) as staging:
        shutil.copyfile(blob, staging / blob.name).replace(directory / blob.name)
    return True


def _upload(blob: Path, url: str, authorization: str | None) -> bool:
    def request(method: str, **fields: object) -> None:
        http_request = urllib.request.Request(url, method=method, **fields)  # type: ignore[arg-type]
        if authorization:
            http_request.add_unredirected_header("Authorization", authorization)
        urllib.request.urlopen(http_request, timeout=_TIMEOUT_SECONDS).close()

    try:
        request("HEAD")
    except urllib.error.HTTPError as error:
        if error.code != HTTPStatus.NOT_FOUND:
            raise
        headers = {"Content-Length": str(blob.stat().st_size), "Content-Type": "application/octet-stream"}
        with blob.open("rb") as file:
            request("PUT", data=file, headers=headers)
        return True
    return False


def _authorization(host: str) -> str | None:
    """Returns the Authorization header for `host` from the .netrc that Bazel reads, or None if it has no entry."""
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).authenticators(host)
    except FileNotFoundError:
        return None
    except netrc.NetrcParseError as error:
        raise ReproError(f"{os.environ.get('NETRC', '~/.netrc')} cannot be used: {error.msg}.") from None
    return entry and "Basic " + base64.b64encode(f"{entry[0]}:{entry[2]}".encode()).decode()
