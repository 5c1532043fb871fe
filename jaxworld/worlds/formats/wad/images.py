"""Decodes one lump into a picture: a Doom patch, a raw flat, or a PNG or JPEG file."""

import io
import struct

import numpy as np
from jaxtyping import UInt8
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from jaxworld.errors import JaxworldValueError
from jaxworld.render.pictures import Picture
from jaxworld.worlds.formats.wad.container import Lump

MOST_PICTURE_SIDE = 4096

_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_PATCH_HEADER = struct.Struct("<HHhh")
_END_OF_COLUMN = 255
# By the lump's size. Heretic's and Hexen's scrolling flats carry extra rows that are never shown.
_FLAT_SIDES = {side * side: side for side in (8, 16, 32, 64, 128, 256)} | {64 * 65: 64, 64 * 128: 64}
_FLAT_SPAN = 64  # world units; the engine shrinks a larger raw flat to this
_MOST_EXACT_COLOURS = 2**16


def decode_picture(lump: Lump, colours: UInt8[np.ndarray, "256 3"], flat: bool = False) -> Picture:
    """`colours` is the palette that true colour is matched to. A raw flat has no header, so `flat` must say so."""
    data = lump.data
    if data.startswith(_PNG) or (data.startswith(_JPEG) and not (flat and len(data) in _FLAT_SIDES)):
        return _decode_file(lump.place, data, colours)
    if flat and (side := _FLAT_SIDES.get(len(data))):
        indices = np.frombuffer(data, np.uint8, side * side).reshape(side, side)
        scale = max(side / _FLAT_SPAN, 1.0)
        return Picture(indices, np.ones((side, side), bool), scale=(scale, scale))
    if not is_picture(lump):
        wanted = "a raw flat of 64x64, 128x128 or 256x256, a Doom patch" if flat else "a Doom patch"
        raise JaxworldValueError(
            f"{lump.place}: damaged picture: its {len(data):,} bytes are not {wanted}, PNG or JPEG."
        )
    return _decode_patch(lump.place, data)


def is_picture(lump: Lump) -> bool:
    """Whether a lump begins like a patch, a PNG or a JPEG."""
    view = lump.view
    if view[:8].tobytes().startswith((_PNG, _JPEG)):
        return True
    if len(view) < _PATCH_HEADER.size + 4:
        return False
    width, height, _, _, first_column = struct.unpack_from("<HHhhI", view)
    return width > 0 and height > 0 and _PATCH_HEADER.size + 4 * width <= first_column < len(view)


def check_size(place: str, width: int, height: int) -> None:
    if not (0 < width <= MOST_PICTURE_SIDE and 0 < height <= MOST_PICTURE_SIDE):
        raise JaxworldValueError(
            f"{place}: the picture is {width}x{height}; each side must be 1 to {MOST_PICTURE_SIDE}."
        )


def _decode_patch(place: str, data: bytes) -> Picture:
    width, height, left, top = _PATCH_HEADER.unpack_from(data)
    check_size(place, width, height)
    # Optimisers store equal columns once.
    starts, which = np.unique(np.frombuffer(data, "<u4", width, _PATCH_HEADER.size), return_inverse=True)
    indices, opaque = bytearray(len(starts) * height), bytearray(len(starts) * height)
    posts_left = len(data)  # bounds the work when damaged columns run into each other
    for column, position in enumerate(starts.tolist()):
        row = -1
        while position + 1 < len(data) and data[position] != _END_OF_COLUMN and posts_left:
            step, length = data[position : position + 2]
            # One byte cannot address a tall patch, so a row that fails to advance counts from the last one.
            row = row + step if step <= row else step
            run = data[position + 3 : position + 3 + max(0, min(length, height - row))]
            at = column * height + row
            indices[at : at + len(run)] = run
            opaque[at : at + len(run)] = b"\1" * len(run)
            position += length + 4
            posts_left -= 1
        if position >= len(data) or data[position] != _END_OF_COLUMN:
            number = np.argmax(which == column)
            raise JaxworldValueError(f"{place}: damaged picture: column {number} runs past the end of the lump.")
    return Picture(
        np.frombuffer(indices, np.uint8).reshape(-1, height)[which].T.copy(),
        np.frombuffer(opaque, bool).reshape(-1, height)[which].T.copy(),
        origin=(float(left), float(top)),
    )


def _decode_file(place: str, data: bytes, colours: UInt8[np.ndarray, "256 3"]) -> Picture:
    is_png = data.startswith(_PNG)
    try:
        with (PngImageFile if is_png else JpegImageFile)(io.BytesIO(data)) as image:
            check_size(place, *image.size)
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit grey rather than scale it.
                grey = (np.asarray(image) >> 8).astype(np.uint8)
                pixels = np.stack([grey, grey, grey, np.full_like(grey, 255)], axis=-1)
            else:
                pixels = np.asarray(image.convert("RGBA"))
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error) as error:
        raise JaxworldValueError(f"{place}: damaged {'PNG' if is_png else 'JPEG'} picture ({error}).") from error
    origin = _png_origin(data) if is_png else (0.0, 0.0)
    return Picture(_nearest(pixels[..., :3], colours), pixels[..., 3] >= 128, origin)


def _png_origin(data: bytes) -> tuple[float, float]:
    position = len(_PNG)
    while position + 16 <= len(data):
        size, name, left, top = struct.unpack_from(">I4sii", data, position)
        if name == b"grAb":
            return float(left), float(top)
        position += size + 12
    return 0.0, 0.0


def _nearest(
    pixels: UInt8[np.ndarray, "height width 3"], colours: UInt8[np.ndarray, "256 3"]
) -> UInt8[np.ndarray, "height width"]:
    shifts = np.array([16, 8, 0], np.int32)
    packed = pixels @ (1 << shifts)
    seen = np.zeros(2**24, bool)
    seen[packed] = True
    if np.count_nonzero(seen) > _MOST_EXACT_COLOURS:
        # A photograph: five bits a channel are still finer than the palette.
        packed = packed & 0xF8F8F8 | 0x040404
        seen[:] = False
        seen[packed] = True
    distinct = np.flatnonzero(seen)
    wanted, offered = (distinct[:, None] >> shifts & 255).astype(np.float32), colours.astype(np.float32)
    lookup = np.zeros(2**24, np.uint8)
    lookup[distinct] = ((offered**2).sum(axis=1) - 2 * wanted @ offered.T).argmin(axis=1)
    return lookup[packed]
