"""Reads composite textures from TEXTURE1, TEXTURE2 and the text lump TEXTURES, and draws them from their patches."""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Shaped

from jaxworld.errors import JaxworldValueError
from jaxworld.render.pictures import Picture
from jaxworld.worlds.formats.wad.container import Lump, decode_name
from jaxworld.worlds.formats.wad.images import check_picture_size
from jaxworld.worlds.formats.wad.text_lumps import read_words

MAX_TEXTURES = 32_768  # in one lump
MAX_PATCHES = 256  # in one texture

_TEXTURE_RECORD = struct.Struct("<8s2xBBhh4xh")  # name, x and y scale, width, height, number of patches
_PATCH_RECORD = struct.Struct("<hhH4x")  # left, top, index into PNAMES
_UNIT_SCALE = 8  # the scale byte for one texel per map unit; 0 means the same
_TEXTURE_KINDS = ("TEXTURE", "WALLTEXTURE", "FLAT", "SPRITE", "GRAPHIC")


@dataclass
class Placement:
    """Where and how one patch is drawn into a composite texture."""

    patch: str  # its name
    left: int  # texels from the texture's corner
    top: int
    flip_x: bool = False
    flip_y: bool = False
    quarter_turns: int = 0  # clockwise


@dataclass
class Composite:
    """The definition of a texture that is drawn from patches."""

    place: str  # for messages
    width: int  # texels
    height: int
    scale: tuple[float, float] = (1.0, 1.0)  # texels per map unit, in x and y
    origin: tuple[float, float] = (0.0, 0.0)  # a sprite's left and top offsets
    placements: list[Placement] = field(default_factory=list)


def compose(composite: Composite, layers: Iterable[tuple[Placement, Picture]]) -> Picture:
    """Draws a composite texture, each patch over those before it."""
    check_picture_size(composite.place, composite.width, composite.height)
    indices = np.zeros((composite.height, composite.width), np.uint8)
    opaque = np.zeros((composite.height, composite.width), bool)
    for placement, patch in layers:
        patch_indices = _orient(patch.indices, placement)
        patch_opaque = _orient(patch.opaque, placement)
        top = max(placement.top, 0)
        left = max(placement.left, 0)
        bottom = min(placement.top + patch_opaque.shape[0], composite.height)
        right = min(placement.left + patch_opaque.shape[1], composite.width)
        if top < bottom and left < right:
            crop = np.s_[top - placement.top : bottom - placement.top, left - placement.left : right - placement.left]
            np.copyto(indices[top:bottom, left:right], patch_indices[crop], where=patch_opaque[crop])
            opaque[top:bottom, left:right] |= patch_opaque[crop]
    return Picture(indices, opaque, composite.origin, composite.scale)


def _orient(plane: Shaped[np.ndarray, "height width"], placement: Placement) -> Shaped[np.ndarray, "rows columns"]:
    if placement.flip_y:
        plane = plane[::-1]
    if placement.flip_x:
        plane = plane[:, ::-1]
    return np.rot90(plane, -placement.quarter_turns)


def read_binary_composites(lump: Lump, pnames: Lump) -> dict[str, Composite]:
    """Reads TEXTURE1 or TEXTURE2, which gives its patches as indices into the lump PNAMES."""
    patches = [decode_name(name) for (name,) in _read_counted_list(pnames, "8s")]
    view = lump.view
    composites: dict[str, Composite] = {}
    placements_left = len(view)  # bounds the work when damaged entries overlap
    for index, (offset,) in enumerate(_read_counted_list(lump, "<I")):
        start = offset + _TEXTURE_RECORD.size
        if start > len(view):
            raise JaxworldValueError(f"{lump.place}: texture {index} lies past the end of the lump.")
        raw_name, scale_x, scale_y, width, height, count = _TEXTURE_RECORD.unpack_from(view, offset)
        name = decode_name(raw_name)
        place = f"{lump.place}, texture {name}"
        _check_patch_count(place, count)
        placements_left -= count
        if start + count * _PATCH_RECORD.size > len(view) or placements_left < 0:
            raise JaxworldValueError(f"{place}: its {count} patches do not fit in the lump.")
        placements = [
            Placement(patches[number] if number < len(patches) else f"number {number}", left, top)
            for left, top, number in _PATCH_RECORD.iter_unpack(view[start : start + count * _PATCH_RECORD.size])
        ]
        scale = (scale_x / _UNIT_SCALE or 1.0, scale_y / _UNIT_SCALE or 1.0)
        # Of two textures with one name, Doom takes the first. For lumps it is the other way round.
        composites.setdefault(name, Composite(place, width, height, scale, placements=placements))
    return composites


