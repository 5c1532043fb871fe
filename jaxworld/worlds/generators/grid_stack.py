"""Many grids as one array, for a terrain whose levels share a mesh."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import Layout
from jaxworld.terrain.sectors.shared_grid import MAX_STYLES
from jaxworld.worlds.contents import Spots
from jaxworld.worlds.generators.grid import CellStyle, build_sectors, cell_centre, grid_layout
from jaxworld.worlds.level import GridStack, Level, LevelSpecials, Spot, Thing, Trigger
from jaxworld.worlds.spec import SpecialSpec

MAX_SQUARES = 2**25  # in all the grids of a world


def is_shareable(special: SpecialSpec) -> bool:
    """Returns whether a special works in a stack: it does the same wherever it is, and changes no texture or light."""
    depends_on_place = special.teleport or special.stairs or special.on == "enter"
    return not (depends_on_place or special.resurface or special.moves == "light")


def summarise_stack(stack: GridStack, damage: Float[np.ndarray, " styles"], triggers: Mapping[int, Trigger]) -> Level:
    """Returns the one `Level` that stands for a whole stack.

    It has a sector for each style, every trigger, and as many things of each kind as any level has. Where these are is
    in the stack.

    Args:
        stack: The levels.
        damage: What each style's floor takes at a time.
        triggers: By the style whose border sets them off. They have no lines.
    """
    contents = stack.contents
    name = contents.name(0)
    if len(stack.styles) > MAX_STYLES:
        raise JaxworldValueError(f"{name}: its doors and lifts are too many; the limit is {MAX_STYLES:,} sectors")
    one_square = grid_layout(name, np.zeros((1, 1), int), [CellStyle()], stack.cell_size)
    layout: Layout = dataclasses.replace(one_square, sectors=build_sectors(stack.styles))
    things = []
    for kind in dict.fromkeys(contents.thing_kinds):
        most = np.bincount(contents.things.level[contents.thing_kinds == kind]).max()
        things += [Thing(kind, Spot(0, 0))] * most
    return Level(
        layout,
        damage,
        things=things,
        specials=LevelSpecials(list(triggers.values())),
        stack=dataclasses.replace(stack, trigger_styles=tuple(triggers)),
    )


def square_spots(
    level: Int[np.ndarray, " n"],
    square: Int[np.ndarray, " n"],
    shape: Sequence[int],
    cell_size: float,
    yaw: Float[np.ndarray, " n"] | float = 0.0,
) -> Spots:
    """Returns the centres of some squares, which are numbered row by row in grids of a shape."""
    rows, columns = shape
    centres = cell_centre(*np.divmod(np.arange(rows * columns), columns), rows, cell_size)
    pose = np.pad(centres, ((0, 0), (0, 2))).astype(np.float32)[square]
    pose[:, 2] = yaw
    return Spots(level.astype(np.int32), pose)
