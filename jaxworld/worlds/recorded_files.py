"""Names a world's files in a recording without revealing this machine's folders, and finds those files again.

A recording stores only a relative path or a bare file name. The absolute path goes into the user's cache.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxworld.backend import cache
from jaxworld.config.files import SCENARIO_PREFIX, shareable_path
from jaxworld.errors import JaxworldError
from jaxworld.worlds.catalogue import GAMES, resolve_source

FILE_OPTIONS = frozenset({"wad", "iwad"})  # the options of `jw.make` that name a file, or a list of files


def shareable_names(paths: str | list[str]) -> str | list[str]:
    """Returns the names under which the files of one option are stored.

    Different files with one name keep as much of their paths as tells them apart.
    """
    if isinstance(paths, str):
        return shareable_path(paths)
    names = [shareable_path(path) for path in paths]
    if len(set(names)) == len(set(paths)):
        return names
    files = {path: _absolute(path) for path in paths if _is_user_file(path)}
    folder = os.path.commonpath([Path(file).parent for file in files.values()]) if files else ""
    return [Path(files[path]).relative_to(folder).as_posix() if path in files else path for path in paths]


def remember_option_files(options: Mapping[str, Any], stored_options: Mapping[str, Any], fingerprint: str) -> None:
    """Caches where the files are that options of `jw.make` name, under their names in `World.options`."""
    for key in options.keys() & stored_options.keys() & FILE_OPTIONS:
        is_list = isinstance(stored_options[key], list)
        pairs = (
            zip(stored_options[key], options[key], strict=False) if is_list else [(stored_options[key], options[key])]
        )
        for name, path in pairs:
            _remember(name, os.fspath(path), fingerprint)


def find_option_files(stored_options: Mapping[str, Any], fingerprint: str, recording: Path) -> dict[str, Any]:
    """Returns a recording's options with the likeliest path for each file that they name."""

    def find(name: Any) -> Any:
        if isinstance(name, list):
            return [find(item) for item in name]
        return next(iter(candidate_paths(name, fingerprint, recording)), str(name)) if isinstance(name, str) else name

    return {key: find(value) if key in FILE_OPTIONS else value for key, value in stored_options.items()}


def shareable_source(source: str, fingerprint: str) -> str:
    """Returns the name under which a recording stores a world, and caches the file's absolute path."""
    if not _is_user_file(source):
        return source
    name = shareable_path(source)
    _remember(name, source, fingerprint)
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


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (unlike pathlib's, these never raise)


def _remember(name: str, path: str, fingerprint: str) -> None:
    if os.path.isfile(_absolute(path)):  # noqa: PTH113
        cache.write(_cache_key(name, fingerprint), os.fsencode(_absolute(path)))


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
