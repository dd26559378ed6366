"""Reads and writes repro directories, with their manifests and blobs. Nothing here imports torch."""
