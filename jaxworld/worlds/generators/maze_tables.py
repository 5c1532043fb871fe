"""What a maze adds to its world file: doors and keys, and a legend for grids that replace the generated ones."""

from collections.abc import Mapping
from typing import Any

from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.worlds.generators.mazes import DOOR_COLOURS

_KEY_COLOURS = {"red": "red", "blue": "dodgerblue", "yellow": "gold"}


def maze_defaults(own: Mapping[str, Any]) -> dict[str, Any]:
    """Returns tables in the shape of a world file, which the file's own then override. Only what is used is added.

    Args:
        own: The tables of a world that is or extends a maze.
    """
    terrain = own["terrain"]
    spawns_in_rooms = any(spawn.get("tag") == "room" for spawn in own.get("spawns", []))
    legend = _default_legend(terrain, spawns_in_rooms) if "grid" in terrain else {}
    tables: dict[str, Any] = {"terrain": {"legend": legend}} if legend else {}
    for index, colour in enumerate(DOOR_COLOURS):
        if index < terrain.get("doors", 0) or legend.keys() & {colour[0], colour[0].upper()}:
            tables["episode"] = {"buttons": [*WALKING_BUTTONS, "use"]}
            tables.setdefault("kinds", {})[f"{colour}_key"] = _key(colour)
            tables.setdefault("specials", {})[f"{colour}_door"] = _door(colour)
    return tables


def _default_legend(terrain: Mapping[str, Any], spawns_in_rooms: bool) -> dict[str, Any]:
    """Returns the entries for the symbols that the grids use, and that the file does not define."""
    own = terrain.get("legend", {})
    legend: dict[str, Any] = {"G": {"tag": "goal"}}
    for colour in DOOR_COLOURS:
        legend[colour[0]] = {"kind": f"{colour}_key"}
        legend[colour[0].upper()] = {"special": f"{colour}_door", "wall": f"{colour}_door", "tag": f"{colour}_door"}
    legend = {symbol: entry for symbol, entry in legend.items() if symbol not in own}
    if spawns_in_rooms and all(entry.get("tag") != "room" for entry in own.values()):
        legend["@"] = {"tag": "room"}
    grids = terrain["grid"]
    text = "".join(grids.values() if isinstance(grids, Mapping) else grids)
    return {symbol: entry for symbol, entry in legend.items() if symbol in text}


def _key(colour: str) -> dict[str, Any]:
    return {
        "category": "key",
        "shape": "key",
        "colour": _KEY_COLOURS[colour],
        "bright": True,
        "radius": 16,
        "height": 40,
        "gives": {f"has_{colour}_key": (1, 1)},
    }


def _door(colour: str) -> dict[str, Any]:
    return {"inherits": "door_open", "speed": 8, "repeat": False, "lock": [f"has_{colour}_key"]}
