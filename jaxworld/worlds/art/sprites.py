"""Generated sprites: simple shaded objects in any colour and size."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import ImageColor
from scipy.ndimage import binary_erosion

from jaxworld.errors import JaxworldValueError, match_name, suggestion
from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds.art.palette import nearest
from jaxworld.worlds.art.solids import Ellipsoid, Paint, Polyhedron, Solid, Vector, block, column, photograph

_FEWEST_TEXELS, _MOST_TEXELS = 48, 96  # along a sprite's longer side
_OUTLINE = 0.6  # brightness of the rim, which sets a sprite off from a wall of its own colour

_DARKER: Paint = (0.6, (0, 0, 0))
_PALER: Paint = (0.55, (115, 115, 115))
_STEEL: Paint = (0.0, (165, 172, 184))
_WHITE: Paint = (0.0, (280, 280, 280))
_BLACK: Paint = (0.0, (24, 26, 36))
_GLOW: Paint = (0.0, (200, 400, 420))


@dataclass(frozen=True)
class _Model:
    """Solids that are seen within x of -1 to 1 and y of -0.25 to 2.25. A sprite is stretched to its size."""

    solids: list[Solid]
    turn: float = 0.0  # radians
    tilt: float = 0.0  # radians
    views: int = 1


def _mirrored(*solids: Solid) -> list[Solid]:
    return [*solids, *(replace(solid, centre=(-solid.centre[0], *solid.centre[1:])) for solid in solids)]


def _crate() -> list[Solid]:
    posts = [block((0.58, 0.8, z), (0.1, 0.8, 0.1)) for z in (-0.58, 0.58)]
    lids = [block((0, y, 0), (0.68, 0.11, 0.68)) for y in (0.11, 1.49)]
    return [block((0, 0.8, 0), (0.6, 0.78, 0.6), _DARKER), *_mirrored(*posts), *lids]


def _key() -> list[Solid]:
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    bow = [Ellipsoid((0.56 * np.sin(a), 1.58 + 0.33 * np.cos(a), 0), (0.22, 0.13, 0.13)) for a in angles]
    teeth = [block((0.38, y, 0), (0.3, 0.08, 0.05)) for y in (0.14, 0.46)]
    return [*bow, *teeth, column((0, 0, 0), 1.25, 0.19), Ellipsoid((0, 1.0, 0), (0.34, 0.08, 0.3))]


def _flag() -> list[Solid]:
    faces = np.array([[-1, 0, 0], [0.28, 1, 0], [0.28, -1, 0], [0, 0, -1], [-0.1, 0.1, 1]])
    return [
        Polyhedron((-0.6, 1.45, 0), faces, np.array([0, 0.44, 0.44, 0.1, 0])),
        column((-0.65, 0, 0), 2, 0.08, paint=_STEEL),
        column((-0.65, 0, 0), 0.14, 0.33, 0.16, _STEEL),
        Ellipsoid((-0.65, 2.02, 0), (0.15, 0.1, 0.15), _PALER),
    ]


def _ghost() -> list[Solid]:
    hem = [Ellipsoid((0.7 * np.sin(a), 0.3, 0.7 * np.cos(a)), (0.25, 0.3, 0.25)) for a in (-1.5, -0.5, 0.5, 1.5)]
    eyes = _mirrored(
        Ellipsoid((0.33, 1.35, 0.8), (0.22, 0.25, 0.2), _WHITE), Ellipsoid((0.3, 1.32, 1), (0.11, 0.13, 0.05), _BLACK)
    )
    mouth = Ellipsoid((0, 0.82, 0.92), (0.17, 0.12, 0.05), _BLACK)
    return [Ellipsoid((0, 1.2, 0), (0.92, 0.85, 0.92)), column((0, 0.3, 0), 0.9, 0.92), *hem, *eyes, mouth]


def _robot() -> list[Solid]:
    return [
        block((0, 1.1, 0), (0.5, 0.32, 0.36)),
        block((0, 0.73, 0), (0.42, 0.07, 0.28), _BLACK),
        block((0, 1.15, 0.36), (0.26, 0.13, 0.04), _PALER),
        block((0, 1.14, -0.48), (0.34, 0.23, 0.14), _STEEL),
        column((0, 1.4, 0), 0.12, 0.16, paint=_BLACK, sides=8),
        block((0, 1.7, 0), (0.4, 0.21, 0.36)),
        block((0, 1.71, 0.3), (0.33, 0.11, 0.14), _BLACK),
        column((0, 1.9, 0), 0.14, 0.05, paint=_STEEL, sides=8),
        Ellipsoid((0, 2.08, 0), (0.12, 0.07, 0.12), _PALER),
        *_mirrored(
            block((0.16, 1.71, 0.44), (0.08, 0.05, 0.02), _GLOW),
            Ellipsoid((0.68, 1.3, 0), (0.24, 0.14, 0.24), _DARKER),
            column((0.71, 0.85, 0), 0.4, 0.13, paint=_STEEL, sides=8),
            Ellipsoid((0.71, 0.8, 0.08), (0.19, 0.12, 0.24), _DARKER),
            column((0.26, 0.1, 0), 0.58, 0.16, paint=_STEEL, sides=8),
            block((0.28, 0.09, 0.13), (0.21, 0.09, 0.36), _DARKER),
        ),
    ]


def _models() -> dict[str, _Model]:
    gem = [column((0, 0, 0), 1.35, 0, 0.88, sides=8), column((0, 1.35, 0), 0.55, 0.88, 0.48, _PALER, sides=8)]
    pillar = [
        column((0, 0, 0), 0.12, 0.95),
        column((0, 0.12, 0), 0.12, 0.85, 0.66, _DARKER),
        column((0, 0.2, 0), 1.6, 0.66, sides=12),
        column((0, 1.76, 0), 0.12, 0.66, 0.85, _DARKER),
        column((0, 1.88, 0), 0.12, 0.95),
    ]
    cross = [block((0, 1, 0), (0.3, 1, 0.2)), block((0, 1, 0), (0.9, 0.33, 0.2))]
    return {
        "ball": _Model([Ellipsoid((0, 1, 0), (0.98, 0.98, 0.98))]),
        "gem": _Model([*gem], turn=0.12, tilt=0.15),
        "box": _Model(_crate(), turn=0.5, tilt=0.25),
        "pillar": _Model([*pillar]),
        "cone": _Model([column((0, 0, 0), 2.15, 0.96, 0.02)], tilt=0.2),
        "flag": _Model(_flag()),
        "key": _Model(_key()),
        "cross": _Model([*cross], turn=0.35, tilt=0.25),
        "ghost": _Model(_ghost()),
        "figure": _Model(_robot(), views=8),
    }


_MODELS = _models()
SHAPES = tuple(_MODELS)


def shape_sprite(shape: str, colour: str, width: float, height: float, palette: Palette) -> tuple[Picture, ...]:
    """The views of one of SHAPES, `width` by `height` world units, in the nearest colours of `palette`.

    "figure" has eight views: from the front, and then turning by eighths, first towards the viewer's left.
    The other shapes have one. `colour` is a CSS name or "#rrggbb".
    """
    model = _MODELS[match_name(shape, SHAPES, "shape")]
    # Shades of a colour that the palette has are likelier to stay on one of its ramps.
    rgb = palette.colours[0, nearest(np.array(_parse_colour(colour)), palette)].tolist()
    if not (0 < width < math.inf and 0 < height < math.inf):
        raise JaxworldValueError(f"a {shape} cannot be {width} wide and {height} high. Both must be positive numbers.")
    longer = max(width, height)
    texels = min(max(longer, _FEWEST_TEXELS), _MOST_TEXELS)
    columns, rows = max(round(texels * width / longer), 16), max(round(1.25 * texels * height / longer), 20)
    x, y = (np.arange(columns) + 0.5) * 2 / columns - 1, 2.25 - (np.arange(rows) + 0.5) * 2.5 / rows
    turns = model.turn + 2 * np.pi * np.arange(model.views) / model.views
    views = [photograph(model.solids, rgb, x, y, turn, model.tilt) for turn in turns]

    # One frame for all views, so that a figure keeps its size and its place as it turns.
    used_rows, used_columns = np.nonzero(np.any([opaque for _, opaque in views], axis=0))
    frame = np.s_[used_rows.min() : used_rows.max() + 1, used_columns.min() : used_columns.max() + 1]
    pictures = []
    for colours, opaque in views:
        colours[opaque & ~binary_erosion(opaque)] *= _OUTLINE
        down, across = opaque[frame].shape
        origin, scale = (across / 2, float(down)), (across / width, down / height)
        pictures.append(Picture(nearest(colours[frame], palette), opaque[frame], origin, scale))
    return tuple(pictures)


def _parse_colour(colour: str) -> Vector:
    try:
        red, green, blue = ImageColor.getrgb(str(colour).strip())[:3]
    except ValueError:
        hint = suggestion(str(colour), ImageColor.colormap)
        raise JaxworldValueError(f"unknown colour {colour!r}: give a name or '#rrggbb'. {hint}") from None
    return red, green, blue
