"""Keeps this machine's folders out of what a model is told."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.sources import lineage, open_source
from jaxworld.worlds.spec import StageSpec


def files_of(name: str) -> list[Path]:
    """All that a world is made from."""
    spec = open_source(name).spec
    models = [entry.model for entry in spec.stages.values() if isinstance(entry, StageSpec)]
    named = [*(entry.file for entry in lineage(name)), spec.terrain.wad, spec.terrain.iwad, spec.terrain.vox, *models]
    return [Path(file) for file in named if file and file not in GAMES]


def without_folders(message: str, files: Iterable[Path]) -> str:
    """Takes out the folders that hold those files, and the process's own. A path may have spaces, so no pattern can."""
    places = [*files, Path.cwd() / "_", Path(tempfile.gettempdir(), "_"), Path(__file__), Path(sys.prefix, "_")]
    with contextlib.suppress(RuntimeError):  # there is no home
        places.append(Path.home() / "_")
    forms = {form for place in places for form in (place, place.absolute(), place.resolve())}
    folders = {folder for form in forms for folder in form.parents if folder.is_absolute() and folder.name}
    spellings = sorted({text for folder in folders for text in (str(folder), folder.as_posix())}, key=len, reverse=True)
    message = re.sub(rf"(?<![\w.])(?:{'|'.join(map(re.escape, spellings))})(?:[/\\]|\b)", "\0", message)
    # A file that another names by a relative path follows the first one's folder with folders of its own.
    steps = {re.escape(folder.name) for form in forms for folder in form.parents if folder.name}
    return re.sub(rf"\0(?:(?:{'|'.join(steps)}|\.\.)[/\\])*", "", message)
