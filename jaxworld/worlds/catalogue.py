"""Lists the built-in worlds, and resolves a name or a path to the file that defines a world."""

import difflib
import tomllib
from pathlib import Path
from typing import Literal, NamedTuple

from jaxworld.config.files import SCENARIO_PREFIX, WAD_MAGIC, expand_path, find_file, find_ignoring_case, read_bytes
from jaxworld.errors import JaxworldValueError, match_name

Format = Literal["toml", "cfg", "wad", "vox"]

# The IWADs that the `doom` extra installs, and their maps
GAMES = {
    "freedoom1": [f"E{episode}M{number}" for episode in range(1, 5) for number in range(1, 10)],
    "freedoom2": [f"MAP{number:02}" for number in range(1, 33)],
}

_PACKAGE = Path(__file__).parent
_FOLDER_BY_PREFIX = {"": _PACKAGE, "doom/": _PACKAGE / "doom" / "tasks", "examples/": _PACKAGE / "examples"}
_FORMAT_BY_SUFFIX: dict[str, Format] = {".toml": "toml", ".cfg": "cfg", ".wad": "wad", ".vox": "vox"}
_ARCHIVE_SUFFIXES = (".zip", ".pk3", ".pk7", ".7z", ".gz")


class CatalogueEntry(NamedTuple):
    """What a world's name or path stands for."""

    name: str  # a built-in name in its canonical spelling, or a path as the user wrote it
    format: Format
    file: str  # a path, or a key of GAMES
    map: str | None = None  # for a name such as "freedoom2/MAP01"
    built_in: bool = False


def list_worlds() -> dict[str, str]:
    """Lists the built-in worlds.

    Returns:
        Each world's description, by the name that `jw.make` takes. Freedoom's maps are listed once for each game.
    """
    files = {
        name: tomllib.loads(path.read_text(encoding="utf-8")).get("description", "")
        for name, path in _built_in_files().items()
    }
    games = {
        game: f"The {len(maps)} maps of Freedoom: Phase {game[-1]}, from {game}/{maps[0]} to {game}/{maps[-1]}."
        for game, maps in GAMES.items()
    }
    return {"maze": files["maze"]} | games | files


def _built_in_files() -> dict[str, Path]:
    return {
        prefix + path.stem: path
        for prefix, folder in _FOLDER_BY_PREFIX.items()
        for path in sorted(folder.glob("*.toml"))
    }


def resolve_source(source: str, folder: Path = Path(), where: str = "") -> CatalogueEntry:
    """Resolves a built-in name or a path. A built-in name takes precedence over a file of the same name.

    Args:
        source: The name or the path.
        folder: What a relative path is relative to.
        where: The place in a file that named the source, with which an error's message begins.
    """
    name = source.strip().casefold().replace("\\", "/")
    built_in_files = _built_in_files()
    if name in built_in_files:
        return CatalogueEntry(name, "toml", str(built_in_files[name]), built_in=True)

    game, _, map_name = name.partition("/")
    suffix = Path(name).suffix
    if game in GAMES and not suffix:
        if not map_name:
            return CatalogueEntry(game, "wad", game, built_in=True)
        map_name = match_name(map_name.upper(), GAMES[game], "map", where or game)
        return CatalogueEntry(f"{game}/{map_name}", "wad", game, map_name, built_in=True)

    if suffix in _FORMAT_BY_SUFFIX or name.startswith(SCENARIO_PREFIX):
        file = find_file(source, folder, where)
        return CatalogueEntry(source, _FORMAT_BY_SUFFIX.get(suffix) or _FORMAT_BY_SUFFIX[file.suffix], str(file))

    # A file with any other suffix can only be a WAD, which its first bytes tell.
    prefix = f"{where}: " if where else ""
    path = find_ignoring_case(expand_path(source, folder)) if name else None
    if path is None or path.is_dir():
        cause = f"{source!r} is a directory, not a world" if path else f"unknown world {source!r}"
        raise JaxworldValueError(f"{prefix}{cause}. {_unknown_world_advice(name, folder / source)}")
    if read_bytes(path, 4) in WAD_MAGIC:
        return CatalogueEntry(source, "wad", str(path))
    advice = " If it is an archive, unpack it first." if suffix in _ARCHIVE_SUFFIXES else ""
    raise JaxworldValueError(
        f"{prefix}{path}: this is not a WAD, and its name does not end in .cfg, .vox or .toml.{advice}"
    )


def _unknown_world_advice(name: str, path: Path) -> str:
    """Offers a file whose suffix was left out, or else the nearest built-in name."""
    for suffix in _FORMAT_BY_SUFFIX:
        if file := find_ignoring_case(Path(f"{path}{suffix}")):
            return f"Did you mean {str(file)!r}?"

    names = [*_built_in_files(), *GAMES, *(f"{game}/{map_name}" for game, maps in GAMES.items() for map_name in maps)]
    # A name may also be typed without its prefix, as in "e1m3".
    name_by_spelling = {full_name.rpartition("/")[2].casefold(): full_name for full_name in names}
    name_by_spelling |= {full_name.casefold(): full_name for full_name in names}
    if close_spellings := difflib.get_close_matches(name, name_by_spelling, n=1):
        return f"Did you mean {name_by_spelling[close_spellings[0]]!r}?"
    return "Pass the path of a .wad, .cfg, .vox or .toml file, or a name such as maze; `jaxworld info` lists them."
