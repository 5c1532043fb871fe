"""Turns a grid of square cells into the sectors and lines of a level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.core.protocols import STOPS_ALL
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import LOWER, MIDDLE, NO_SECTOR, UPPER, Layout, Lines, Sectors

# Light that is added to north-south walls and taken from east-west ones, so that corners show.
_FAKE_CONTRAST = 16.0


@dataclass(frozen=True)
class CellStyle:
    """One kind of cell. A solid one uses only `wall`."""

    wall: str = "brick"  # the texture of a solid cell's faces; of an open one's steps, and the grid's rim beside it
    solid: bool = False
    floor: float = 0.0  # the height, in world units
    ceiling: float = 128.0
    light: float = 192.0  # from 0 to 255
    floor_texture: str = "tiles"
    ceiling_texture: str = "plaster"  # may be SKY
    moves: bool = False  # if so, its steps have textures even while they have no height, and these move with it


def grid_layout(
    name: str, cells: Int[np.ndarray, "rows columns"], styles: Sequence[CellStyle], cell_size: float
) -> Layout:
    """Builds the layout of a grid. All cells of style i form sector i, and everything outside the grid is solid.

    Args:
        name: The level's name, for messages.
        cells: Indices into `styles`. Row 0 is the top, and the bottom left corner lies at (0, 0).
        styles: The kinds of cell.
        cell_size: The side of a cell, in world units.

    Raises:
        JaxworldValueError: If the cells, a style or the size is not valid, or no cell is open.
    """
    cells = np.asarray(cells)
    _validate(name, cells, styles, cell_size)
    return Layout(name, _build_lines(cells, styles, cell_size), build_sectors(styles), "sky")


def cell_centre(
    row: int | Int[np.ndarray, "*cells"], column: int | Int[np.ndarray, "*cells"], rows: int, cell_size: float
) -> Float[np.ndarray, "*cells 2"]:
    """Returns the world x and y of the centres of cells, in a grid of `rows` rows."""
    return np.stack(np.broadcast_arrays(column + 0.5, rows - row - 0.5), axis=-1) * cell_size


def build_sectors(styles: Sequence[CellStyle]) -> Sectors:
    """Returns a sector for each style."""
    floor = np.array([style.floor for style in styles], dtype=np.float64)
    ceiling = np.array([style.ceiling for style in styles], dtype=np.float64)
    textures = [("", "") if style.solid else (style.floor_texture, style.ceiling_texture) for style in styles]
    return Sectors(
        floor=floor,
        ceiling=np.maximum(floor, ceiling),
        light=np.array([style.light for style in styles], dtype=np.float64),
        texture=np.array(textures),
        offset=np.zeros((len(styles), 2, 2)),
    )


def _build_lines(cells: Int[np.ndarray, "rows columns"], styles: Sequence[CellStyle], cell_size: float) -> Lines:
    # The solid outside is one more style, at the end.
    outside = len(styles)
    padded = np.pad(cells[::-1].astype(np.int64), 1, constant_values=outside)
    solid = np.array([style.solid for style in styles] + [True])
    moves = np.array([style.moves for style in styles] + [False])
    wall = np.array([style.wall for style in styles] + [""])
    floor = np.array([style.floor for style in styles] + [0.0])
    ceiling = np.array([style.ceiling for style in styles] + [0.0])

    # For each of a line's two sides, `near` is the style on that side and `far` the style opposite.
    eastward_ends, eastward_styles = _find_borders(padded, solid)
    northward_ends, northward_styles = _find_borders(padded.T, solid)
    ends = np.concatenate([eastward_ends, northward_ends[..., ::-1]]) * float(cell_size)
    near = np.concatenate([eastward_styles, northward_styles[:, ::-1]])
    flipped = solid[near[:, 0]]  # side 0 must be open
    ends[flipped] = ends[flipped, ::-1]
    near[flipped] = near[flipped, ::-1]
    far = near[:, ::-1]

    both_open = ~solid[near] & ~solid[far]
    either_moves = moves[far] | moves[near]
    texture = np.zeros((len(ends), 2, 3), dtype=wall.dtype)
    texture[..., MIDDLE] = np.where(~solid[near] & solid[far], wall[np.where(far == outside, near, far)], "")
    texture[..., LOWER] = np.where(both_open & ((floor[far] > floor[near]) | either_moves), wall[far], "")
    texture[..., UPPER] = np.where(both_open & ((ceiling[far] < ceiling[near]) | either_moves), wall[far], "")

    # Textures are pegged to their own side's ceiling and shifted back by its height, which aligns them with the world's
    # axes. Those on the steps of a moving cell are pegged to it instead.
    direction = np.sign(ends[:, ::-1] - ends)  # to the right, seen from each side
    offset = np.zeros((len(ends), 2, 3, 2))
    offset[..., 0] = (ends * direction).sum(axis=2)[..., None]
    offset[..., 1] = -ceiling[near][..., None]
    is_two_sided = both_open[:, 0]
    is_moving_step = is_two_sided & either_moves[:, 0]
    offset[is_moving_step, ..., 1] = 0
    return Lines(
        ends=ends,
        sector=np.where(solid[near], NO_SECTOR, near),
        stops=np.where(is_two_sided, 0, STOPS_ALL),
        muffles=np.zeros(len(ends), bool),
        texture=texture,
        offset=offset,
        scale=np.ones_like(offset),
        light=np.where(direction[..., 1] == 0, -_FAKE_CONTRAST, _FAKE_CONTRAST),
        upper_from_top=~is_moving_step,
        lower_from_bottom=np.where(is_two_sided, ~is_moving_step, moves[near[:, 0]]),
    )


def _find_borders(
    padded: Int[np.ndarray, "rows columns"], solid: Bool[np.ndarray, " styles"]
) -> tuple[Int[np.ndarray, "lines 2 2"], Int[np.ndarray, "lines 2"]]:
    """Finds the horizontal borders between styles, each as long as its two styles stay the same.

    Returns:
        The x and y of each border's ends, in cells, and the styles below and above it.
    """
    below = padded[:-1]
    above = padded[1:]
    is_border = (below != above) & ~(solid[below] & solid[above])
    styles_change = (below[:, 1:] != below[:, :-1]) | (above[:, 1:] != above[:, :-1])
    y, start = np.nonzero(styles_change & is_border[:, 1:])
    _, stop = np.nonzero(styles_change & is_border[:, :-1])
    ends = np.stack([start, y, stop, y], axis=1).reshape(-1, 2, 2)
    return ends, np.stack([below[y, stop], above[y, stop]], axis=1)


def _validate(name: str, cells: np.ndarray, styles: Sequence[CellStyle], cell_size: float) -> None:
    if cells.ndim != 2 or not cells.size or cells.dtype.kind not in "iub":
        raise JaxworldValueError(
            f"{name}: cells must be rows of whole numbers, not {cells.dtype} of shape {cells.shape}."
        )
    if not 0 < cell_size < np.inf:
        raise JaxworldValueError(f"{name}: the cell size is {cell_size}, but must be a positive number.")
    unknown = np.argwhere((cells < 0) | (cells >= len(styles)))
    if len(unknown):
        row, column = unknown[0]
        raise JaxworldValueError(
            f"{name}: row {row}, column {column} has style {cells[row, column]}, "
            f"but there are {len(styles)} styles, numbered from 0."
        )
    for index, style in enumerate(styles):
        if not style.solid and not style.floor <= style.ceiling:
            raise JaxworldValueError(
                f"{name}: style {index} has its floor at {style.floor}, above its ceiling at {style.ceiling}."
            )
    if all(styles[int(index)].solid for index in np.unique(cells)):
        raise JaxworldValueError(f"{name}: every cell is solid. At least one must be open.")
