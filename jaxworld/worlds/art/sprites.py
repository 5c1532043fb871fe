"""Procedural sprites: simple shaded objects in any colour and size, ray traced from small models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import ImageColor
from scipy.ndimage import binary_erosion

from jaxworld.errors import JaxworldValueError, match_name, suggest_name
from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds.art.palette import quantise
from jaxworld.worlds.art.solids import Ellipsoid, Material, Polyhedron, Solid, Vector, box, prism, ray_trace

_MIN_TEXELS = 48  # along a sprite's longer side
_MAX_TEXELS = 96
_OUTLINE_BRIGHTNESS = 0.6  # the outline sets a sprite off from a wall of its own colour

_DARKER = Material(0.6, (0, 0, 0))
_PALER = Material(0.55, (115, 115, 115))
_STEEL = Material(0.0, (165, 172, 184))
_WHITE = Material(0.0, (280, 280, 280))
_BLACK = Material(0.0, (24, 26, 36))
_GLOW = Material(0.0, (200, 400, 420))


@dataclass(frozen=True)
class _Model:
    """The solids of a shape. They are seen from x = -1 to 1 and y = -0.25 to 2.25, and stretched to a sprite's size."""

    solids: Sequence[Solid]
    yaw: float = 0.0  # radians by which it is turned to the viewer's left in the first view
    pitch: float = 0.0  # radians by which the viewer looks down on it
    views: int = 1


def _with_mirror_images(*solids: Solid) -> list[Solid]:
    """Returns the solids, and a copy of each on the other side of x = 0."""
    copies = [replace(solid, centre=(-solid.centre[0], *solid.centre[1:])) for solid in solids]
    return [*solids, *copies]


def _crate() -> list[Solid]:
    posts = [box((0.58, 0.8, z), (0.1, 0.8, 0.1)) for z in (-0.58, 0.58)]
    lids = [box((0, y, 0), (0.68, 0.11, 0.68)) for y in (0.11, 1.49)]
    return [box((0, 0.8, 0), (0.6, 0.78, 0.6), _DARKER), *_with_mirror_images(*posts), *lids]


def _key() -> list[Solid]:
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    bow = [Ellipsoid((0.56 * np.sin(angle), 1.58 + 0.33 * np.cos(angle), 0), (0.22, 0.13, 0.13)) for angle in angles]
    teeth = [box((0.38, y, 0), (0.3, 0.08, 0.05)) for y in (0.14, 0.46)]
    return [*bow, *teeth, prism((0, 0, 0), 1.25, 0.19), Ellipsoid((0, 1.0, 0), (0.34, 0.08, 0.3))]


def _flag() -> list[Solid]:
    normals = np.array([[-1, 0, 0], [0.28, 1, 0], [0.28, -1, 0], [0, 0, -1], [-0.1, 0.1, 1]])
    return [
        Polyhedron((-0.6, 1.45, 0), normals, np.array([0, 0.44, 0.44, 0.1, 0])),
        prism((-0.65, 0, 0), 2, 0.08, material=_STEEL),
        prism((-0.65, 0, 0), 0.14, 0.33, 0.16, _STEEL),
        Ellipsoid((-0.65, 2.02, 0), (0.15, 0.1, 0.15), _PALER),
    ]


def _ghost() -> list[Solid]:
    angles = (-1.5, -0.5, 0.5, 1.5)
    hem = [Ellipsoid((0.7 * np.sin(angle), 0.3, 0.7 * np.cos(angle)), (0.25, 0.3, 0.25)) for angle in angles]
    eyes = _with_mirror_images(
        Ellipsoid((0.33, 1.35, 0.8), (0.22, 0.25, 0.2), _WHITE), Ellipsoid((0.3, 1.32, 1), (0.11, 0.13, 0.05), _BLACK)
    )
    mouth = Ellipsoid((0, 0.82, 0.92), (0.17, 0.12, 0.05), _BLACK)
    return [Ellipsoid((0, 1.2, 0), (0.92, 0.85, 0.92)), prism((0, 0.3, 0), 0.9, 0.92), *hem, *eyes, mouth]


def _robot() -> list[Solid]:
    torso = [
        box((0, 1.1, 0), (0.5, 0.32, 0.36)),
        box((0, 0.73, 0), (0.42, 0.07, 0.28), _BLACK),
        box((0, 1.15, 0.36), (0.26, 0.13, 0.04), _PALER),
        box((0, 1.14, -0.48), (0.34, 0.23, 0.14), _STEEL),
    ]
    head: list[Solid] = [
        prism((0, 1.4, 0), 0.12, 0.16, material=_BLACK, sides=8),
        box((0, 1.7, 0), (0.4, 0.21, 0.36)),
        box((0, 1.71, 0.3), (0.33, 0.11, 0.14), _BLACK),
        prism((0, 1.9, 0), 0.14, 0.05, material=_STEEL, sides=8),
        Ellipsoid((0, 2.08, 0), (0.12, 0.07, 0.12), _PALER),
    ]
    eye = box((0.16, 1.71, 0.44), (0.08, 0.05, 0.02), _GLOW)
    arm: list[Solid] = [
        Ellipsoid((0.68, 1.3, 0), (0.24, 0.14, 0.24), _DARKER),
        prism((0.71, 0.85, 0), 0.4, 0.13, material=_STEEL, sides=8),
        Ellipsoid((0.71, 0.8, 0.08), (0.19, 0.12, 0.24), _DARKER),
    ]
    leg = [
        prism((0.26, 0.1, 0), 0.58, 0.16, material=_STEEL, sides=8),
        box((0.28, 0.09, 0.13), (0.21, 0.09, 0.36), _DARKER),
    ]
    return [*torso, *head, *_with_mirror_images(eye, *arm, *leg)]


