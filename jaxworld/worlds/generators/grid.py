"""Levels drawn as a grid of square cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.protocols import STOPS_ALL
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import LOWER, MIDDLE, NO_SECTOR, UPPER, Layout, Lines, Sectors

_CONTRAST = 16.0  # light added to north-south walls and taken from east-west ones, so that corners show


@dataclass(frozen=True)
class CellStyle:
    """One kind of cell. A solid one uses `wall` alone."""

    wall: str = "brick"  # the faces of a solid cell; of an open one, its steps and the grid's rim beside it
    solid: bool = False
    floor: float = 0.0
    ceiling: float = 128.0
    light: float = 192.0  # 0 to 255
    floor_texture: str = "tiles"
    ceiling_texture: str = "plaster"  # may be SKY
    moves: bool = False  # so it has steps' textures even where it is level, and they move with it


def grid_layout(name: str, cells: Int[np.ndarray, "rows columns"], styles: Sequence[CellStyle], size: float) -> Layout:
    """The level whose cells, `size` units wide, index into `styles`. Sector i is style i.

    Row 0 is the top, the bottom-left corner is at (0, 0), and everything outside the grid is solid.
    """
    cells = np.asarray(cells)
    _check(name, cells, styles, size)
    # The solid outside is one more style, at the end.
    padded = np.pad(cells[::-1].astype(np.int64), 1, constant_values=len(styles))
    solid = np.array([style.solid for style in styles] + [True])
    moves = np.array([style.moves for style in styles] + [False])
    wall = np.array([style.wall for style in styles] + [""])
    floor = np.array([style.floor for style in styles] + [0.0])
    ceiling = np.array([style.ceiling for style in styles] + [0.0])

    east_ends, east_sides = _runs(padded, solid)
    north_ends, north_sides = _runs(padded.T, solid)
    ends = np.concatenate([east_ends, north_ends[..., ::-1]]) * float(size)
    near = np.concatenate([east_sides, north_sides[:, ::-1]])
    backwards = solid[near[:, 0]]
    ends[backwards], near[backwards] = ends[backwards, ::-1], near[backwards, ::-1]
    far = near[:, ::-1]

    both_open = ~solid[near] & ~solid[far]
    texture = np.zeros((len(ends), 2, 3), dtype=wall.dtype)
    texture[..., MIDDLE] = np.where(~solid[near] & solid[far], wall[np.where(far == len(styles), near, far)], "")
    texture[..., LOWER] = np.where(both_open & ((floor[far] > floor[near]) | moves[far] | moves[near]), wall[far], "")
    texture[..., UPPER] = np.where(
        both_open & ((ceiling[far] < ceiling[near]) | moves[far] | moves[near]), wall[far], ""
    )

    # Every part hangs from its own ceiling and is shifted back, which ties textures to the world's axes.
    rightwards = np.sign(ends[:, ::-1] - ends)
    offset = np.zeros((len(ends), 2, 3, 2))
    offset[..., 0] = (ends * rightwards).sum(axis=2)[..., None]
    offset[..., 1] = -ceiling[near][..., None]
    slides = both_open[:, 0] & moves[near].any(axis=1)
    offset[slides, ..., 1] = 0
    lines = Lines(
        ends=ends,
        sector=np.where(solid[near], NO_SECTOR, near),
        stops=np.where(both_open[:, 0], 0, STOPS_ALL),
        muffles=np.zeros(len(ends), bool),
        texture=texture,
        offset=offset,
        scale=np.ones_like(offset),
        light=np.where(rightwards[..., 1] == 0, -_CONTRAST, _CONTRAST),
        upper_from_top=~slides,
        lower_from_bottom=np.where(both_open[:, 0], ~slides, moves[near[:, 0]]),
    )
    sectors = Sectors(
        floor=floor[:-1],
        ceiling=np.maximum(floor, ceiling)[:-1],
        light=np.array([style.light for style in styles], dtype=np.float64),
        texture=np.array([("", "") if s.solid else (s.floor_texture, s.ceiling_texture) for s in styles]),
        offset=np.zeros((len(styles), 2, 2)),
    )
    return Layout(name, lines, sectors, "sky")


def cell_centre(
    row: int | Int[np.ndarray, "*cells"], column: int | Int[np.ndarray, "*cells"], rows: int, size: float
) -> Float[np.ndarray, "*cells 2"]:
    """The x and y of the middle of cells in a grid of `rows` rows."""
    return np.stack(np.broadcast_arrays(column + 0.5, rows - row - 0.5), axis=-1) * size


def _runs(padded: np.ndarray, solid: np.ndarray) -> tuple[Int[np.ndarray, "runs 2 2"], Int[np.ndarray, "runs 2"]]:
    """The longest stretches between two rows with the same two styles: their ends, and the styles below and above."""
    below, above = padded[:-1], padded[1:]
    border = (below != above) & ~(solid[below] & solid[above])
    changes = (below[:, 1:] != below[:, :-1]) | (above[:, 1:] != above[:, :-1])
    y, start = np.nonzero(changes & border[:, 1:])
    _, stop = np.nonzero(changes & border[:, :-1])
    ends = np.stack([start, y, stop, y], axis=1).reshape(-1, 2, 2)
    return ends, np.stack([below[y, stop], above[y, stop]], axis=1)


def _check(name: str, cells: np.ndarray, styles: Sequence[CellStyle], size: float) -> None:
    if cells.ndim != 2 or not cells.size or cells.dtype.kind not in "iub":
        raise JaxworldValueError(
            f"{name}: cells must be rows of whole numbers, not {cells.dtype} of shape {cells.shape}."
        )
    if not 0 < size < np.inf:
        raise JaxworldValueError(f"{name}: the cell size is {size}, but must be a positive number.")
    if len(unknown := np.argwhere((cells < 0) | (cells >= len(styles)))):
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
