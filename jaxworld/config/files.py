"""Finds and decodes the files that users name."""

import difflib
import importlib.util
import json
import os
from pathlib import Path

from jaxworld.errors import (
    JaxworldError,
    JaxworldFileNotFoundError,
    JaxworldOSError,
    JaxworldValueError,
    install_advice,
    match_name,
)

MAX_FILE_BYTES = 2**20  # of a TOML file or a .cfg
SCENARIO_PREFIX = "vizdoom:"  # names a file in the installed ViZDoom's `scenarios` folder
WAD_MAGIC = (b"IWAD", b"PWAD")


def find_file(name: str, folder: Path, where: str = "") -> Path:
    """Returns the path of an existing file that a user named.

    Args:
        name: A path, or "vizdoom:NAME".
        folder: What a relative path is relative to.
        where: The place that named the file, with which an error's message begins.

    Raises:
        JaxworldFileNotFoundError: If there is no such file. The message offers the nearest name.
    """
    if name.casefold().startswith(SCENARIO_PREFIX):
        return _find_scenario(name[len(SCENARIO_PREFIX) :], where)
    path = expand_path(name, folder)
    if existing_path := find_ignoring_case(path):
        return existing_path

    prefix = f"{where}: " if where else ""
    if "\\" in name or not name.isprintable():
        raise JaxworldFileNotFoundError(
            f"{prefix}{name!r}: no such file. Write paths with forward slashes, on Windows too: maps/arena.wad"
        )
    close_names = difflib.get_close_matches(path.name, _sibling_names(path), n=1, cutoff=0.8)
    advice = f" Did you mean {close_names[0]!r}?" if close_names else ""
    raise JaxworldFileNotFoundError(f"{prefix}{path}: no such file.{advice}")


def expand_path(name: str, folder: Path) -> Path:
    """Expands `~` in a path and joins the path to `folder`, whether or not the file exists."""
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def shareable_path(name: str) -> str:
    """Returns a path that reveals nothing about this machine.

    A path inside the working directory is kept. Of any other, only the file's name is.
    """
    path = Path(name)
    if path.is_absolute() or ".." in path.parts or name.startswith("~"):
        return path.name
    return path.as_posix()


def find_ignoring_case(path: Path) -> Path | None:
    """Returns `path` if it exists, or else the only file whose name differs from it just in letter case, or None.

    Files that were made on Windows often refer to each other in the wrong case.
    """
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return path
    matches = [name for name in _sibling_names(path) if name.casefold() == path.name.casefold() and name != path.name]
    return path.with_name(matches[0]) if len(matches) == 1 else None


def _sibling_names(path: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in path.parent.iterdir())
    except (OSError, ValueError):
        return []


def vizdoom_folders() -> list[Path]:
    """Returns the folders of the installed `vizdoom` package, or an empty list if it is not installed.

    The package is not imported, since that would load its native library.
    """
    package = importlib.util.find_spec("vizdoom")
    if package is None:
        return []
    return [Path(folder) for folder in package.submodule_search_locations or ()]


def _find_scenario(name: str, where: str) -> Path:
    for folder in vizdoom_folders():
        paths = sorted(path for path in (folder / "scenarios").glob("*") if path.suffix in (".cfg", ".wad"))
        if scenarios := {path.name: path for path in paths}:
            return scenarios[match_name(name, scenarios, "ViZDoom scenario", where)]
    prefix = f"{where}: " if where else ""
    raise JaxworldError(
        f"{prefix}{SCENARIO_PREFIX}{name} comes with ViZDoom, which is not installed. {install_advice('doom')}."
    )


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Reads up to `max_bytes` from the start of a regular file."""
    try:
        if not path.is_file():
            what = "a directory" if path.is_dir() else "not a regular file"
            raise JaxworldValueError(f"{path}: this is {what}. Pass a .wad, .cfg, .vox or .toml file.")
        with path.open("rb") as file:
            return file.read(max_bytes)
    except OSError as error:
        raise JaxworldOSError(f"{path}: cannot read the file ({error.strerror}).") from None


def read_text(path: Path) -> str:
    """Reads a text file in UTF-8, UTF-16, UTF-32 or Windows-1252, and turns every line ending into a newline."""
    data = read_bytes(path, MAX_FILE_BYTES + 1)
    if data.startswith(WAD_MAGIC) and b"\0" in data[:12]:
        raise JaxworldValueError(f"{path}: this is a WAD, not a text file. End its name in .wad.")
    if len(data) > MAX_FILE_BYTES:
        raise JaxworldValueError(f"{path}: the file is too large; the limit is {MAX_FILE_BYTES // 2**20} MB.")

    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        # Each line is decoded alone, so that one comment from an old editor does not garble the UTF-8 around it.
        text = "".join(_decode_line(line) for line in data.splitlines(keepends=True))
    else:
        text = data.decode(encoding, errors="replace")
    text = text.rstrip("\0\x1a\ufffd")  # DOS editors end a file with 0x1a
    text = text.replace("\ufeff", "")  # concatenating files leaves byte order marks inside
    text = text.replace("\r\n", "\n").replace("\r", "\n")

    if "\0" in text:
        raise JaxworldValueError(f"{path}: this is not a text file.")
    if not text.strip():
        raise JaxworldValueError(f"{path}: the file is empty.")
    return text


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")
