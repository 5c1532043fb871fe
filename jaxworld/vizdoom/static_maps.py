"""Makes a copy of a map without its line and sector specials, since ViZDoom has no setting that turns them off."""

import itertools
import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxworld.worlds.formats.wad.container import Lump, Wad, pack_wad


class _RecordLayout(NamedTuple):
    """The layout of one record of a binary lump."""

    size: int  # bytes
    special: slice  # the bytes that hold its special


_DOOM_LINEDEF = _RecordLayout(14, slice(6, 8))
_HEXEN_LINEDEF = _RecordLayout(16, slice(6, 7))
_SECTOR = _RecordLayout(26, slice(22, 24))

_UDMF_BLOCK = re.compile(rb'(?i)\b(linedef|sector)((?:\s|//[^\n]*)*\{(?:"[^"]*"|[^}"])*\})')
_UDMF_SPECIAL = re.compile(rb"(?i)\bspecial\s*=[^;]*;")


def strip_specials(wad: Wad, map_name: str, is_damaging: Bool[np.ndarray, " sectors"]) -> bytes:
    """Returns a PWAD in which one map has no specials. Load it in place of `wad`, or on top of it if that is an IWAD.

    Args:
        wad: The file that holds the map.
        map_name: The map's name.
        is_damaging: The sectors whose floors hurt, which keep their specials. The array may be shorter than the map's.
    """
    marker, lumps = wad.find_map(map_name)
    if "TEXTMAP" in lumps:
        stripped = {"TEXTMAP": _strip_udmf(lumps["TEXTMAP"], is_damaging)}
    else:
        linedef = _HEXEN_LINEDEF if "BEHAVIOR" in lumps else _DOOM_LINEDEF
        stripped = {
            "LINEDEFS": _strip_binary(lumps["LINEDEFS"], linedef, keep=np.zeros(0, bool)),
            "SECTORS": _strip_binary(lumps["SECTORS"], _SECTOR, keep=is_damaging),
        }
    # By identity, since every map of a WAD has lumps of the same names.
    replacements = {id(lumps[name]): data for name, data in stripped.items()}

    def contents(lump: Lump) -> tuple[str, bytes]:
        return lump.name, replacements.get(id(lump), lump.data)

    if not wad.is_game:
        return pack_wad([contents(lump) for lump in wad.lumps])
    map_lumps = [(marker, b""), *map(contents, lumps.values())]
    if "TEXTMAP" in lumps:
        map_lumps.append(("ENDMAP", b""))
    return pack_wad(map_lumps)


def _strip_udmf(lump: Lump, is_damaging: Bool[np.ndarray, " sectors"]) -> bytes:
    keep_flags = itertools.chain(is_damaging.tolist(), itertools.repeat(False))

    def strip_block(block: re.Match[bytes]) -> bytes:
        if block[1].lower() == b"sector" and next(keep_flags):
            return block[0]
        return _UDMF_SPECIAL.sub(b"", block[0])

    return _UDMF_BLOCK.sub(strip_block, lump.data)


def _strip_binary(lump: Lump, layout: _RecordLayout, keep: Bool[np.ndarray, " some"]) -> bytes:
    count = len(lump.view) // layout.size
    records = np.frombuffer(lump.view, np.uint8, count * layout.size).reshape(-1, layout.size).copy()
    records[~np.isin(np.arange(count), np.flatnonzero(keep)), layout.special] = 0
    return records.tobytes()
