"""Joins the meshes of a world's levels into one, in NumPy. The terrain and the renderer are both built from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.protocols import STOPS_ALL
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.sectors.mesh import Mesh

MAX_SECTORS = 65_535  # over all of a world's levels, since a sector's index has 16 bits


@dataclass(frozen=True)
class CombinedMesh:
    """All of a world's levels as one mesh, with triangles, lines and sectors numbered across them.

    Sector 0 is the void. Edge h is half-edge h, crossed from its twin's triangle (the near one) into its own (the far
    one).
    """

    layouts: Sequence[Layout]
    meshes: Sequence[Mesh]
    first_cell: Int[np.ndarray, " levels+1"]  # each level's first triangle, and then the total
    corners: Float[np.ndarray, "cells 3 2"]  # world units, in each level's own coordinates
    cell_sector: Int[np.ndarray, " cells"]
    twin: Int[np.ndarray, " edges"]  # an edge on a level's box is its own twin
    line: Int[np.ndarray, " edges"]  # the line that it lies on, or -1
    side: Int[np.ndarray, " edges"]  # the side of that line that faces the near triangle
    stops: Int[np.ndarray, " edges"]  # STOPS_* bits
    order: Int[np.ndarray, " edges"]  # the edges in the order of the terrain's tables, with the faces first
    faces: int  # the number of edges that lie on a line or between two sectors, and whose near side is not void

    @property
    def start(self) -> Float[np.ndarray, "edges 2"]:
        """Each edge's left end, seen from the near side."""
        return self.corners.reshape(-1, 2)

    @property
    def end(self) -> Float[np.ndarray, "edges 2"]:
        """Each edge's right end, seen from the near side."""
        return np.roll(self.corners, -1, axis=1).reshape(-1, 2)

    @property
    def near(self) -> Int[np.ndarray, " edges"]:
        """The sector on each edge's near side."""
        return self.cell_sector[self.twin // 3]

    @property
    def far(self) -> Int[np.ndarray, " edges"]:
        """The sector on each edge's far side."""
        return self.cell_sector.repeat(3)

    @property
    def level(self) -> Int[np.ndarray, " edges"]:
        """The index of each edge's level."""
        return np.arange(len(self.layouts)).repeat(3 * np.diff(self.first_cell))

    @property
    def first_sector(self) -> Int[np.ndarray, " levels+1"]:
        """Each level's first sector, and then the total with the void."""
        return _first_sectors(self.layouts)

    def lines(self, field: str) -> np.ndarray:
        """Returns a field of `Lines`, concatenated over the levels."""
        return np.concatenate([getattr(layout.lines, field) for layout in self.layouts])

    def sectors(self, field: str, void: object) -> np.ndarray:
        """Returns a field of `Sectors`, concatenated over the levels, after a first row that is filled with `void`."""
        tables = [getattr(layout.sectors, field) for layout in self.layouts]
        return np.concatenate([np.full((1, *tables[0].shape[1:]), void), *tables])


def join_levels(layouts: Sequence[Layout], meshes: Sequence[Mesh]) -> CombinedMesh:
    """Joins levels, each given by its layout and its triangulation."""
    first_cell = np.cumsum([0, *(len(mesh.sector) for mesh in meshes)])
    first_line = np.cumsum([0, *(len(layout.lines.stops) for layout in layouts)])
    first_sector = _first_sectors(layouts)
    sector_count = first_sector[-1] - 1
    if sector_count > MAX_SECTORS:
        raise JaxworldValueError(
            f"{layouts[0].name}: these {len(layouts):,} levels have {sector_count:,} sectors, and one world "
            f"holds at most {MAX_SECTORS:,}. Use fewer levels."
        )

    twin = _concatenate_indices([mesh.twin for mesh in meshes], 3 * first_cell)
    twin = np.where(twin < 0, np.arange(len(twin)), twin)
    sector = _concatenate_indices([mesh.sector for mesh in meshes], first_sector)
    sector = np.where(sector == NO_SECTOR, 0, sector)
    # A mesh gives the side that faces a half-edge's own triangle, which is the far one here.
    line = _concatenate_indices([mesh.line for mesh in meshes], first_line)[twin]
    side = np.concatenate([mesh.side for mesh in meshes])[twin]

    near = sector[twin // 3]
    far = sector.repeat(3)
    stops = np.where(line < 0, 0, np.concatenate([layout.lines.stops for layout in layouts])[line])
    stops = np.where((near == 0) | (far == 0), STOPS_ALL, stops)
    is_face = (near != 0) & ((near != far) | (line >= 0))
    return CombinedMesh(
        layouts=layouts,
        meshes=meshes,
        first_cell=first_cell,
        corners=np.concatenate([mesh.corners for mesh in meshes]),
        cell_sector=sector,
        twin=twin,
        line=line,
        side=side,
        stops=stops,
        order=np.argsort(~is_face, kind="stable"),
        faces=int(is_face.sum()),
    )


def _first_sectors(layouts: Sequence[Layout]) -> Int[np.ndarray, " levels+1"]:
    return np.cumsum([1, *(len(layout.sectors.floor) for layout in layouts)])


def _concatenate_indices(indices: Sequence[np.ndarray], offsets: Int[np.ndarray, " levels+1"]) -> np.ndarray:
    """Concatenates each level's indices, after adding that level's offset. An index of -1 stays -1."""
    shifted = [np.where(index < 0, -1, index + offset) for index, offset in zip(indices, offsets[:-1], strict=True)]
    return np.concatenate(shifted)
