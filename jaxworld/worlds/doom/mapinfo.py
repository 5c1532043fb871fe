"""What a MAPINFO lump, or else the map's name, says about a map."""

import re
from dataclasses import dataclass, replace

from jaxworld.worlds.doom.tables import omission_table
from jaxworld.worlds.doom.text import read_words
from jaxworld.worlds.doom.wad import Wad


@dataclass(frozen=True)
class MapInfo:
    sky: str
    even_lighting: bool = False  # walls get no fake contrast
    omitted: tuple[str, ...] = ()  # its keys that change play


def read_map_info(wad: Wad, name: str) -> MapInfo:
    plain = defaults = result = MapInfo(_default_sky(name))
    lump = wad.lump("ZMAPINFO") or wad.lump("MAPINFO")
    section = ""
    # The old syntax has no braces, so a section lasts until the next one begins.
    words = iter(read_words(lump) if lump else ())
    everywhere: list[str] = []
    for word in words:
        everywhere += [word.lower()] * (word.lower() in omission_table()["mapinfo"]["anywhere"])
        value = next(words, "").strip('"') if word in ("MAP", "SKY1", "SKY2") else ""
        if word == "MAP":
            section = "this" if name in (value, f"MAP{value:0>2}") else "other"
            result = defaults if section == "this" else result
        elif word in ("DEFAULTMAP", "ADDDEFAULTMAP", "GAMEDEFAULTS"):
            section = "defaults"
            defaults = plain if word == "DEFAULTMAP" else defaults
        elif section == "this":
            result = _apply(result, word, value)
        elif section == "defaults":
            defaults = _apply(defaults, word, value)
    return replace(result, omitted=(*result.omitted, *everywhere))


def _apply(info: MapInfo, key: str, value: str) -> MapInfo:
    if key == "SKY1" and value:
        return replace(info, sky=value)
    if key.lower() in omission_table()["mapinfo"]["map"] or key.startswith("COMPAT_"):
        return replace(info, omitted=tuple(dict.fromkeys((*info.omitted, key.lower()))))
    return replace(info, even_lighting=True) if key == "EVENLIGHTING" else info


def _default_sky(name: str) -> str:
    if episode := re.fullmatch(r"E([1-4])M\d", name):
        return f"SKY{episode[1]}"
    if level := re.fullmatch(r"MAP(\d\d)", name):
        return "SKY1" if int(level[1]) <= 11 else "SKY2" if int(level[1]) <= 20 else "SKY3"
    return "SKY1"
