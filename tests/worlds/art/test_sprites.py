"""The procedural sprites."""

import numpy as np
import pytest

from jaxworld.errors import JaxworldError
from jaxworld.render.pictures import SHADES, Palette
from jaxworld.worlds.art.palette import default_palette
from jaxworld.worlds.art.sprites import SHAPES, shape_sprite

PRIMARIES = Palette(np.resize(255 * np.indices((2, 2, 2), np.uint8).reshape(3, 8).T, (SHADES, 256, 3)))


def rgb(picture, palette=None):
    return (palette or default_palette()).colours[0][picture.indices].astype(float)


@pytest.mark.parametrize(("width", "height"), [(32, 56), (4, 4), (1000, 2)])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_sprite_has_the_size_asked_for_and_stands_on_its_origin(shape, width, height):
    views = shape_sprite(shape, "red", width, height, default_palette())
    assert len(views) == (8 if shape == "figure" else 1)
    for view in views:
        rows, columns = view.indices.shape
        assert (columns / view.scale[0], rows / view.scale[1]) == pytest.approx((width, height))
        assert view.origin == (columns / 2, rows)
        assert view.opaque[-1].any()


@pytest.mark.parametrize("palette", [default_palette(), PRIMARIES])
@pytest.mark.parametrize(("colour", "channel"), [("Red", 0), ("#00ff00", 1), ("blue", 2)])
def test_a_sprite_takes_its_colour_in_any_palette(colour, channel, palette):
    (ball,) = shape_sprite("BALL", colour, 32, 32, palette)
    mean = rgb(ball, palette)[ball.opaque].mean(axis=0)
    assert mean[channel] > 2 * np.delete(mean, channel).max()


def test_the_figure_turns_to_the_left_first():
    views = shape_sprite("figure", "red", 32, 56, default_palette())
    eyes = [
        np.nonzero((rgb(view)[..., 2] > rgb(view)[..., 0] + 45) & view.opaque)[1] - view.origin[0] for view in views
    ]
    assert eyes[1].mean() < -1 < eyes[0].mean() < 1 < eyes[7].mean()
    assert len(eyes[4]) == 0


@pytest.mark.parametrize(
    ("shape", "colour", "width", "message"),
    [
        ("bal", "red", 8, "Did you mean 'ball'"),
        ("ball", "gren", 8, "Did you mean 'green'"),
        ("ball", "#12", 8, "#rrggbb"),
        ("ball", "red", 0, "positive"),
        ("ball", "red", float("nan"), "positive"),
    ],
)
def test_bad_sprites_get_a_clear_message(shape, colour, width, message):
    with pytest.raises(JaxworldError, match=message):
        shape_sprite(shape, colour, width, 8, default_palette())
