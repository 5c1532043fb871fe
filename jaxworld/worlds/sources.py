"""A name or a path to a checked source."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxworld.config.files import existing, find_file
from jaxworld.config.layers import Layer, stack
from jaxworld.config.validation import build_spec
from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.errors import JaxworldValueError, match_name, warn
from jaxworld.worlds.build.learned_stages import anchor_stages
from jaxworld.worlds.catalogue import GAMES, Entry, Format, find_entry
from jaxworld.worlds.formats.cfg import read_cfg
from jaxworld.worlds.formats.world_file import read_world_file
from jaxworld.worlds.library import all_kinds, merge
from jaxworld.worlds.spec import Key, Source

MAX_EXTENDS = 16  # files that one world can extend, one after another


def open_source(name: str, overrides: Mapping[str, Any] | None = None) -> Source:
    """`overrides` has the shape of a world file, and comes last."""
    entry, overrides = find_entry(name), dict(overrides or {})
    asked = overrides.get("terrain", {})
    layer, root = _read(entry, (), set(asked))
    terrain = layer.tables.get("terrain", {})
    name = entry.file if entry.map and "map" in asked else entry.name
    if root == "cfg" and "iwad" in asked and terrain.get("wad") == terrain.get("iwad", ""):
        # A .cfg without a scenario plays its game's own maps.
        overrides = merge({"terrain": {"wad": asked["iwad"]}}, overrides)
    elif root == "cfg" and terrain.get("wad") == "freedoom2" and ("terrain", "iwad") not in layer.places:
        played = asked.get("map") or terrain.get("map", "MAP01")
        warn(
            f"{name} names no doom_scenario_path, so it plays {played} of Freedoom 2. "
            "To play your own WAD, set that key, or extend the .cfg in a world file with `terrain.wad`."
        )
    keys = [(table, key) for table, values in overrides.items() if isinstance(values, dict) for key in values]
    layer = stack(layer, Layer(overrides, dict.fromkeys(keys, name)))

    def where(key: Key) -> str:
        return layer.where(key, name)

    spec = build_spec(merge(_map_defaults(layer.tables), layer.tables) if root == "wad" else layer.tables, where)
    source = Source(name, spec, where, layer.omissions)
    _check_legend(source)
    return source


def lineage(name: str) -> Iterator[Entry]:
    """An entry, and then all that it extends. Each is given before its file is read."""
    chain: tuple[Entry, ...] = (find_entry(name),)
    yield chain[-1]
    while chain[-1].format == "toml" and "extends" in (layer := read_world_file(Path(chain[-1].file))).tables:
        chain = (*chain, _parent(layer, chain))
        yield chain[-1]


def wad_path(written: str, folder: Path, where: str) -> str:
    """The value of `wad` or `iwad` as a path that holds from the working directory, or as the name of a game."""
    name = written.strip().casefold()
    if name.partition("/")[0] in GAMES and not Path(name).suffix and name not in GAMES:
        raise JaxworldValueError(f"{where}: {written!r} is a map. Name only the game here, and the map in `map`.")
    if name in GAMES or (name.isalnum() and not existing(folder / written)):
        return match_name(written, GAMES, "game", where)
    return str(find_file(written, folder, where))


def _read(entry: Entry, heirs: tuple[Entry, ...], replaced: set[str]) -> tuple[Layer, Format]:
    """An entry on top of all that it extends, and the format of the file at the bottom.

    `replaced` has the terrain's keys that are set further up. A file that one of them names here need not exist.
    """
    path = Path(entry.file)
    if entry.format == "wad":
        return Layer({"terrain": {"wad": entry.file} | ({"map": entry.map} if entry.map else {})}), "wad"
    if entry.format == "vox":
        return stack(
            _read(find_entry("blocks"), (), set())[0], Layer({"description": "", "terrain": {"vox": entry.file}})
        ), "vox"
    if entry.format == "cfg":
        return read_cfg(path, quiet=bool(heirs) and heirs[-1].built_in), "cfg"
    layer = read_world_file(path)
    terrain = layer.tables.get("terrain", {})
    for key in sorted(terrain.keys() & ({"wad", "iwad"} - replaced)):
        terrain[key] = wad_path(terrain[key], path.parent, layer.places["terrain", key])
    if "vox" in terrain and "vox" not in replaced:
        terrain["vox"] = str(find_file(terrain["vox"], path.parent, layer.places["terrain", "vox"]))
    anchor_stages(layer, path.parent)
    if "extends" not in layer.tables:
        return layer, "toml"

    chain = (*heirs, entry)
    base, root = _read(_parent(layer, chain), chain, replaced | set(terrain))
    return stack(base, layer), root


def _parent(layer: Layer, chain: tuple[Entry, ...]) -> Entry:
    """What the last of the chain, whose file is `layer`, extends."""
    where = layer.places["extends",]
    parent = find_entry(layer.tables["extends"], Path(chain[-1].file).parent, where)
    if any(Path(parent.file).resolve() == Path(link.file).resolve() for link in chain):
        raise JaxworldValueError(
            f"{where}: `extends` goes in a circle: {' -> '.join(e.name for e in (*chain, parent))}"
        )
    if len(chain) > MAX_EXTENDS:
        raise JaxworldValueError(f"{where}: `extends` goes through too many files; the limit is {MAX_EXTENDS}")
    return parent


def _map_defaults(tables: Mapping[str, Any]) -> dict[str, Any]:
    """A map without monsters is for walking, unless a file puts something of its own in it."""
    terrain = tables["terrain"]
    works = terrain.get("specials", True) and not terrain.get("voxels")
    episode: dict[str, Any] = {"buttons": [*WALKING_BUTTONS, *["use"] * works], "exit_reward": 1}
    if terrain.get("monsters", True) or tables.get("episode", {}).get("combat"):
        episode["buttons"].append("attack")
    elif not tables.keys() & {"kinds", "weapons", "spawns", "rules"}:
        episode["combat"] = False
    return {"episode": episode}


def _check_legend(source: Source) -> None:
    """Once a grid is a level, its things no longer know which line named their kind."""
    named = {symbol: cell.kind for symbol, cell in source.spec.terrain.legend.items() if cell.kind is not None}
    known = all_kinds(source) if named else {}
    for symbol, kind in named.items():
        match_name(kind, known, "kind", source.where(("terrain", "legend", symbol, "kind")))
