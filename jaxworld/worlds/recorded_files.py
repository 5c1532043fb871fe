"""How a recording names a file without naming a folder, and how that file is found again."""

import hashlib
import os
from pathlib import Path

from jaxworld.backend import cache
from jaxworld.config.files import SCENARIO_PREFIX, shareable_path
from jaxworld.errors import JaxworldError
from jaxworld.storage.recordings.metadata import RecordedName
from jaxworld.worlds.catalogue import GAMES, find_entry


def shareable_source(written: str, fingerprint: str) -> str:
    """A world or a game as a recording names it. Where its file lies is noted in the user's cache, and only there."""
    if not _is_file(written):
        return written
    kept = shareable_path(written)
    if os.path.isfile(path := os.path.abspath(os.path.expanduser(written))):  # noqa: PTH100, PTH111, PTH113 (never raise)
        cache.write(_note_name(kept, fingerprint), os.fsencode(path))
    return kept


def places_of(written: str, fingerprint: str, recording: Path) -> list[str]:
    """Where a file that a recording names may be: as noted on this machine, here, or round the recording."""
    if not _is_file(written):
        return [str(written)]
    noted = cache.read(_note_name(written, fingerprint))
    folders = [Path(), recording.absolute(), *recording.absolute().parents]
    places = [os.fsdecode(noted or b""), str(written), *(str(folder / shareable_path(written)) for folder in folders)]
    return list(dict.fromkeys(filter(os.path.isfile, places)))


def located(name: RecordedName) -> str:
    """The likeliest place, or else the name as it stands."""
    return next(iter(places_of(name, name.fingerprint, Path(name.recording))), str(name))


def _is_file(written: str) -> bool:
    if written in GAMES or written.casefold().startswith(SCENARIO_PREFIX):
        return False
    try:
        return not find_entry(written).built_in
    except JaxworldError:
        return True


def _note_name(kept: str, fingerprint: str) -> str:
    return hashlib.sha256(os.fsencode(f"{fingerprint.partition('+')[0]} {kept}")).hexdigest() + ".place"
