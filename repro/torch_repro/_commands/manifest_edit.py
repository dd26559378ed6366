"""The commands' name for the store's editor of manifests."""

from torch_repro._store.manifest_edit import update_manifest

__all__ = ["update_manifest"]
