"""Decodes one lump into a picture: a Doom patch, a raw flat, or a PNG or JPEG file."""

import io
import struct

import numpy as np
from jaxtyping import UInt8

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.render.pictures import Picture
from jaxworld.worlds.formats.wad.container import Lump

MAX_PICTURE_SIDE = 4096

_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_JPEG_MAGIC = b"\xff\xd8\xff"
_PATCH_HEADER = struct.Struct("<HHhh")  # width, height, left offset and top offset
_END_OF_COLUMN = 255
# A raw flat's side in texels, by its size in bytes. Heretic's and Hexen's scrolling flats have extra, unseen rows.
_FLAT_SIDE_BY_SIZE = {side * side: side for side in (8, 16, 32, 64, 128, 256)} | {64 * 65: 64, 64 * 128: 64}
_FLAT_SPAN = 64  # map units; ZDoom shrinks a larger raw flat to this
_MAX_EXACT_COLOURS = 2**16  # distinct colours in one picture that are each matched to the palette


def decode_picture(lump: Lump, palette: UInt8[np.ndarray, "256 3"], is_flat: bool = False) -> Picture:
    """Decodes a lump into palette indices.

    Args:
        lump: The lump.
        palette: The RGB colours that a true-colour picture is quantised to.
        is_flat: Whether the lump is in the flats' namespace. A raw flat has no header by which to recognise it.
    """
    data = lump.data
    is_raw_flat = is_flat and len(data) in _FLAT_SIDE_BY_SIZE
    # A raw flat's first three texels can be JPEG's magic number by chance.
    if data.startswith(_PNG_MAGIC) or (data.startswith(_JPEG_MAGIC) and not is_raw_flat):
        return _decode_png_or_jpeg(lump.place, data, palette)
    if is_raw_flat:
        side = _FLAT_SIDE_BY_SIZE[len(data)]
        indices = np.frombuffer(data, np.uint8, side * side).reshape(side, side)
        scale = max(side / _FLAT_SPAN, 1.0)
        return Picture(indices, np.ones((side, side), bool), scale=(scale, scale))
    if not is_picture(lump):
        expected = "a raw flat of 64x64, 128x128 or 256x256, a Doom patch" if is_flat else "a Doom patch"
        raise JaxworldValueError(
            f"{lump.place}: damaged picture: its {len(data):,} bytes are not {expected}, PNG or JPEG."
        )
    return _decode_patch(lump.place, data)


def is_picture(lump: Lump) -> bool:
    """Returns whether a lump begins like a patch, a PNG or a JPEG."""
    view = lump.view
    if view[:8].tobytes().startswith((_PNG_MAGIC, _JPEG_MAGIC)):
        return True
    if len(view) < _PATCH_HEADER.size + 4:
        return False
    width, height, _, _, first_column = struct.unpack_from("<HHhhI", view)
    return width > 0 and height > 0 and _PATCH_HEADER.size + 4 * width <= first_column < len(view)


def check_picture_size(place: str, width: int, height: int) -> None:
    """Raises if a picture is empty or too large."""
    if not (0 < width <= MAX_PICTURE_SIDE and 0 < height <= MAX_PICTURE_SIDE):
        raise JaxworldValueError(
            f"{place}: the picture is {width}x{height}; each side must be 1 to {MAX_PICTURE_SIDE}."
        )


