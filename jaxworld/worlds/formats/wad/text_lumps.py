"""Text lumps: their encodings, and the loose word-by-word syntax that most of them share.

MERGED: What a MAPINFO lump, or else the map's name, says about a map."""

import codecs
import re
from dataclasses import dataclass, replace

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump, Wad
from jaxworld.worlds.formats.wad.tables import omission_table

MOST_TEXT_BYTES = 64 * 2**20

# Every branch succeeds once begun, even on an unclosed comment or string, which keeps the scan linear.
_WORD = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|;[^\n]*|("[^"]*"?|[{}]|(?:[^\s{}=,;"/]|/(?![/*]))++)', re.DOTALL)


def read_text(lump: Lump) -> str:
    """Decodes UTF-8 or UTF-16, with or without a byte order mark, and any line endings."""
    if len(lump.view) > MOST_TEXT_BYTES:
        raise JaxworldValueError(
            f"{lump.place}: the text has {len(lump.view):,} bytes; the limit is {MOST_TEXT_BYTES // 2**20} MB."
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
    """Upper-case words, braces and strings (quotes kept), without comments, commas and equals signs."""
    return [word for word in _WORD.findall(read_text(lump).upper()) if word]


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
