"""Names a world's files in a recording without revealing this machine's folders, and finds those files again.

A recording stores only a relative path or a bare file name. The absolute path goes into the user's cache.
"""

import hashlib
import os
from pathlib import Path

from jaxworld.backend import cache
from jaxworld.config.files import SCENARIO_PREFIX, shareable_path
from jaxworld.errors import JaxworldError
from jaxworld.worlds.catalogue import GAMES, resolve_source


def shareable_source(source: str, fingerprint: str) -> str:
    """Returns the name under which a recording stores a world or an IWAD, and caches the file's absolute path."""
    if not _is_user_file(source):
        return source
    name = shareable_path(source)
    path = os.path.abspath(os.path.expanduser(source))  # noqa: PTH100, PTH111 (unlike pathlib's, these never raise)
    if os.path.isfile(path):  # noqa: PTH113
        cache.write(_cache_key(name, fingerprint), os.fsencode(path))
    return name


def candidate_paths(name: str, fingerprint: str, recording: Path) -> list[str]:
    """Lists the existing files that a name in a recording may mean, the likeliest first.

    It tries the cached path, the working directory, the recording's folder and that folder's parents. A built-in name
    is returned as it is.
    """
    if not _is_user_file(name):
        return [str(name)]
    cached_path = os.fsdecode(cache.read(_cache_key(name, fingerprint)) or b"")
    folders = [Path(), recording.absolute(), *recording.absolute().parents]
    paths = [cached_path, str(name), *(str(folder / shareable_path(name)) for folder in folders)]
    return list(dict.fromkeys(filter(os.path.isfile, paths)))


def resolve_recorded_name(name: str) -> str:
    """Returns the likeliest path for a name that was taken from `Recording.about`, and any other string as it is."""
    if type(name) is str:
        return name
    # Imported here because it loads TensorStore, which `jw.make` does not otherwise need
    from jaxworld.storage.recordings.metadata import RecordedName

    if not isinstance(name, RecordedName):
        return name
    paths = candidate_paths(name, name.fingerprint, Path(name.recording))
    return paths[0] if paths else str(name)


def _is_user_file(name: str) -> bool:
    if name in GAMES or name.casefold().startswith(SCENARIO_PREFIX):
        return False
    try:
        return not resolve_source(name).built_in
    except JaxworldError:
        return True


def _cache_key(name: str, fingerprint: str) -> str:
    origin = fingerprint.partition("+")[0]  # without the suffix that changed stages add
    return hashlib.sha256(os.fsencode(f"{origin} {name}")).hexdigest() + ".place"
