"""A bounded folder of kernels that any number of processes can share.

Each entry is one file, which appears whole or not at all. It begins with a hash of its name and its content, so one
that is damaged, cut short or renamed reads as missing. Without a folder to write to, each process compiles again.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
import threading
from pathlib import Path

import jax

MAX_BYTES = 2**28
_BLOCK_BYTES = 4096  # the least that a file takes on a disk
_DIGEST_BYTES = 32
_HAS_GROWN = threading.Event()  # this process has written since it last trimmed


def default_folder() -> Path:
    """Returns jaxworld's folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxworld")


def _folder() -> Path | None:
    """Returns the folder of kernels, or None if there is to be no cache.

    It follows JAX's settings for its own cache. Entries are machine code, so a folder that others can write to is
    not used.
    """
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    configured = jax.config.values["jax_compilation_cache_dir"]
    try:
        folder = (Path(configured) if configured and "://" not in str(configured) else default_folder()) / "kernels"
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the second if there is no home
        return None
    is_shared = hasattr(os, "getuid") and (
        status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )
    return None if is_shared else folder


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def read(name: str) -> bytes | None:
    """Returns the content of an entry, or None if it is missing or damaged."""
    if (folder := _folder()) is None:
        return None
    try:
        stored = (folder / name).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder / name)  # the least recently used go first
    content = stored[_DIGEST_BYTES:]
    return content if stored[:_DIGEST_BYTES] == _digest(name, content) else None


def write(name: str, content: bytes) -> None:
    """Stores an entry atomically. A failure to write is ignored."""
    if (folder := _folder()) is None:
        return
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=folder, prefix="partial-", delete=False) as file:
            file.write(_digest(name, content) + content)
        Path(file.name).replace(folder / name)
    _HAS_GROWN.set()


def trim() -> None:
    """Deletes the least recently used files beyond MAX_BYTES, and with them any that a killed process left."""
    if not _HAS_GROWN.is_set() or (folder := _folder()) is None:
        return
    _HAS_GROWN.clear()
    files = []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # another process has deleted it
                files.append((entry.stat().st_mtime, max(entry.stat().st_size, _BLOCK_BYTES), entry.name))
    total = 0
    for _, size, name in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                (folder / name).unlink()
