import zlib

import numpy as np
import pytest

from jaxworld.errors import JaxworldError
from jaxworld.render.pictures import SHADES, Palette
from jaxworld.worlds.art.palette import palette
from jaxworld.worlds.art.sprites import SHAPES, shape_sprite
from jaxworld.worlds.art.textures import NAMES, numbered, placeholder, texture

PRIMARIES = Palette(np.resize(255 * np.indices((2, 2, 2), np.uint8).reshape(3, 8).T, (SHADES, 256, 3)))


def rgb(picture, colours=None):
    return (colours or palette()).colours[0][picture.indices].astype(float)


def test_the_palette_has_distinct_colours_that_fade_to_black():
    colours = palette().colours
    assert (colours.shape, colours.dtype) == ((SHADES, 256, 3), np.uint8)
    assert len(np.unique(colours[0], axis=0)) == 256
    assert (np.diff(colours.astype(int), axis=0) <= 0).all()
    assert not colours[-1].any()


@pytest.mark.parametrize("name", NAMES)
def test_a_texture_has_no_seam_worse_than_its_own_joints(name):
    picture = texture(name)
    assert picture.indices.shape == ((128, 256) if name == "sky" else (64, 64))
    assert picture.opaque.all()
    for axis in [1] if name == "sky" else [0, 1]:
        jumps = np.abs(rgb(picture) - np.roll(rgb(picture), 1, axis)).mean(axis=(1 - axis, 2))
        assert 0 < jumps[0] < 1.5 * jumps[1:].max()


def test_names_match_in_any_case_and_unknown_ones_give_none():
    assert (texture("BRICK").indices == texture("brick").indices).all()
    assert texture("no such thing") is None


def test_numbered_textures_are_distinct_and_never_change():
    assert len({numbered(number).indices.tobytes() for number in [*range(300), 10**30]}) == 301
    assert zlib.crc32(b"".join(numbered(number).indices.tobytes() for number in range(8))) == 3754537310


def test_the_placeholder_is_magenta_and_black_in_another_palette():
    assert np.unique(rgb(placeholder(PRIMARIES), PRIMARIES).reshape(-1, 3), axis=0).tolist() == [
        [0, 0, 0],
        [255, 0, 255],
    ]


@pytest.mark.parametrize(("width", "height"), [(32, 56), (4, 4), (1000, 2)])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_sprite_has_the_size_asked_for_and_stands_on_its_origin(shape, width, height):
    views = shape_sprite(shape, "red", width, height, palette())
    assert len(views) == (8 if shape == "figure" else 1)
    for view in views:
        rows, columns = view.indices.shape
        assert (columns / view.scale[0], rows / view.scale[1]) == pytest.approx((width, height))
        assert view.origin == (columns / 2, rows)
        assert view.opaque[-1].any()


@pytest.mark.parametrize("colours", [palette(), PRIMARIES])
@pytest.mark.parametrize(("colour", "channel"), [("Red", 0), ("#00ff00", 1), ("blue", 2)])
def test_a_sprite_takes_its_colour_in_any_palette(colour, channel, colours):
    (ball,) = shape_sprite("BALL", colour, 32, 32, colours)
    mean = rgb(ball, colours)[ball.opaque].mean(axis=0)
    assert mean[channel] > 2 * np.delete(mean, channel).max()


def test_the_figure_turns_to_the_left_first():
    views = shape_sprite("figure", "red", 32, 56, palette())
    eyes = [
        np.nonzero((rgb(view)[..., 2] > rgb(view)[..., 0] + 45) & view.opaque)[1] - view.origin[0] for view in views
    ]
    assert eyes[1].mean() < -1 < eyes[0].mean() < 1 < eyes[7].mean()
    assert len(eyes[4]) == 0


@pytest.mark.parametrize(
    ("shape", "colour", "width", "complaint"),
    [
        ("bal", "red", 8, "Did you mean 'ball'"),
        ("ball", "gren", 8, "Did you mean 'green'"),
        ("ball", "#12", 8, "#rrggbb"),
        ("ball", "red", 0, "positive"),
        ("ball", "red", float("nan"), "positive"),
    ],
)
def test_bad_sprites_get_a_clear_message(shape, colour, width, complaint):
    with pytest.raises(JaxworldError, match=complaint):
        shape_sprite(shape, colour, width, 8, palette())
