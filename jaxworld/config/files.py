"""Finds and decodes the files that users name."""

import difflib
import importlib.util
import json
import os
from pathlib import Path

from jaxworld.errors import JaxworldValueError, install_advice, match_name

MAX_FILE_BYTES = 2**20  # of a world file or a .cfg
SCENARIO_PREFIX = "vizdoom:"
WAD_MAGIC = (b"IWAD", b"PWAD")


def find_file(written: str, folder: Path, where: str = "") -> Path:
    """The file at a path relative to `folder`, or at "vizdoom:NAME". `where` is the place that named it."""
    lead = f"{where}: " if where else ""
    if written.casefold().startswith(SCENARIO_PREFIX):
        return _scenario(written[len(SCENARIO_PREFIX) :], where)
    path = locate(written, folder)
    if found := existing(path):
        return found
    if "\\" in written or not written.isprintable():
        raise JaxworldValueError(
            f"{lead}{written!r}: no such file. Write paths with forward slashes, on Windows too: maps/arena.wad"
        )
    near = difflib.get_close_matches(path.name, _neighbours(path), n=1, cutoff=0.8)
    raise JaxworldValueError(f"{lead}{path}: no such file." + (f" Did you mean {near[0]!r}?" if near else ""))


def locate(written: str, folder: Path) -> Path:
    return folder / os.path.expanduser(written)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def shareable_path(written: str) -> str:
    """A path that leads out of the working directory tells of its machine, so only the file's name is kept."""
    path = Path(written)
    return path.name if path.is_absolute() or ".." in path.parts or written.startswith("~") else path.as_posix()


def existing(path: Path) -> Path | None:
    """The path, or its one twin in another letter case: files made on Windows name each other that loosely."""
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return path
    twins = [name for name in _neighbours(path) if name.casefold() == path.name.casefold() and name != path.name]
    return path.with_name(twins[0]) if len(twins) == 1 else None


def _neighbours(path: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in path.parent.iterdir())
    except (OSError, ValueError):
        return []


def vizdoom_folders() -> list[Path]:
    """Empty if it is not installed. Importing vizdoom would load its engine, so the package is only located."""
    package = importlib.util.find_spec("vizdoom")
    return [Path(folder) for folder in (package and package.submodule_search_locations) or ()]


def _scenario(name: str, where: str) -> Path:
    for root in vizdoom_folders():
        if files := {file.name: file for file in sorted((root / "scenarios").glob("*.[cw][fa][gd]"))}:
            return files[match_name(name, files, "ViZDoom scenario", where)]
    raise JaxworldValueError(
        f"{where + ': ' if where else ''}{SCENARIO_PREFIX}{name} comes with ViZDoom, which is not installed. "
        f"{install_advice('doom')}."
    )


def read_start(path: Path, size: int) -> bytes:
    try:
        if not path.is_file():
            what = "a directory" if path.is_dir() else "not a regular file"
            raise JaxworldValueError(f"{path}: this is {what}. Pass a .wad, .cfg, .vox or .toml file.")
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise JaxworldValueError(f"{path}: cannot read the file ({error.strerror}).") from None


def read_text(path: Path) -> str:
    """A file's text in whatever encoding it was saved, with "\\n" for every line ending."""
    data = read_start(path, MAX_FILE_BYTES + 1)
    if data.startswith(WAD_MAGIC) and b"\0" in data[:12]:
        raise JaxworldValueError(f"{path}: this is a WAD, not a text file. End its name in .wad.")
    if len(data) > MAX_FILE_BYTES:
        raise JaxworldValueError(f"{path}: the file is too large; the limit is {MAX_FILE_BYTES // 2**20} MB.")
    if (encoding := json.detect_encoding(data)).startswith("utf-8"):
        text = "".join(map(_decode_line, data.splitlines(keepends=True)))
    else:
        text = data.decode(encoding, errors="replace")
    # DOS editors end a file with 0x1a, and joining files leaves byte order marks inside.
    text = text.rstrip("\0\x1a\ufffd").replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise JaxworldValueError(f"{path}: this is not a text file.")
    if not text.strip():
        raise JaxworldValueError(f"{path}: the file is empty.")
    return text


def _decode_line(line: bytes) -> str:
    """Line by line, so that one comment from an old editor does not garble the UTF-8 round it."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")
