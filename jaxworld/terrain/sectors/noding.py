"""Cuts lines where they cross, touch or overlap, so that the pieces meet only at their ends."""

from dataclasses import dataclass

import numpy as np
import shapely
from jaxtyping import Int

from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import NO_SECTOR

MAX_CROSSINGS = 2**15
_MEETINGS_A_LINE = 16  # far more than a sound map's lines have at their ends
_LINES_A_QUERY = 64
_DRIFT = 0.75  # rounding to whole numbers moves a cut at most half a diagonal off its line


@dataclass(frozen=True)
class Pieces:
    points: Int[np.ndarray, "points 2"]
    edges: Int[np.ndarray, "pieces 2"]  # into points
    line: Int[np.ndarray, "pieces 2"]  # the line that shows on the piece's right and on its left
    side: Int[np.ndarray, "pieces 2"]  # which side of that line it is


def cut_lines(ends: Int[np.ndarray, "lines 2 2"], sector: Int[np.ndarray, "lines 2"]) -> Pieces:
    """Splits lines of non-zero length. Where several share a piece, each side takes one that really faces it."""
    strings = shapely.linestrings(ends.astype(np.float64))
    if _are_disjoint(strings):
        pieces = ends
        line = np.arange(len(ends)).repeat(2).reshape(-1, 2)
        side = np.tile([0, 1], (len(ends), 1))
    else:
        _check_crossings(strings)
        parts = shapely.get_parts(shapely.union_all(strings, grid_size=1.0))
        path, part = shapely.get_coordinates(parts, return_index=True)
        pieces = np.stack([path[:-1], path[1:]], axis=1)[part[:-1] == part[1:]].round().astype(np.int64)
        line, side = _owners(pieces, ends, strings, sector)
    flat = pieces.reshape(-1, 2)
    _, first, index = np.unique((flat[:, 0] << 32) + flat[:, 1], return_index=True, return_inverse=True)
    return Pieces(flat[first], index.reshape(-1, 2), line, side)


def _are_disjoint(strings: np.ndarray) -> bool:
    return bool(shapely.is_simple(shapely.multilinestrings(strings)))


def _check_crossings(strings: np.ndarray) -> None:
    """Counts a few lines at a time, since the pairs can be as many as the square of the lines."""
    tree, pairs = shapely.STRtree(strings), 0
    for start in range(0, len(strings), _LINES_A_QUERY):
        pairs += tree.query(strings[start : start + _LINES_A_QUERY], "intersects").shape[1]
        if pairs > 2 * MAX_CROSSINGS + _MEETINGS_A_LINE * len(strings):
            raise JaxworldValueError(
                f"its lines cross or overlap too often; the limit is about {MAX_CROSSINGS:,} times"
            )


def _owners(
    pieces: Int[np.ndarray, "pieces 2 2"],
    ends: Int[np.ndarray, "lines 2 2"],
    strings: np.ndarray,
    sector: Int[np.ndarray, "lines 2"],
) -> tuple[Int[np.ndarray, "pieces 2"], Int[np.ndarray, "pieces 2"]]:
    x, y = pieces.mean(axis=1).T
    piece, line = shapely.STRtree(strings).query(shapely.box(x - 1, y - 1, x + 1, y + 1))
    direction = (ends[line, 1] - ends[line, 0]).astype(np.float64)
    offset = pieces[piece] - ends[line, :1]
    along = np.einsum("nek,nk->ne", offset, direction) / (direction**2).sum(axis=1, keepdims=True)
    drift = np.linalg.norm(offset - along.clip(0, 1)[..., None] * direction[:, None], axis=2).max(axis=1)
    drift[along[:, 0] == along[:, 1]] = np.inf  # a tiny piece is close to the lines square to it as well
    reversed_ = (along[:, 1] < along[:, 0]).astype(np.int64)

    lines, sides = [], []
    for side in (reversed_, 1 - reversed_):
        near, far = sector[line, side], sector[line, 1 - side]
        # Last key first: on the piece, facing this way, a real border, then the earliest line.
        order = np.lexsort((line, near == far, near == NO_SECTOR, np.maximum(drift, _DRIFT), piece))
        best = order[np.searchsorted(piece[order], np.arange(len(pieces)))]
        lines.append(line[best])
        sides.append(side[best])
    return np.stack(lines, axis=1), np.stack(sides, axis=1)
