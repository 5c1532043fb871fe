"""Keeps the names of this machine's folders out of the error messages that a model is sent."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.sources import extends_chain, open_source
from jaxworld.worlds.spec import StageSpec

_MARKER = "\0"  # stands for a removed folder between the two passes of `redact_folders`


def list_source_files(name: str) -> list[Path]:
    """Returns every file that a world is made from: its world files, its terrain and its models."""
    spec = open_source(name).spec
    world_files = [entry.file for entry in extends_chain(name)]
    models = [entry.model for entry in spec.stages.values() if isinstance(entry, StageSpec)]
    sources = [*world_files, *spec.terrain.wads, spec.terrain.iwad, spec.terrain.vox, *models]
    return [Path(source) for source in sources if source and source not in GAMES]


def redact_folders(message: str, files: Iterable[Path]) -> str:
    """Removes the folders of `files` from a message, and the working, temporary, home and installation folders.

    It searches for each known folder, since a path may contain spaces and so no general pattern can find one.
    """
    folders = _list_private_folders(files)
    absolute_folders = {folder for folder in folders if folder.is_absolute()}
    spellings = {text for folder in absolute_folders for text in (str(folder), folder.as_posix())}
    any_folder = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    message = re.sub(rf"(?<![\w.])(?:{any_folder})(?:[/\\]|\b)", _MARKER, message)
    # If one file names another by a relative path, more folders follow the first one's.
    any_folder_name = "|".join({re.escape(folder.name) for folder in folders})
    return re.sub(rf"{_MARKER}(?:(?:{any_folder_name}|\.\.)[/\\])*", "", message)


def _list_private_folders(files: Iterable[Path]) -> set[Path]:
    """Returns the folders and all their parents but the root, as they were given, made absolute, and resolved."""
    own_folders = [Path.cwd(), Path(tempfile.gettempdir()), Path(sys.prefix)]
    with contextlib.suppress(RuntimeError):  # there is no home
        own_folders.append(Path.home())
    paths = [*files, Path(__file__), *(folder / "any file" for folder in own_folders)]
    variants = {variant for path in paths for variant in (path, path.absolute(), path.resolve())}
    return {folder for variant in variants for folder in variant.parents if folder.name}
