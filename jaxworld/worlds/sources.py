"""Reads a world's name or path, with all the files that it extends, into a validated `Source`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxworld.config.files import find_file, find_ignoring_case
from jaxworld.config.tables import KeyPath, merge
from jaxworld.config.validation import build_model
from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.errors import JaxworldValueError, match_name, warn
from jaxworld.worlds.build.learned_stages import resolve_model_paths
from jaxworld.worlds.catalogue import GAMES, CatalogueEntry, Format, resolve_source
from jaxworld.worlds.formats.cfg import read_cfg, without_game_rules
from jaxworld.worlds.formats.world_file import Layer, read_world_file, stack_layers
from jaxworld.worlds.generators.maze_tables import maze_defaults
from jaxworld.worlds.library import resolve_kinds
from jaxworld.worlds.spec import FORMAT_VERSION, Source, WorldSpec

MAX_EXTENDS = 16  # files in a chain of `extends`


def open_source(name: str, overrides: Mapping[str, Any] | None = None) -> Source:
    """Reads and validates a world's files.

    Args:
        name: A built-in name or a path.
        overrides: Tables in the shape of a world file, which are applied last.
    """
    entry = resolve_source(name)
    overrides = dict(overrides or {})
    terrain_overrides = overrides.get("terrain", {})
    layer, base_format = _read_layers(entry, (), set(terrain_overrides))
    name = entry.file if entry.map and "map" in terrain_overrides else entry.name
    if base_format == "cfg":
        overrides = _choose_cfg_wad(name, layer, overrides)

    override_keys = [(table, key) for table, values in overrides.items() if isinstance(values, dict) for key in values]
    layer = stack_layers(layer, Layer(overrides, dict.fromkeys(override_keys, name)))
    if layer.tables.get("ignore_scripts"):
        layer = without_game_rules(layer)

    def where(key: KeyPath) -> str:
        return layer.where(key, name)

    tables = merge(_bare_map_defaults(layer.tables), layer.tables) if base_format == "wad" else layer.tables
    if layer.extends_maze:
        tables = merge(maze_defaults(tables), tables)
    # Each file was validated alone. The merged tables are validated again, since together they can exceed a limit.
    spec = build_model(WorldSpec, tables, where, FORMAT_VERSION)
    source = Source(name, spec, where, layer.omissions, is_port=layer.is_port)
    _check_legend_kinds(source)
    return source


def extends_chain(name: str) -> Iterator[CatalogueEntry]:
    """Yields a world's entry, then the entry that it extends, and so on. Each is yielded before its file is read."""
    chain: tuple[CatalogueEntry, ...] = (resolve_source(name),)
    while True:
        entry = chain[-1]
        yield entry
        if entry.format != "toml":
            return
        layer = read_world_file(Path(entry.file))
        if "extends" not in layer.tables:
            return
        chain = (*chain, _find_parent(layer, chain))


def resolve_wad_paths(value: str | list[str], folder: Path, where: str) -> str | list[str]:
    """Resolves each file in the value of `wad` or `iwad` to a key of `GAMES`, or a path from the working directory.

    Args:
        value: The name of a game, a path relative to `folder`, or a list of those.
        folder: The folder of the file that sets the key.
        where: The place of the key, for messages.
    """
    if isinstance(value, list):
        return [_resolve_wad_path(item, folder, where) for item in value]
    return _resolve_wad_path(value, folder, where)


def _resolve_wad_path(value: str, folder: Path, where: str) -> str:
    name = value.strip().casefold()
    if name.partition("/")[0] in GAMES and not Path(name).suffix and name not in GAMES:
        raise JaxworldValueError(f"{where}: {value!r} is a map. Name only the game here, and the map in `map`.")
    if name in GAMES or (name.isalnum() and not find_ignoring_case(folder / value)):
        return match_name(value, GAMES, "game", where)
    return str(find_file(value, folder, where))