def _build_models() -> dict[str, _Model]:
    gem = [prism((0, 0, 0), 1.35, 0, 0.88, sides=8), prism((0, 1.35, 0), 0.55, 0.88, 0.48, _PALER, sides=8)]
    pillar = [
        prism((0, 0, 0), 0.12, 0.95),
        prism((0, 0.12, 0), 0.12, 0.85, 0.66, _DARKER),
        prism((0, 0.2, 0), 1.6, 0.66, sides=12),
        prism((0, 1.76, 0), 0.12, 0.66, 0.85, _DARKER),
        prism((0, 1.88, 0), 0.12, 0.95),
    ]
    cross = [box((0, 1, 0), (0.3, 1, 0.2)), box((0, 1, 0), (0.9, 0.33, 0.2))]
    return {
        "ball": _Model([Ellipsoid((0, 1, 0), (0.98, 0.98, 0.98))]),
        "gem": _Model(gem, yaw=0.12, pitch=0.15),
        "box": _Model(_crate(), yaw=0.5, pitch=0.25),
        "pillar": _Model(pillar),
        "cone": _Model([prism((0, 0, 0), 2.15, 0.96, 0.02)], pitch=0.2),
        "flag": _Model(_flag()),
        "key": _Model(_key()),
        "cross": _Model(cross, yaw=0.35, pitch=0.25),
        "ghost": _Model(_ghost()),
        "figure": _Model(_robot(), views=8),
    }


_MODELS = _build_models()
SHAPES = tuple(_MODELS)


def shape_sprite(shape: str, colour: str, width: float, height: float, palette: Palette) -> tuple[Picture, ...]:
    """Generates the sprite of a shape.

    Args:
        shape: One of SHAPES, in any letter case.
        colour: A CSS name or "#rrggbb".
        width: In world units.
        height: In world units.
        palette: The palette to which the sprite is quantised.

    Returns:
        The sprite's views. "figure" has eight: from the front, and then turning by eighths, first towards the viewer's
        left. The other shapes have one.

    Raises:
        JaxworldValueError: If the shape or the colour is unknown, or the size is not positive.
    """
    model = _MODELS[match_name(shape, SHAPES, "shape")]
    # Shades of a colour that the palette has are likelier to stay on one of its ramps.
    base_colour = palette.colours[0, quantise(np.array(_parse_colour(colour)), palette)].tolist()
    if not (0 < width < math.inf and 0 < height < math.inf):
        raise JaxworldValueError(f"a {shape} cannot be {width} wide and {height} high. Both must be positive numbers.")

    longer_side = max(width, height)
    texels = min(max(longer_side, _MIN_TEXELS), _MAX_TEXELS)
    columns = max(round(texels * width / longer_side), 16)
    rows = max(round(1.25 * texels * height / longer_side), 20)
    x = (np.arange(columns) + 0.5) * 2 / columns - 1
    y = 2.25 - (np.arange(rows) + 0.5) * 2.5 / rows
    yaws = model.yaw + 2 * np.pi * np.arange(model.views) / model.views
    views = [ray_trace(model.solids, base_colour, x, y, yaw, model.pitch) for yaw in yaws]

    # All views share one crop, so that a figure keeps its size and its place as it turns.
    used_rows, used_columns = np.nonzero(np.any([opaque for _, opaque in views], axis=0))
    crop = np.s_[used_rows.min() : used_rows.max() + 1, used_columns.min() : used_columns.max() + 1]
    pictures = []
    for rgb, opaque in views:
        rgb[opaque & ~binary_erosion(opaque)] *= _OUTLINE_BRIGHTNESS
        crop_height, crop_width = opaque[crop].shape
        origin = (crop_width / 2, float(crop_height))
        scale = (crop_width / width, crop_height / height)
        pictures.append(Picture(quantise(rgb[crop], palette), opaque[crop], origin, scale))
    return tuple(pictures)


def _parse_colour(colour: str) -> Vector:
    try:
        red, green, blue = ImageColor.getrgb(str(colour).strip())[:3]
    except ValueError:
        hint = suggest_name(str(colour), ImageColor.colormap)
        raise JaxworldValueError(f"unknown colour {colour!r}: give a name or '#rrggbb'. {hint}") from None
    return red, green, blue
