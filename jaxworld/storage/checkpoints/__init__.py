"""Checkpoints: any pytree as a folder with a JSON manifest and an Orbax array store. docs/storage.md has the format.

- `checkpoint`: `save` and `load`.
- `serialise` and `deserialise`: a tree's structure to the manifest's JSON, and back.
- `leaves`: arrays to the host and back.
- `manifest`: the manifest file, its checksums and its migrations.
- `orbax_store`: the only module that calls Orbax.
"""