def read_text_composites(lump: Lump) -> dict[str, dict[str, Composite]]:
    """Reads TEXTURES, and returns its definitions by kind and name. Blending, translations and the like are ignored."""
    composites: dict[str, dict[str, Composite]] = {kind: {} for kind in _TEXTURE_KINDS}
    words = iter(read_words(lump))
    current = None
    depth = 0  # of braces: 1 inside a texture, and 2 inside one of its patches
    for word in words:
        if word == "{":
            depth += 1
        elif word == "}":
            depth = max(depth - 1, 0)
            if depth == 0:
                current = None
        elif depth == 0 and word in _TEXTURE_KINDS:
            name = next(words, "")
            if name == "OPTIONAL":
                name = next(words, "")
            name = name.strip('"')
            place = f"{lump.place}, texture {name}"
            width = int(_read_number(place, words))
            height = int(_read_number(place, words))
            current = Composite(place, width, height)
            composites[word][name] = current
            if sum(map(len, composites.values())) > MAX_TEXTURES:
                raise JaxworldValueError(f"{lump.place}: it defines more textures than the limit of {MAX_TEXTURES:,}.")
        elif current and depth == 1:
            _read_texture_property(current, word, words)
        elif current and current.placements and depth == 2:
            _read_patch_property(current.place, current.placements[-1], word, words)
    return composites


def _read_texture_property(composite: Composite, word: str, words: Iterator[str]) -> None:
    place = composite.place
    if word == "XSCALE":
        composite.scale = (_read_number(place, words) or 1.0, composite.scale[1])
    elif word == "YSCALE":
        composite.scale = (composite.scale[0], _read_number(place, words) or 1.0)
    elif word == "OFFSET":
        composite.origin = (_read_number(place, words), _read_number(place, words))
    elif word in ("PATCH", "GRAPHIC", "SPRITE"):
        patch = next(words, "").strip('"')
        left = int(_read_number(place, words))
        top = int(_read_number(place, words))
        composite.placements.append(Placement(patch, left, top))
        _check_patch_count(place, len(composite.placements))


def _read_patch_property(place: str, placement: Placement, word: str, words: Iterator[str]) -> None:
    if word == "FLIPX":
        placement.flip_x = True
    elif word == "FLIPY":
        placement.flip_y = True
    elif word == "ROTATE":
        placement.quarter_turns = round(_read_number(place, words) / 90) % 4


def _read_number(place: str, words: Iterator[str]) -> float:
    word = next(words, "")
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not abs(number) < 2**31:
        raise JaxworldValueError(f"{place}: expected a number, but found {repr(word[:20]) if word else 'the end'}.")
    return number


def _read_counted_list(lump: Lump, item_format: str) -> Iterator[tuple]:
    """Unpacks the items that follow a lump's four-byte count. `item_format` is in the syntax of `struct`."""
    count = int.from_bytes(lump.view[:4], "little")
    if count > MAX_TEXTURES:
        raise JaxworldValueError(f"{lump.place}: it lists {count:,} entries; the limit is {MAX_TEXTURES:,}.")
    end = 4 + count * struct.calcsize(item_format)
    if count and end > len(lump.view):
        raise JaxworldValueError(
            f"{lump.place}: it is cut off: {count:,} entries do not fit in {len(lump.view):,} bytes."
        )
    return struct.iter_unpack(item_format, lump.view[4:end])


def _check_patch_count(place: str, count: int) -> None:
    if not 0 <= count <= MAX_PATCHES:
        raise JaxworldValueError(f"{place}: it has {count:,} patches; a texture may have up to {MAX_PATCHES}.")
