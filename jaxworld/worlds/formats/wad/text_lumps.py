"""Decodes text lumps, splits them into words, and reads what MAPINFO says about a map."""

import codecs
import re
from dataclasses import dataclass, replace

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump, Wad
from jaxworld.worlds.formats.wad.tables import omission_table

MAX_TEXT_BYTES = 64 * 2**20

# Matches a comment, or captures a string, a brace or a bare word.
# Every branch succeeds once begun, even on an unclosed comment or string, which keeps the scan linear.
_WORD = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|;[^\n]*|("[^"]*"?|[{}]|(?:[^\s{}=,;"/]|/(?![/*]))++)', re.DOTALL)


@dataclass(frozen=True)
class MapInfo:
    """The properties that MAPINFO gives a map."""

    sky: str  # a texture's name
    even_lighting: bool = False  # walls get no fake contrast
    omitted_keys: tuple[str, ...] = ()  # those that change play and are not simulated


def read_lump_text(lump: Lump) -> str:
    """Decodes UTF-8 or UTF-16, with or without a byte order mark, and turns every line ending into a newline."""
    if len(lump.view) > MAX_TEXT_BYTES:
        raise JaxworldValueError(
            f"{lump.place}: the text has {len(lump.view):,} bytes; the limit is {MAX_TEXT_BYTES // 2**20} MB."
        )
    data = lump.data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data[1:4:2] == b"\0\0":
        encoding = "utf-16-le"
    elif data[0:3:2] == b"\0\0":
        encoding = "utf-16-be"
    else:
        encoding = "utf-8-sig"
    # An odd NUL after UTF-16 text decodes as the replacement character; DOS editors end a file with 0x1a.
    text = data.decode(encoding, errors="replace").rstrip("\0\x1a\ufffd")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_words(lump: Lump) -> list[str]:
    """Splits a lump into upper-case words, braces and quoted strings. Comments, commas and equals signs are dropped."""
    return [word for word in _WORD.findall(read_lump_text(lump).upper()) if word]


def read_map_info(wad: Wad, map_name: str) -> MapInfo:
    """Reads a map's properties from ZMAPINFO or MAPINFO. Without an entry there, the map's name decides its sky."""
    built_in_defaults = MapInfo(_default_sky(map_name))
    lump = wad.lump("ZMAPINFO") or wad.lump("MAPINFO")
    if lump is None:
        return built_in_defaults

    defaults = built_in_defaults
    info = built_in_defaults
    global_omissions: list[str] = []
    section = ""  # the old syntax has no braces, so a section lasts until the next one begins
    words = iter(read_words(lump))
    for word in words:
        if word.lower() in omission_table()["mapinfo"]["anywhere"]:
            global_omissions.append(word.lower())
        value = next(words, "").strip('"') if word in ("MAP", "SKY1", "SKY2") else ""
        if word == "MAP" and map_name in (value, f"MAP{value:0>2}"):
            section = "this map"
            info = defaults
        elif word == "MAP":
            section = "another map"
        elif word in ("DEFAULTMAP", "ADDDEFAULTMAP", "GAMEDEFAULTS"):
            section = "defaults"
            if word == "DEFAULTMAP":
                defaults = built_in_defaults
        elif section == "this map":
            info = _set_property(info, word, value)
        elif section == "defaults":
            defaults = _set_property(defaults, word, value)
    return replace(info, omitted_keys=(*info.omitted_keys, *global_omissions))


def _set_property(info: MapInfo, key: str, value: str) -> MapInfo:
    if key == "SKY1" and value:
        return replace(info, sky=value)
    if key.lower() in omission_table()["mapinfo"]["map"] or key.startswith("COMPAT_"):
        return replace(info, omitted_keys=tuple(dict.fromkeys((*info.omitted_keys, key.lower()))))
    if key == "EVENLIGHTING":
        return replace(info, even_lighting=True)
    return info


def _default_sky(map_name: str) -> str:
    """Returns the sky of the original games: one for each episode of Doom, and three over the maps of Doom II."""
    if episode := re.fullmatch(r"E([1-4])M\d", map_name):
        return f"SKY{episode[1]}"
    match = re.fullmatch(r"MAP(\d\d)", map_name)
    if match is None or int(match[1]) <= 11:
        return "SKY1"
    return "SKY2" if int(match[1]) <= 20 else "SKY3"
