"""Writes that leave either what was there or all of the new thing, never a part of it."""

import contextlib
import ctypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxworld.errors import JaxworldValueError

PathLike = str | os.PathLike[str]

# The arguments of Linux's renameat2 that swap two paths.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_URL = re.compile(r"[A-Za-z][\w+.-]+:/")  # a Path has one slash left of a URL's two
_NAME_LENGTH = 40  # of the part of a name that its scratch folder repeats


def as_path(path: PathLike) -> Path:
    """An absolute path without links, so that a write replaces what a link points to and not the link."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "://" in text or "\0" in text:
        raise JaxworldValueError(f"expected the path of a local file or folder, not {path!r:.80}")
    if _URL.match(text):
        raise JaxworldValueError(
            f"{text} is a URL that was made into a Path, which names the local disk. A recording takes a URL as a "
            f"string, such as {text.replace(':/', '://', 1)!r}; all else is written to a local path."
        )
    try:
        return Path(text).expanduser().resolve()
    except (OSError, RuntimeError) as error:
        raise JaxworldValueError(f"{text}: this path cannot be followed: {error}") from error


@contextlib.contextmanager
def os_errors(path: Path, verb: str) -> Iterator[None]:
    """Turns what the system refuses into one message about `path`."""
    try:
        yield
    except OSError as error:
        raise JaxworldValueError(f"{path}: cannot be {verb}: {error.strerror or error}") from error


def check_writable(path: Path) -> None:
    """Tries the nearest folder that exists, since permission bits do not show a read-only or full disk."""
    with os_errors(path, "written"):
        folder = next(parent for parent in path.parents if parent.exists())
        if not folder.is_dir():
            raise JaxworldValueError(f"{path}: cannot be written: {folder} is a file, not a folder")
        Path(tempfile.mkdtemp(prefix=".jaxworld-", dir=folder)).rmdir()


@contextlib.contextmanager
def replacing(path: Path, check: Callable[[], object]) -> Iterator[Path]:
    """Yields a free path beside `path`. The file or folder made there becomes `path` if the block succeeds.

    `check` raises if `path` may not be replaced. It runs again at the end, as a write can take long.
    """
    with os_errors(path, "written"):
        _restore(path)
        check()
        check_writable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name[:_NAME_LENGTH]}.", suffix=".partial", dir=path.parent))
        new, old = scratch / "new", scratch / "old"
        try:
            (scratch / "name").write_bytes(os.fsencode(path.name))
            yield new
            for made in (*new.rglob("*"), new):
                _flush(made)
            check()
            _move(new, path, old)
            _flush(path.parent)
        finally:
            if path.exists() or not old.exists():  # otherwise `old` is the only copy
                shutil.rmtree(scratch, ignore_errors=True)


def is_leftover(path: Path) -> bool:
    """Whether a killed write can have left this behind."""
    return path.name.startswith(".jaxworld-") or (path.name.startswith(".") and path.suffix == ".partial")


def recover(folder: Path) -> None:
    """Clears what killed writes left in a folder that no other process is writing to."""
    for scratch in filter(is_leftover, list(folder.iterdir())):
        if (scratch / "old").exists():
            _restore(_target_of(scratch))
        shutil.rmtree(scratch, ignore_errors=True)


def surviving(path: Path) -> Path:
    """`path`, or else where its folder lies if a kill came between the two renames that were to replace it."""
    if os.path.lexists(path):
        return path
    with contextlib.suppress(OSError, ValueError):
        olds = [old for old in path.parent.glob(".*.partial/old") if _target_of(old.parent) == path]
        return max(olds, key=lambda old: old.parent.stat().st_mtime, default=path)
    return path


def _restore(path: Path) -> None:
    if (old := surviving(path)) != path:
        old.rename(path)
        shutil.rmtree(old.parent, ignore_errors=True)


def _target_of(scratch: Path) -> Path:
    noted = scratch / "name"
    return scratch.with_name(os.fsdecode(noted.read_bytes()) if noted.exists() else scratch.name[1:].rsplit(".", 2)[0])


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces a file that is ours."""
    with replacing(path, lambda: None) as new:
        new.write_bytes(data)


def _move(new: Path, path: Path, old: Path) -> None:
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
    """Swaps two folders in one step, where the system can. A plain rename cannot replace a folder."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _flush(path: Path) -> None:
    """Without this, a power cut can keep the rename and lose the data."""
    # Some systems cannot flush a folder. For a file, this is where a network disk reports that it is full.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_free(target: Path, overwrite: bool) -> None:
    """Refuses a place that a new file cannot take."""
    with os_errors(target, "written"):
        if target.exists() and not (overwrite and target.is_file()):
            raise JaxworldValueError(f"{target} already exists. Choose another name, or ask to overwrite it.")
    check_writable(target)
