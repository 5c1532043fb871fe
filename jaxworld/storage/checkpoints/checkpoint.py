"""Saves any tree, and loads it again bit for bit."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxworld.backend.hosts import gather, is_first, on_all, on_first
from jaxworld.errors import JaxworldError, JaxworldValueError, listing
from jaxworld.storage.atomic import PathLike, as_path, os_errors, replacing, surviving
from jaxworld.storage.checkpoints.deserialise import rebuild
from jaxworld.storage.checkpoints.leaves import fetch, is_spread
from jaxworld.storage.checkpoints.manifest import (
    ARRAY_FOLDER,
    MANIFEST,
    damaged,
    is_checkpoint,
    read_manifest,
    write_manifest,
)
from jaxworld.storage.checkpoints.orbax_store import read_arrays, write_arrays
from jaxworld.storage.checkpoints.serialise import describe


def save(path: PathLike, tree: Any, *, overwrite: bool = False, notes: Any = None) -> None:
    """Writes a state, a world or any other pytree as the folder `path`. A failure leaves what was there.

    Under `jax.distributed`, every process must call it. Process 0 writes, and all of them return or raise together.

    Args:
        overwrite: replace a checkpoint that is already there. Nothing else is ever replaced.
        notes: JSON for the manifest's key of that name.
    """
    folder = on_all(lambda: as_path(path))
    with _about(folder):
        description, leaves = on_all(lambda: describe(tree))
        _check_processes_agree(folder, leaves)
    arrays = {}
    for name, leaf in leaves.items():
        data = fetch(leaf)
        if is_first():
            arrays[name] = data

    def write() -> None:
        with replacing(folder, lambda: _check_target(folder, overwrite)) as new, _about(folder):
            new.mkdir()
            if arrays:
                write_arrays(new / ARRAY_FOLDER, arrays)
            write_manifest(new, description, notes)

    on_first(write)


def load(path: PathLike, like: Any = None) -> Any:
    """Reads what `save` wrote.

    Args:
        like: a tree of the same structure, shapes and dtypes; any difference is refused. It is needed for classes
            that are not jaxworld's. Its arrays may be `jax.ShapeDtypeStruct`s, and lend their shardings to the result.
    """
    folder = as_path(path)
    with os_errors(folder, "read"), _about(folder):
        folder = surviving(folder)
        if not folder.exists():
            raise JaxworldValueError("there is no such checkpoint")
        if not is_checkpoint(folder) and is_checkpoint(surviving(folder / "final")):
            raise JaxworldValueError(f"this is a training run. Its model is the checkpoint {folder / 'final'}")
        manifest = read_manifest(folder)
        arrays = read_arrays(folder / ARRAY_FOLDER) if manifest["files"] else {}
        try:
            return rebuild(manifest["tree"], arrays, like, manifest["jaxworld_version"])
        except (KeyError, TypeError, ValueError, struct.error) as error:
            raise damaged(f"{MANIFEST} does not describe a tree ({type(error).__name__}: {error})") from error


def _check_processes_agree(folder: Path, leaves: dict[str, Any]) -> None:
    spread = [f"{name} {leaf.dtype}{leaf.shape}" for name, leaf in leaves.items() if is_spread(leaf)]
    calls = gather([str(folder), spread])
    for process, (other_folder, other_spread) in enumerate(calls):
        if other_folder != calls[0][0]:
            raise JaxworldValueError(
                f"process 0 saves to {calls[0][0]} and process {process} to {other_folder}. "
                "They write one checkpoint together, so give all of them the same path."
            )
        if other_spread != calls[0][1]:
            raise JaxworldValueError(
                f"process {process} saves other arrays than process 0. Give all of them the same tree."
            )


def _check_target(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if folder == Path.cwd():
        raise JaxworldValueError(
            f"{folder} is the current folder, which a checkpoint would replace. Name one inside it."
        )
    if folder.is_dir() and not any(folder.iterdir()):
        return
    if not is_checkpoint(folder):
        raise JaxworldValueError(
            f"{folder} exists and is not a jaxworld checkpoint, so it is kept. Choose another path."
        )
    if not overwrite:
        raise JaxworldValueError(f"{folder} already exists. Pass overwrite=True to replace it.")
    if others := sorted({entry.name for entry in folder.iterdir()} - {MANIFEST, ARRAY_FOLDER, ".DS_Store"}):
        raise JaxworldValueError(
            f"{folder} also holds {listing(others)}, which overwriting would delete. Move that out."
        )


@contextlib.contextmanager
def _about(folder: Path) -> Iterator[None]:
    """Puts the checkpoint's path before a message."""
    try:
        yield
    except JaxworldError as error:
        error.args = (f"{folder}: {error}",)
        raise
