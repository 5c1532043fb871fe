"""Named NumPy arrays in an Orbax folder. Orbax's API is still moving, so no other module touches it."""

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
from jaxworld.backend.hosts import is_alone


def write_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    """Under `jax.distributed`, only process 0 calls this."""
    with _orbax() as orbax, _plain_path(folder) as path:
        (orbax.save if is_alone() else _save_without_others)(path, arrays)
        for marker in path.glob("commit_success.txt"):  # it holds the writer's path, and checkpoints get shared
            marker.write_bytes(b"")
        # Orbax only logs some failures, and the caller is about to delete the checkpoint before this one.
        orbax.load(path)


def _save_without_others(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """The v1 API waits for every process, even when told that only one is active. It reads what the older one saves."""
    import orbax.checkpoint as older

    alone = older.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = older.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with older.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        checkpointer.save(path, arrays)


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    with _orbax() as orbax, _plain_path(folder) as path:
        return {name: np.asarray(array) for name, array in orbax.load(path).items()}


def is_array_store(folder: Path) -> bool:
    return (folder / "_CHECKPOINT_METADATA").is_file()


@contextlib.contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """Orbax reads a path such as "lr=[0.1]/final" as a pattern and misses its own files, so it gets a link."""
    if not set(folder.as_posix()) & set("[]*?\\"):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "link")
        link.symlink_to(folder.parent, target_is_directory=True)
        yield link / folder.name


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """Orbax's v1 API: silent, loading without the other processes, and failing with OSError."""
    require_threads("TensorStore")
    with _silence():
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
def _silence() -> Iterator[None]:
    # Orbax logs through absl, which configures the root logger if it has no handler. The user's own call of
    # logging.basicConfig would then do nothing.
    placeholder, mute = logging.NullHandler(), logging.Filter("no logger has this name")
    logging.root.addHandler(placeholder)
    from absl.logging import get_absl_logger

    get_absl_logger().addFilter(mute)
    try:
        yield
    finally:
        get_absl_logger().removeFilter(mute)
        logging.root.removeHandler(placeholder)
