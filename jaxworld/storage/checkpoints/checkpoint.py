"""`jw.save` and `jw.load`: any pytree to a folder and back, bit for bit."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxworld.backend.hosts import all_gather, is_main_process, run_on_all, run_on_main
from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError, JaxworldOSError, JaxworldValueError, join_names
from jaxworld.storage.atomic import PathLike, as_path, atomic_replace, find_surviving_copy, wrap_os_errors
from jaxworld.storage.checkpoints.deserialise import deserialise_tree
from jaxworld.storage.checkpoints.leaves import is_multi_host, to_host
from jaxworld.storage.checkpoints.manifest import (
    ARRAY_FOLDER,
    MANIFEST,
    damage_error,
    is_checkpoint,
    read_manifest,
    write_manifest,
)
from jaxworld.storage.checkpoints.orbax_store import read_arrays, write_arrays
from jaxworld.storage.checkpoints.serialise import serialise_tree


def save(path: PathLike, tree: Any, *, overwrite: bool = False, notes: Any = None) -> None:
    """Saves a state, a world, a model or any other pytree as a checkpoint.

    The write is atomic: if it fails or the process is killed, what was at `path` is still there. Under
    `jax.distributed`, every process must make the call. Process 0 writes, and all of them return or raise together.

    Args:
        path: The local folder to create. Missing parent folders are created too.
        tree: A pytree whose leaves are arrays, PRNG keys, numbers, strings or bytes.
        overwrite: Whether to replace a checkpoint that is already at `path`. Other files are never replaced.
        notes: Any JSON value. It is stored under the key "notes" of the checkpoint's manifest.json.

    Raises:
        ValueError: The tree holds something that cannot be saved, such as a function or a tracer.
        OSError: `path` is taken or cannot be written.
    """
    folder = run_on_all(lambda: as_path(path))
    with _prefix_errors(folder):
        structure, leaves = run_on_all(lambda: serialise_tree(tree))
        _check_processes_agree(folder, leaves)
    arrays = {}
    for name, leaf in leaves.items():
        data = to_host(leaf)
        if is_main_process():
            arrays[name] = data

    def write() -> None:
        with atomic_replace(folder, lambda: _check_target(folder, overwrite)) as new, _prefix_errors(folder):
            new.mkdir()
            if arrays:
                write_arrays(new / ARRAY_FOLDER, arrays)
            write_manifest(new, structure, notes)

    run_on_main(write)


def load(path: PathLike, like: Any = None) -> Any:
    """Loads a checkpoint that `jw.save` wrote. Nothing is unpickled, and every file is checked against its checksum.

    Args:
        path: The checkpoint's folder.
        like: A template with the same structure, shapes and dtypes as the saved tree. It is needed only if the tree
            holds classes that are not jaxworld's, such as an optimiser's state. Its arrays may be
            `jax.ShapeDtypeStruct`s. The result takes their shardings.

    Returns:
        The saved tree, bit for bit.

    Raises:
        FileNotFoundError: There is nothing at `path`.
        OSError: The files cannot be read.
        ValueError: `path` is not a checkpoint, is damaged or is in a newer format, or the tree differs from `like`.
    """
    folder = as_path(path)
    with wrap_os_errors(folder, "read"), _prefix_errors(folder):
        folder = find_surviving_copy(folder)
        if not folder.exists():
            raise JaxworldFileNotFoundError("there is no such checkpoint")
        if not is_checkpoint(folder) and is_checkpoint(find_surviving_copy(folder / "final")):
            raise JaxworldValueError(f"this is a training run. Its model is the checkpoint {folder / 'final'}")
        manifest = read_manifest(folder)
        arrays = read_arrays(folder / ARRAY_FOLDER) if manifest["files"] else {}
        try:
            return deserialise_tree(manifest["tree"], arrays, like, manifest["jaxworld_version"])
        except JaxworldError:
            raise
        except (KeyError, TypeError, ValueError, struct.error) as error:
            raise damage_error(f"{MANIFEST} does not describe a tree ({type(error).__name__}: {error})") from error


def _check_processes_agree(folder: Path, leaves: dict[str, Any]) -> None:
    """Raises unless all processes save the same multi-host arrays to the same folder. Otherwise they would hang."""
    signatures = [f"{name} {leaf.dtype}{leaf.shape}" for name, leaf in leaves.items() if is_multi_host(leaf)]
    calls = all_gather([str(folder), signatures])
    first_folder, first_signatures = calls[0]
    for process, (other_folder, other_signatures) in enumerate(calls):
        if other_folder != first_folder:
            raise JaxworldValueError(
                f"process 0 saves to {first_folder} and process {process} to {other_folder}. "
                "They write one checkpoint together, so give all of them the same path."
            )
        if other_signatures != first_signatures:
            raise JaxworldValueError(
                f"process {process} saves other arrays than process 0. Give all of them the same tree."
            )


def _check_target(folder: Path, overwrite: bool) -> None:
    """Raises unless `folder` is absent, is empty, or holds only a checkpoint that may be overwritten."""
    if not folder.exists():
        return
    if folder == Path.cwd():
        raise JaxworldOSError(f"{folder} is the current folder, which a checkpoint would replace. Name one inside it.")
    if folder.is_dir() and not any(folder.iterdir()):
        return
    if not is_checkpoint(folder):
        raise JaxworldOSError(f"{folder} exists and is not a jaxworld checkpoint, so it is kept. Choose another path.")
    if not overwrite:
        raise JaxworldOSError(f"{folder} already exists. Pass overwrite=True to replace it.")
    if others := sorted({entry.name for entry in folder.iterdir()} - {MANIFEST, ARRAY_FOLDER, ".DS_Store"}):
        raise JaxworldOSError(
            f"{folder} also holds {join_names(others)}, which overwriting would delete. Move that out."
        )


@contextlib.contextmanager
def _prefix_errors(folder: Path) -> Iterator[None]:
    """Puts the checkpoint's path in front of error messages."""
    try:
        yield
    except JaxworldError as error:
        raise error.with_prefix(folder) from error.__cause__