def _decode_patch(place: str, data: bytes) -> Picture:
    """Decodes Doom's picture format, in which each column is a list of posts: vertical runs of opaque texels.

    A post is its first row, its length, a padding byte, its texels and another padding byte.
    """
    width, height, left, top = _PATCH_HEADER.unpack_from(data)
    check_picture_size(place, width, height)
    # WAD optimisers store equal columns only once, so each offset is decoded once.
    offsets, stored_column = np.unique(np.frombuffer(data, "<u4", width, _PATCH_HEADER.size), return_inverse=True)
    indices = bytearray(len(offsets) * height)
    opaque = bytearray(len(offsets) * height)
    posts_left = len(data)  # bounds the work when damaged columns run into each other
    for column, position in enumerate(offsets.tolist()):
        row = -1
        while position + 1 < len(data) and data[position] != _END_OF_COLUMN and posts_left:
            top_delta, length = data[position : position + 2]
            # One byte cannot address a tall patch, so a row that fails to advance is relative to the previous one.
            row = row + top_delta if top_delta <= row else top_delta
            texels = data[position + 3 : position + 3 + max(0, min(length, height - row))]
            start = column * height + row
            indices[start : start + len(texels)] = texels
            opaque[start : start + len(texels)] = b"\1" * len(texels)
            position += length + 4
            posts_left -= 1
        if position >= len(data) or data[position] != _END_OF_COLUMN:
            x = np.argmax(stored_column == column)
            raise JaxworldValueError(f"{place}: damaged picture: column {x} runs past the end of the lump.")
    return Picture(
        np.frombuffer(indices, np.uint8).reshape(-1, height)[stored_column].T.copy(),
        np.frombuffer(opaque, bool).reshape(-1, height)[stored_column].T.copy(),
        origin=(float(left), float(top)),
    )


def _decode_png_or_jpeg(place: str, data: bytes, palette: UInt8[np.ndarray, "256 3"]) -> Picture:
    # Pillow is imported here because few WADs need it.
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    is_png = data.startswith(_PNG_MAGIC)
    image_class = PngImageFile if is_png else JpegImageFile
    try:
        with image_class(io.BytesIO(data)) as image:
            check_picture_size(place, *image.size)
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit grey rather than scale it.
                grey = (np.asarray(image) >> 8).astype(np.uint8)
                pixels = np.stack([grey, grey, grey, np.full_like(grey, 255)], axis=-1)
            else:
                pixels = np.asarray(image.convert("RGBA"))
    except JaxworldError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error) as error:
        raise JaxworldValueError(f"{place}: damaged {'PNG' if is_png else 'JPEG'} picture ({error}).") from error
    origin = _png_origin(data) if is_png else (0.0, 0.0)
    return Picture(_quantise(pixels[..., :3], palette), pixels[..., 3] >= 128, origin)


def _png_origin(data: bytes) -> tuple[float, float]:
    """Returns the left and top offsets from ZDoom's grAb chunk, or zeros if there is none."""
    position = len(_PNG_MAGIC)
    while position + 16 <= len(data):
        size, name, left, top = struct.unpack_from(">I4sii", data, position)
        if name == b"grAb":
            return float(left), float(top)
        position += size + 12
    return 0.0, 0.0


def _quantise(
    pixels: UInt8[np.ndarray, "height width 3"], palette: UInt8[np.ndarray, "256 3"]
) -> UInt8[np.ndarray, "height width"]:
    """Returns the index of the palette colour that is nearest to each pixel."""
    shifts = np.array([16, 8, 0], np.int32)
    packed = pixels @ (1 << shifts)  # 0xRRGGBB
    is_used = np.zeros(2**24, bool)
    is_used[packed] = True
    if np.count_nonzero(is_used) > _MAX_EXACT_COLOURS:
        # A photograph has too many colours to match each. Five bits a channel are still finer than the palette.
        packed = (packed & 0xF8F8F8) | 0x040404
        is_used[:] = False
        is_used[packed] = True

    used = np.flatnonzero(is_used)
    used_rgb = ((used[:, None] >> shifts) & 255).astype(np.float32)
    palette_rgb = palette.astype(np.float32)
    # This is the squared distance, without the term that is the same for every palette colour.
    distances = (palette_rgb**2).sum(axis=1) - 2 * used_rgb @ palette_rgb.T
    lookup = np.zeros(2**24, np.uint8)
    lookup[used] = distances.argmin(axis=1)
    return lookup[packed]
