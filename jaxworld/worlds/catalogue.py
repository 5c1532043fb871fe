"""The built-in worlds, and what a name or a path stands for."""

import difflib
import tomllib
from pathlib import Path
from typing import Literal, NamedTuple

from jaxworld.config.files import SCENARIO_PREFIX, WAD_MAGIC, existing, find_file, locate, read_start
from jaxworld.errors import JaxworldValueError, match_name

Format = Literal["toml", "cfg", "wad", "vox"]

_HERE = Path(__file__).parent
_FOLDERS = {"": _HERE, "doom/": _HERE / "doom" / "tasks", "examples/": _HERE / "examples"}
_SUFFIXES: dict[str, Format] = {".toml": "toml", ".cfg": "cfg", ".wad": "wad", ".vox": "vox"}
GAMES = {
    "freedoom1": [f"E{episode}M{number}" for episode in range(1, 5) for number in range(1, 10)],
    "freedoom2": [f"MAP{number:02}" for number in range(1, 33)],
}


class Entry(NamedTuple):
    name: str
    format: Format
    file: str  # a path, or one of GAMES
    map: str | None = None
    built_in: bool = False


def list_worlds() -> dict[str, str]:
    """Each built-in world's description, by name."""
    files = {
        name: tomllib.loads(path.read_text(encoding="utf-8")).get("description", "")
        for name, path in _world_files().items()
    }
    games = {
        game: f"The {len(maps)} maps of Freedoom: Phase {game[-1]}, from {game}/{maps[0]} to {game}/{maps[-1]}."
        for game, maps in GAMES.items()
    }
    return {"maze": files["maze"]} | games | files


def _world_files() -> dict[str, Path]:
    return {prefix + path.stem: path for prefix, folder in _FOLDERS.items() for path in sorted(folder.glob("*.toml"))}


def find_entry(written: str, folder: Path = Path(), where: str = "") -> Entry:
    """Built-in names come before files. `where` is the place in a file that named it."""
    name, files = written.strip().casefold().replace("\\", "/"), _world_files()
    game, _, map_name = name.partition("/")
    suffix = Path(name).suffix
    if name in files:
        return Entry(name, "toml", str(files[name]), built_in=True)
    if game in GAMES and not suffix:
        found = match_name(map_name.upper(), GAMES[game], "map", where or game) if map_name else None
        return Entry(f"{game}/{found}" if found else game, "wad", game, found, built_in=True)
    if suffix in _SUFFIXES or name.startswith(SCENARIO_PREFIX):
        path = find_file(written, folder, where)
        return Entry(written, _SUFFIXES.get(suffix) or _SUFFIXES[path.suffix], str(path))

    lead = f"{where}: " if where else ""
    other = existing(locate(written, folder)) if name else None
    if other is None or other.is_dir():
        what = f"{written!r} is a directory, not a world" if other else f"unknown world {written!r}"
        raise JaxworldValueError(f"{lead}{what}. {_advice(name, folder / written, files)}")
    if read_start(other, 4) in WAD_MAGIC:
        return Entry(written, "wad", str(other))
    archive = " If it is an archive, unpack it first." * (suffix in (".zip", ".pk3", ".pk7", ".7z", ".gz"))
    raise JaxworldValueError(
        f"{lead}{other}: this is not a WAD, and its name does not end in .cfg, .vox or .toml.{archive}"
    )


def _advice(name: str, path: Path, files: dict[str, Path]) -> str:
    known = [*files, *GAMES, *(f"{game}/{map_name}" for game, maps in GAMES.items() for map_name in maps)]
    spellings = {full.rpartition("/")[2].casefold(): full for full in known} | {full.casefold(): full for full in known}
    near = [str(found) for suffix in _SUFFIXES if (found := existing(Path(f"{path}{suffix}")))]
    near += [spellings[close] for close in difflib.get_close_matches(name, spellings, n=1)]
    if near:
        return f"Did you mean {near[0]!r}?"
    return "Pass the path of a .wad, .cfg, .vox or .toml file, or a name such as maze; `jaxworld info` lists them."
