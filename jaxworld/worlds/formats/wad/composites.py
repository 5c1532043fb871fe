"""Textures that are put together from patches, as TEXTURE1, TEXTURE2 and the text lump TEXTURES define them."""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from jaxworld.errors import JaxworldValueError
from jaxworld.render.pictures import Picture
from jaxworld.worlds.formats.wad.container import Lump, decode_name
from jaxworld.worlds.formats.wad.images import check_size
from jaxworld.worlds.formats.wad.text_lumps import read_words

MOST_TEXTURES = 32_768  # in one lump
MOST_PATCHES = 256  # in one texture

_TEXTURE = struct.Struct("<8s2xBBhh4xh")
_PATCH = struct.Struct("<hhH4x")
_UNIT_SCALE = 8  # what a scale byte holds for one texel a world unit; zero means the same
_KINDS = ("TEXTURE", "WALLTEXTURE", "FLAT", "SPRITE", "GRAPHIC")


@dataclass
class Placement:
    patch: str
    left: int
    top: int
    flip_across: bool = False
    flip_down: bool = False
    quarter_turns: int = 0  # clockwise


@dataclass
class Composite:
    place: str  # for messages
    width: int
    height: int
    scale: tuple[float, float] = (1.0, 1.0)
    origin: tuple[float, float] = (0.0, 0.0)
    placements: list[Placement] = field(default_factory=list)


def compose(composite: Composite, layers: Iterable[tuple[Placement, Picture]]) -> Picture:
    """Draws each patch over those before it."""
    check_size(composite.place, composite.width, composite.height)
    shape = (composite.height, composite.width)
    indices, opaque = np.zeros(shape, np.uint8), np.zeros(shape, bool)
    for placement, patch in layers:
        flips = np.s_[:: -1 if placement.flip_down else 1, :: -1 if placement.flip_across else 1]
        source, mask = (np.rot90(plane[flips], -placement.quarter_turns) for plane in (patch.indices, patch.opaque))
        top, left = max(placement.top, 0), max(placement.left, 0)
        bottom, right = min(placement.top + mask.shape[0], shape[0]), min(placement.left + mask.shape[1], shape[1])
        if top < bottom and left < right:
            part = np.s_[top - placement.top : bottom - placement.top, left - placement.left : right - placement.left]
            np.copyto(indices[top:bottom, left:right], source[part], where=mask[part])
            opaque[top:bottom, left:right] |= mask[part]
    return Picture(indices, opaque, composite.origin, composite.scale)


def read_binary_composites(lump: Lump, patch_list: Lump) -> dict[str, Composite]:
    """Reads TEXTURE1 or TEXTURE2, whose patches are numbers into PNAMES."""
    patches = [decode_name(name) for (name,) in _counted_list(patch_list, "8s")]
    view = lump.view
    composites: dict[str, Composite] = {}
    placements_left = len(view)  # bounds the work when damaged entries overlap
    for index, (offset,) in enumerate(_counted_list(lump, "<I")):
        start = offset + _TEXTURE.size
        if start > len(view):
            raise JaxworldValueError(f"{lump.place}: texture {index} lies past the end of the lump.")
        raw_name, across, down, width, height, count = _TEXTURE.unpack_from(view, offset)
        name = decode_name(raw_name)
        place = f"{lump.place}, texture {name}"
        _check_patch_count(place, count)
        placements_left -= count
        if start + count * _PATCH.size > len(view) or placements_left < 0:
            raise JaxworldValueError(f"{place}: its {count} patches do not fit in the lump.")
        placements = [
            Placement(patches[number] if number < len(patches) else f"number {number}", left, top)
            for left, top, number in _PATCH.iter_unpack(view[start : start + count * _PATCH.size])
        ]
        scale = (across / _UNIT_SCALE or 1.0, down / _UNIT_SCALE or 1.0)
        # Unlike with lumps, the engine takes the first of two textures with one name.
        composites.setdefault(name, Composite(place, width, height, scale, placements=placements))
    return composites


def read_text_composites(lump: Lump) -> dict[str, dict[str, Composite]]:
    """Reads TEXTURES, by kind and name. Blending, translations and other properties are passed over."""
    composites: dict[str, dict[str, Composite]] = {kind: {} for kind in _KINDS}
    words = iter(read_words(lump))
    current, depth = None, 0
    for word in words:
        if word in ("{", "}"):
            depth = depth + 1 if word == "{" else max(depth - 1, 0)
            current = current if depth else None
        elif depth == 0 and word in _KINDS:
            name = next(words, "")
            name = (next(words, "") if name == "OPTIONAL" else name).strip('"')
            place = f"{lump.place}, texture {name}"
            width, height = (int(_number(place, words)) for _ in range(2))
            current = composites[word][name] = Composite(place, width, height)
            if sum(map(len, composites.values())) > MOST_TEXTURES:
                raise JaxworldValueError(f"{lump.place}: it defines more textures than the limit of {MOST_TEXTURES:,}.")
        elif current and depth == 1:
            _read_texture_property(current, word, words)
        elif current and current.placements and depth == 2:
            _read_patch_property(current.place, current.placements[-1], word, words)
    return composites


def _read_texture_property(composite: Composite, word: str, words: Iterator[str]) -> None:
    place = composite.place
    if word == "XSCALE":
        composite.scale = (_number(place, words) or 1.0, composite.scale[1])
    elif word == "YSCALE":
        composite.scale = (composite.scale[0], _number(place, words) or 1.0)
    elif word == "OFFSET":
        composite.origin = (_number(place, words), _number(place, words))
    elif word in ("PATCH", "GRAPHIC", "SPRITE"):
        patch = next(words, "").strip('"')
        composite.placements.append(Placement(patch, int(_number(place, words)), int(_number(place, words))))
        _check_patch_count(place, len(composite.placements))


def _read_patch_property(place: str, placement: Placement, word: str, words: Iterator[str]) -> None:
    if word == "FLIPX":
        placement.flip_across = True
    elif word == "FLIPY":
        placement.flip_down = True
    elif word == "ROTATE":
        placement.quarter_turns = round(_number(place, words) / 90) % 4


def _number(place: str, words: Iterator[str]) -> float:
    word = next(words, "")
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not abs(number) < 2**31:
        raise JaxworldValueError(f"{place}: expected a number, but found {repr(word[:20]) if word else 'the end'}.")
    return number


def _counted_list(lump: Lump, item: str) -> Iterator[tuple]:
    """The items that follow a lump's four-byte count."""
    count = int.from_bytes(lump.view[:4], "little")
    if count > MOST_TEXTURES:
        raise JaxworldValueError(f"{lump.place}: it lists {count:,} entries; the limit is {MOST_TEXTURES:,}.")
    end = 4 + count * struct.calcsize(item)
    if count and end > len(lump.view):
        raise JaxworldValueError(
            f"{lump.place}: it is cut off: {count:,} entries do not fit in {len(lump.view):,} bytes."
        )
    return struct.iter_unpack(item, lump.view[4:end])


def _check_patch_count(place: str, count: int) -> None:
    if not 0 <= count <= MOST_PATCHES:
        raise JaxworldValueError(f"{place}: it has {count:,} patches; a texture may have up to {MOST_PATCHES}.")
