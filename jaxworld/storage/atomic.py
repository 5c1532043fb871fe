"""Atomic writes: after a crash, a path holds either its old content or all of the new.

The new content is written into a hidden scratch folder beside the target, flushed to disk and renamed into place. The
scratch folder holds `new`, the target's `name` and, while one folder replaces another, the `old` one.
"""

import contextlib
import ctypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError, JaxworldOSError, JaxworldValueError

PathLike = str | os.PathLike[str]

# The arguments of Linux's renameat2 that swap two paths.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_COLLAPSED_URL = re.compile(r"[A-Za-z][\w+.-]+:/")  # a Path keeps only one of a URL's two slashes
_MAX_NAME_PREFIX = 40  # characters of the target's name that go into its scratch folder's name


def as_path(path: PathLike) -> Path:
    """Checks a user's local path, and makes it absolute.

    Symbolic links are resolved, so that a write replaces what a link points to and not the link.
    """
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "://" in text or "\0" in text:
        raise JaxworldValueError(f"expected the path of a local file or folder, not {path!r:.80}")
    if _COLLAPSED_URL.match(text):
        raise JaxworldValueError(
            f"{text} is a URL that was made into a Path, which names the local disk. A recording takes a URL as a "
            f"string, such as {text.replace(':/', '://', 1)!r}; all else is written to a local path."
        )
    try:
        return Path(text).expanduser().resolve()
    except (OSError, RuntimeError) as error:
        raise JaxworldOSError(f"{text}: this path cannot be followed: {error}") from error


@contextlib.contextmanager
def wrap_os_errors(path: Path, verb: str) -> Iterator[None]:
    """Turns the system's `OSError`s into ours, which say "`path`: cannot be `verb`" and the cause."""
    try:
        yield
    except JaxworldError:
        raise
    except OSError as error:
        error_type = JaxworldFileNotFoundError if isinstance(error, FileNotFoundError) else JaxworldOSError
        raise error_type(f"{path}: cannot be {verb}: {error.strerror or error}") from error


def check_writable(path: Path) -> None:
    """Raises unless `path` could be created.

    It really writes to the nearest existing folder, since permission bits do not show a read-only or full disk.
    """
    with wrap_os_errors(path, "written"):
        folder = next(parent for parent in path.parents if parent.exists())
        if not folder.is_dir():
            raise JaxworldOSError(f"{path}: cannot be written: {folder} is a file, not a folder")
        Path(tempfile.mkdtemp(prefix=".jaxworld-", dir=folder)).rmdir()


def check_can_create(target: Path, overwrite: bool) -> None:
    """Raises unless a new file can be written at `target`. With `overwrite`, a plain file may already be there."""
    with wrap_os_errors(target, "written"):
        if target.exists() and not (overwrite and target.is_file()):
            raise JaxworldOSError(f"{target} already exists. Choose another name, or ask to overwrite it.")
    check_writable(target)


@contextlib.contextmanager
def atomic_replace(path: Path, check: Callable[[], object]) -> Iterator[Path]:
    """Yields a temporary path. If the block succeeds, the file or folder that it made there replaces `path`.

    Args:
        path: The target.
        check: Raises if `path` may not be replaced. It runs before the block and again after, as a write can take long.
    """
    with wrap_os_errors(path, "written"):
        _restore_surviving_copy(path)
        check()
        check_writable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{path.name[:_MAX_NAME_PREFIX]}."
        scratch = Path(tempfile.mkdtemp(prefix=prefix, suffix=".partial", dir=path.parent))
        new = scratch / "new"
        old = scratch / "old"
        try:
            (scratch / "name").write_bytes(os.fsencode(path.name))
            yield new
            for entry in (*new.rglob("*"), new):
                _fsync(entry)
            check()
            _move(new, path, old)
            _fsync(path.parent)
        finally:
            if path.exists() or not old.exists():  # otherwise `old` is the only copy
                shutil.rmtree(scratch, ignore_errors=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Writes a file atomically. It overwrites without asking, so use it only for jaxworld's own files."""
    with atomic_replace(path, lambda: None) as new:
        new.write_bytes(data)


def is_leftover(path: Path) -> bool:
    """Returns whether `path` is a scratch folder that an interrupted write may have left behind."""
    return path.name.startswith(".jaxworld-") or (path.name.startswith(".") and path.suffix == ".partial")


def clean_up_interrupted_writes(folder: Path) -> None:
    """Cleans up after interrupted writes in `folder`. No other process may be writing to it."""
    for scratch in filter(is_leftover, list(folder.iterdir())):
        if (scratch / "old").exists():
            _restore_surviving_copy(_scratch_target(scratch))
        shutil.rmtree(scratch, ignore_errors=True)


def find_surviving_copy(path: Path) -> Path:
    """Returns where the content of `path` is, which is nearly always `path` itself.

    Replacing a folder can take two renames. If the process was killed between them, the old folder is in the scratch
    folder, and its path there is returned.
    """
    if os.path.lexists(path):
        return path
    with contextlib.suppress(OSError, ValueError):
        copies = [old for old in path.parent.glob(".*.partial/old") if _scratch_target(old.parent) == path]
        return max(copies, key=lambda old: old.parent.stat().st_mtime, default=path)
    return path


def _restore_surviving_copy(path: Path) -> None:
    old = find_surviving_copy(path)
    if old != path:
        old.rename(path)
        shutil.rmtree(old.parent, ignore_errors=True)


def _scratch_target(scratch: Path) -> Path:
    """Returns the path that a scratch folder was made to replace."""
    name_file = scratch / "name"
    if name_file.exists():
        return scratch.with_name(os.fsdecode(name_file.read_bytes()))
    return scratch.with_name(scratch.name[1:].rsplit(".", 2)[0])  # from ".NAME.RANDOM.partial"


def _move(new: Path, path: Path, old: Path) -> None:
    """Renames `new` to `path`. A folder that is in the way and cannot be swapped is first renamed to `old`."""
    if not path.is_dir():
        new.replace(path)
    elif not _exchange(new, path):
        try:
            path.rename(old)
            new.rename(path)
        finally:
            if not path.exists():
                old.rename(path)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders atomically, and returns whether the system could. A plain rename cannot replace a folder."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _fsync(path: Path) -> None:
    """Flushes a file or folder to disk. Without this, a power cut can keep the rename and lose the data."""
    # Some systems cannot flush a folder. For a file, this is where a network disk reports that it is full.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
