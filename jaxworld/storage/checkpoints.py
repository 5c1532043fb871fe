"""Saves any tree, and loads it again bit for bit."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxworld.core.errors import JaxworldError, listing
from jaxworld.storage.array_store import read_arrays, write_arrays
from jaxworld.storage.atomic import PathLike, as_path, os_errors, replacing
from jaxworld.storage.describe import describe
from jaxworld.storage.manifest import ARRAY_FOLDER, MANIFEST, damaged, is_checkpoint, read_manifest, write_manifest
from jaxworld.storage.rebuild import rebuild


def save(path: PathLike, tree: Any, *, overwrite: bool = False) -> None:
    """Writes a state, a world or any other pytree as the folder `path`. A failure leaves what was there.

    Args:
        overwrite: replace a checkpoint that is already there. Nothing else is ever replaced.
    """
    folder = as_path(path)
    with replacing(folder, lambda: _check_target(folder, overwrite)) as new, _about(folder):
        description, arrays = describe(tree)
        new.mkdir()
        if arrays:
            write_arrays(new / ARRAY_FOLDER, arrays)
        write_manifest(new, description)


def load(path: PathLike, like: Any = None) -> Any:
    """Reads what `save` wrote.

    Args:
        like: a tree of the same structure, shapes and dtypes; any difference is refused. It is needed for classes
            that are not jaxworld's. Its arrays may be `jax.ShapeDtypeStruct`s, and lend their shardings to the result.
    """
    folder = as_path(path)
    with os_errors(folder, "read"), _about(folder):
        if not folder.exists():
            raise JaxworldError("there is no such checkpoint")
        manifest = read_manifest(folder)
        arrays = read_arrays(folder / ARRAY_FOLDER) if manifest["files"] else {}
        try:
            return rebuild(manifest["tree"], arrays, like, manifest["jaxworld_version"])
        except (KeyError, TypeError, ValueError, struct.error) as error:
            raise damaged(f"{MANIFEST} does not describe a tree ({type(error).__name__}: {error})") from error


def _check_target(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if folder == Path.cwd():
        raise JaxworldError(f"{folder} is the current folder, which a checkpoint would replace. Name one inside it.")
    if folder.is_dir() and not any(folder.iterdir()):
        return
    if not is_checkpoint(folder):
        raise JaxworldError(f"{folder} exists and is not a jaxworld checkpoint, so it is kept. Choose another path.")
    if not overwrite:
        raise JaxworldError(f"{folder} already exists. Pass overwrite=True to replace it.")
    if others := sorted({entry.name for entry in folder.iterdir()} - {MANIFEST, ARRAY_FOLDER, ".DS_Store"}):
        raise JaxworldError(f"{folder} also holds {listing(others)}, which overwriting would delete. Move that out.")


@contextlib.contextmanager
def _about(folder: Path) -> Iterator[None]:
    """Puts the checkpoint's path before a message."""
    try:
        yield
    except JaxworldError as error:
        error.args = (f"{folder}: {error}",)
        raise
