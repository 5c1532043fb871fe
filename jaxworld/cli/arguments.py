"""The options that pick a world, which commands share."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import tyro

from jaxworld.errors import JaxworldValueError


@dataclass(frozen=True)
class WorldOptions:
    """Changes to the world's own settings."""

    map: Annotated[str | None, tyro.conf.arg(metavar="NAME[,NAME...]")] = None
    """One map of a WAD, or several to mix in the batch."""
    levels: Annotated[str | None, tyro.conf.arg(metavar="START:STOP")] = None
    """Generated levels: a range such as 0:200, a count such as 200, or a list such as 3,7,10:20."""
    no_monsters: bool = False
    """Leave the map's monsters out."""
    no_specials: bool = False
    """Leave doors, lifts, teleports, exits, lights and textures as they start."""
    players: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """How many players share each world."""
    bots: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """How many more are played by the built-in bot."""
    voxels: bool = False
    """Turn a sector map into voxels."""
    biomes: Annotated[str | None, tyro.conf.arg(metavar="NAME[,NAME...]")] = None
    """Those that a landscape of blocks may have."""
    skill: Annotated[int | None, tyro.conf.arg(metavar="1..5")] = None
    """Which things are placed, and how hard monsters hit."""
    iwad: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Where to find the pictures that a WAD lacks: freedoom1, freedoom2 or a path."""
    textures: Annotated[list[str] | None, tyro.conf.arg(metavar="[NAME ...]")] = None
    """Redraw the textures at each reset: from the world's usual pool, or from these names and numbers."""
    greyscale: bool = False
    """Render in shades of grey."""
    crosshair: bool = False
    """Draw a crosshair."""
    status_bar: bool = False
    """Draw the game's status bar."""
    ignore_scripts: bool = False
    """Load a task without its scripts, and all else in it that is not simulated."""

    def for_make(self) -> dict[str, Any]:
        """As keyword arguments of `jw.make`, with None for each that was not given."""
        maps = None if self.map is None else _words(self.map)
        pool = [int(word) if _is_number(word) else word for word in _words(",".join(self.textures or []))]
        return {
            "map": maps[0] if maps and len(maps) == 1 else maps,
            "levels": None if self.levels is None else parse_levels(self.levels),
            "monsters": False if self.no_monsters else None,
            "specials": False if self.no_specials else None,
            "players": self.players,
            "bots": self.bots,
            "voxels": self.voxels or None,
            "biomes": None if self.biomes is None else _words(self.biomes),
            "status_bar": self.status_bar or None,
            "skill": self.skill,
            "iwad": self.iwad,
            "textures": None if self.textures is None else pool or True,
            "greyscale": self.greyscale or None,
            "crosshair": self.crosshair or None,
            "ignore_scripts": self.ignore_scripts or None,
        }


def parse_resolution(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7,]\s*(\d{1,9})\s*", text)):
        raise JaxworldValueError(f"--resolution must be HEIGHTxWIDTH, such as 120x160, not {text!r}")
    return int(found[1]), int(found[2])


def parse_levels(text: str) -> int | Iterable[int]:
    if _is_number(text.strip()):
        return int(text)
    ranges = []
    for word in _words(text) or [""]:
        start, colon, stop = word.partition(":")
        start, stop = (start or "0", stop) if colon else (start, start)
        if not (_is_number(start) and _is_number(stop)) or int(start) >= int(stop) + (not colon):
            raise JaxworldValueError(
                f"--levels must be a range such as 0:200 (its end is left out), a count or a list, not {text!r}"
            )
        ranges.append(range(int(start), int(stop) + (not colon)))
    return itertools.chain(*ranges)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _is_number(word: str) -> bool:
    return word.isdecimal() and len(word) < 20