def _read_layers(
    entry: CatalogueEntry, descendants: tuple[CatalogueEntry, ...], overridden: set[str]
) -> tuple[Layer, Format]:
    """Reads an entry on top of everything that it extends.

    Args:
        entry: The entry to read.
        descendants: The entries that extend it, from the outermost inwards.
        overridden: The keys of [terrain] that those, or the options, set. A file that such a key names need not exist.

    Returns:
        The merged layer, and the format of the file at the bottom of the chain.
    """
    path = Path(entry.file)
    if entry.format == "wad":
        terrain = {"wad": entry.file}
        if entry.map:
            terrain["map"] = entry.map
        return Layer({"terrain": terrain}), "wad"
    if entry.format == "vox":
        blocks, _ = _read_layers(resolve_source("blocks"), (), set())
        return stack_layers(blocks, Layer({"description": "", "terrain": {"vox": entry.file}})), "vox"
    if entry.format == "cfg":
        is_built_in_task = bool(descendants) and descendants[-1].built_in
        return read_cfg(path, quiet=is_built_in_task, has_other_wad="wad" in overridden), "cfg"

    layer = read_world_file(path)
    terrain = layer.tables.get("terrain", {})
    for key in ("iwad", "wad"):
        if key in terrain and key not in overridden:
            terrain[key] = resolve_wad_paths(terrain[key], path.parent, layer.places["terrain", key])
    if "vox" in terrain and "vox" not in overridden:
        terrain["vox"] = str(find_file(terrain["vox"], path.parent, layer.places["terrain", "vox"]))
    resolve_model_paths(layer, path.parent)
    if "extends" not in layer.tables:
        return layer, "toml"

    chain = (*descendants, entry)
    base, base_format = _read_layers(_find_parent(layer, chain), chain, overridden | set(terrain))
    return stack_layers(base, layer), base_format


def _find_parent(layer: Layer, chain: tuple[CatalogueEntry, ...]) -> CatalogueEntry:
    """Resolves the `extends` of `layer`, which was read from the last entry of `chain`."""
    where = layer.places["extends",]
    parent = resolve_source(layer.tables["extends"], Path(chain[-1].file).parent, where)
    if any(Path(parent.file).resolve() == Path(entry.file).resolve() for entry in chain):
        circle = " -> ".join(entry.name for entry in (*chain, parent))
        raise JaxworldValueError(f"{where}: `extends` goes in a circle: {circle}")
    if len(chain) > MAX_EXTENDS:
        raise JaxworldValueError(f"{where}: `extends` goes through too many files; the limit is {MAX_EXTENDS}")
    return parent


def _choose_cfg_wad(name: str, layer: Layer, overrides: dict[str, Any]) -> dict[str, Any]:
    """Returns the overrides to apply to a .cfg. Unless some WAD is its scenario, it plays its IWAD's own maps."""
    terrain = layer.tables.get("terrain", {})
    terrain_overrides = overrides.get("terrain", {})
    if "wad" in terrain_overrides:
        return merge({"terrain": {} if "map" in terrain else {"map": "MAP01"}}, overrides)
    if "iwad" in terrain_overrides and terrain.get("wad") == terrain.get("iwad", ""):
        return merge({"terrain": {"wad": terrain_overrides["iwad"]}}, overrides)
    if terrain.get("wad") == "freedoom2" and ("terrain", "iwad") not in layer.places:
        map_name = terrain_overrides.get("map") or terrain.get("map", "MAP01")
        warn(
            f"{name} names no doom_scenario_path, so it plays {map_name} of Freedoom 2. "
            "To play your own WAD, set that key, or pass it: wad=..., --wad."
        )
    return overrides


def _bare_map_defaults(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the default [episode] of a map that has no .cfg.

    A map without monsters is for walking and has no combat, unless a world file adds entities or rules to it.
    """
    terrain = tables["terrain"]
    buttons = list(WALKING_BUTTONS)
    episode: dict[str, Any] = {"buttons": buttons, "exit_reward": 1}
    if terrain.get("specials", True) and not terrain.get("voxels"):
        buttons.append("use")
    if terrain.get("monsters", True) or tables.get("episode", {}).get("combat"):
        buttons.append("attack")
    elif not tables.keys() & {"kinds", "weapons", "spawns", "rules"}:
        episode["combat"] = False
    return {"episode": episode}


def _check_legend_kinds(source: Source) -> None:
    """Checks the kinds that a grid's legend names. Later, a level's things no longer know their line in the file."""
    legend = source.spec.terrain.legend
    kind_by_symbol = {symbol: cell.kind for symbol, cell in legend.items() if cell.kind is not None}
    if not kind_by_symbol:
        return
    kinds = resolve_kinds(source)
    for symbol, kind in kind_by_symbol.items():
        match_name(kind, kinds, "kind", source.where(("terrain", "legend", symbol, "kind")))
