"""Stores named NumPy arrays in an Orbax folder. Orbax's API still changes, so no other module calls it."""

import contextlib
import errno
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.backend.forking import require_threads
from jaxworld.backend.hosts import is_single_process

_GLOB_CHARACTERS = set("[]*?\\")


def write_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes the arrays and reads them back. Under `jax.distributed`, only process 0 calls this."""
    with _orbax() as orbax, _glob_safe_path(folder) as path:
        if is_single_process():
            orbax.save(path, arrays)
        else:
            _save_from_process_zero(path, arrays)
        for marker in path.glob("commit_success.txt"):  # it holds the writer's path, and checkpoints get shared
            marker.write_bytes(b"")
        # Orbax only logs some failures, and the caller is about to delete the previous checkpoint.
        orbax.load(path)


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Reads what `write_arrays` wrote. Each process reads on its own."""
    with _orbax() as orbax, _glob_safe_path(folder) as path:
        return {name: np.asarray(array) for name, array in orbax.load(path).items()}


def is_array_store(folder: Path) -> bool:
    """Returns whether Orbax wrote `folder`."""
    return (folder / "_CHECKPOINT_METADATA").is_file()


def _save_from_process_zero(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Saves with Orbax's v0 API, whose files v1 reads. v1 waits for every process, even if only one is active."""
    import orbax.checkpoint as orbax_v0

    options = orbax_v0.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = orbax_v0.PyTreeCheckpointHandler(multiprocessing_options=options)
    with orbax_v0.Checkpointer(handler, multiprocessing_options=options) as checkpointer:
        checkpointer.save(path, arrays)


@contextlib.contextmanager
def _glob_safe_path(folder: Path) -> Iterator[Path]:
    """Yields `folder`, or a link to it if Orbax would read its path as a glob pattern, as with "lr=[0.1]/final"."""
    if not set(folder.as_posix()) & _GLOB_CHARACTERS:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "link")
        link.symlink_to(folder.parent, target_is_directory=True)
        yield link / folder.name


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """Yields Orbax's v1 API, set up to log nothing, to wait for no other process, and to fail with `OSError`."""
    require_threads("TensorStore")
    with _mute_absl_logging():
        from orbax.checkpoint import v1 as orbax  # takes a second

        context = orbax.Context()
        if jax.process_count() > 1:
            context.multiprocessing.primary_host = jax.process_index()
            context.multiprocessing.active_processes = {jax.process_index()}
        try:
            with context:
                yield orbax
        except (OSError, MemoryError):
            raise
        except Exception as error:  # TensorStore reports a failed write as a ValueError with a page of detail
            raise _as_os_error(error) from error


def _as_os_error(error: Exception) -> OSError:
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES):
        if os.strerror(code) in str(error):
            return OSError(code, os.strerror(code))
    return OSError(f"Orbax failed with {type(error).__name__}: {error!s:.200}")


@contextlib.contextmanager
def _mute_absl_logging() -> Iterator[None]:
    # Orbax logs through absl, which configures the root logger if it has no handler. The user's own call of
    # logging.basicConfig would then do nothing.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    from absl.logging import get_absl_logger

    mute = logging.Filter("no logger has this name")
    get_absl_logger().addFilter(mute)
    try:
        yield
    finally:
        get_absl_logger().removeFilter(mute)
        logging.root.removeHandler(placeholder)
