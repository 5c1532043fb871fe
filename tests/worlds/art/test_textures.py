"""The default palette and the procedural textures."""

import zlib

import numpy as np
import pytest

from jaxworld.render.pictures import SHADES, Palette
from jaxworld.worlds.art.palette import default_palette
from jaxworld.worlds.art.textures import NAMES, named_texture, numbered_texture, placeholder_texture

PRIMARIES = Palette(np.resize(255 * np.indices((2, 2, 2), np.uint8).reshape(3, 8).T, (SHADES, 256, 3)))


def rgb(picture, palette=None):
    return (palette or default_palette()).colours[0][picture.indices].astype(float)


def test_the_palette_has_distinct_colours_that_fade_to_black():
    colours = default_palette().colours
    assert (colours.shape, colours.dtype) == ((SHADES, 256, 3), np.uint8)
    assert len(np.unique(colours[0], axis=0)) == 256
    assert (np.diff(colours.astype(int), axis=0) <= 0).all()
    assert not colours[-1].any()


@pytest.mark.parametrize("name", NAMES)
def test_a_texture_has_no_seam_worse_than_its_own_joints(name):
    picture = named_texture(name)
    assert picture.indices.shape == ((128, 256) if name == "sky" else (64, 64))
    assert picture.opaque.all()
    for axis in [1] if name == "sky" else [0, 1]:
        jumps = np.abs(rgb(picture) - np.roll(rgb(picture), 1, axis)).mean(axis=(1 - axis, 2))
        assert 0 < jumps[0] < 1.5 * jumps[1:].max()


def test_names_match_in_any_case_and_unknown_ones_give_none():
    assert (named_texture("BRICK").indices == named_texture("brick").indices).all()
    assert named_texture("no such thing") is None


def test_numbered_textures_are_distinct_and_never_change():
    assert len({numbered_texture(number).indices.tobytes() for number in [*range(300), 10**30]}) == 301
    assert zlib.crc32(b"".join(numbered_texture(number).indices.tobytes() for number in range(8))) == 3754537310


def test_the_placeholder_is_magenta_and_black_in_another_palette():
    texels = rgb(placeholder_texture(PRIMARIES), PRIMARIES).reshape(-1, 3)
    assert np.unique(texels, axis=0).tolist() == [[0, 0, 0], [255, 0, 255]]
