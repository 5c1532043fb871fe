"""A path that names one recording, or a folder of them."""

from pathlib import Path

from jaxworld.storage.atomic import os_errors
from jaxworld.storage.recordings.fields import INDEX
from jaxworld.storage.recordings.store import METADATA


def find_recordings(path: Path) -> list[Path]:
    """In order of name. A path that is neither comes back alone, for `Recording` to say what is wrong with it."""
    with os_errors(path, "read"):
        if not path.is_dir() or (path / METADATA).exists():
            return [path]
        # A recording that has lost its own metadata still has that of its groups.
        inner = sorted(found.parent for found in path.glob(f"[!.]*/{METADATA}"))
        return inner if inner and path / INDEX not in inner else [path]
