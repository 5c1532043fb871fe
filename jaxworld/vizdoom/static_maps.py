"""A copy of a map in which nothing can be set off, since the engine has no switch for that."""

import itertools
import re

import numpy as np
from jaxtyping import Bool

from jaxworld.worlds.formats.wad.container import Lump, Wad, pack_wad

# The bytes of a record, and those of them that hold its special.
_DOOM_LINE, _HEXEN_LINE, _SECTOR = (14, slice(6, 8)), (16, slice(6, 7)), (26, slice(22, 24))
_BLOCK = re.compile(rb'(?i)\b(linedef|sector)((?:\s|//[^\n]*)*\{(?:"[^"]*"|[^}"])*\})')
_SPECIAL = re.compile(rb"(?i)\bspecial\s*=[^;]*;")


def stilled_wad(wad: Wad, map: str, hurts: Bool[np.ndarray, " sectors"]) -> bytes:
    """A PWAD to load in place of `wad`, or over it if that is a game. Floors that hurt keep their specials."""
    name, lumps = wad.find_map(map)
    changed = {id(lump): data for lump, data in _stilled_lumps(lumps, hurts)}
    if not wad.is_game:
        return pack_wad([(lump.name, changed.get(id(lump), lump.data)) for lump in wad.lumps])
    own = [(lump.name, changed.get(id(lump), lump.data)) for lump in lumps.values()]
    return pack_wad([(name, b""), *own, *[("ENDMAP", b"")] * ("TEXTMAP" in lumps)])


def _stilled_lumps(lumps: dict[str, Lump], hurts: Bool[np.ndarray, " sectors"]) -> list[tuple[Lump, bytes]]:
    if "TEXTMAP" in lumps:
        kept = itertools.chain(hurts.tolist(), itertools.repeat(False))

        def still(block: re.Match[bytes]) -> bytes:
            return block[0] if block[1].lower() == b"sector" and next(kept) else _SPECIAL.sub(b"", block[0])

        return [(lumps["TEXTMAP"], _BLOCK.sub(still, lumps["TEXTMAP"].data))]
    line = _HEXEN_LINE if "BEHAVIOR" in lumps else _DOOM_LINE
    return [
        (lumps["LINEDEFS"], _cleared(lumps["LINEDEFS"], *line, hurts[:0])),
        (lumps["SECTORS"], _cleared(lumps["SECTORS"], *_SECTOR, hurts)),
    ]


def _cleared(lump: Lump, size: int, special: slice, kept: Bool[np.ndarray, " some"]) -> bytes:
    records = np.frombuffer(lump.view, np.uint8, len(lump.view) // size * size).reshape(-1, size).copy()
    records[~np.isin(np.arange(len(records)), np.flatnonzero(kept)), special] = 0
    return records.tobytes()
