"""Levels joined into one mesh, as plain NumPy: what the terrain and the renderer are both built from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.protocols import STOPS_ALL
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.sectors.mesh import Mesh

MAX_SECTORS = 65_535  # over all of a world's levels


@dataclass(frozen=True)
class Plan:
    """Edge h is a mesh's half-edge, crossed into its own (far) triangle. Sector 0 is the void."""

    layouts: Sequence[Layout]
    meshes: Sequence[Mesh]
    first_cell: Int[np.ndarray, " levels+1"]
    corners: Float[np.ndarray, "cells 3 2"]
    cell_sector: Int[np.ndarray, " cells"]
    twin: Int[np.ndarray, " edges"]  # itself on a level's box
    line: Int[np.ndarray, " edges"]  # over all levels; -1 for none
    side: Int[np.ndarray, " edges"]  # of that line, towards the near triangle
    stops: Int[np.ndarray, " edges"]
    order: Int[np.ndarray, " edges"]  # the terrain's numbering: faces first
    faces: int

    @property
    def start(self) -> Float[np.ndarray, "edges 2"]:
        """The end on the left, seen from the near side."""
        return self.corners.reshape(-1, 2)

    @property
    def end(self) -> Float[np.ndarray, "edges 2"]:
        return np.roll(self.corners, -1, axis=1).reshape(-1, 2)

    @property
    def far(self) -> Int[np.ndarray, " edges"]:
        return self.cell_sector.repeat(3)

    @property
    def near(self) -> Int[np.ndarray, " edges"]:
        return self.cell_sector[self.twin // 3]

    @property
    def level(self) -> Int[np.ndarray, " edges"]:
        return np.arange(len(self.layouts)).repeat(3 * np.diff(self.first_cell))

    @property
    def first_sector(self) -> Int[np.ndarray, " levels+1"]:
        return np.cumsum([1, *(len(layout.sectors.floor) for layout in self.layouts)])

    def lines(self, field: str) -> np.ndarray:
        """A field of Lines over all levels."""
        return np.concatenate([getattr(layout.lines, field) for layout in self.layouts])

    def sectors(self, field: str, void: object) -> np.ndarray:
        """A field of Sectors over all levels, after the void's value."""
        fields = [getattr(layout.sectors, field) for layout in self.layouts]
        return np.concatenate([np.full((1, *fields[0].shape[1:]), void), *fields])


def join_levels(layouts: Sequence[Layout], meshes: Sequence[Mesh]) -> Plan:
    first_cell = np.cumsum([0, *(len(mesh.sector) for mesh in meshes)])
    first_line = np.cumsum([0, *(len(layout.lines.stops) for layout in layouts)])
    first_sector = np.cumsum([1, *(len(layout.sectors.floor) for layout in layouts)])
    if first_sector[-1] - 1 > MAX_SECTORS:
        raise JaxworldValueError(
            f"{layouts[0].name}: these {len(layouts):,} levels have {first_sector[-1] - 1:,} sectors, and one world "
            f"holds at most {MAX_SECTORS:,}. Use fewer levels."
        )

    def joined(field: str, first: np.ndarray) -> np.ndarray:
        parts = (getattr(mesh, field) for mesh in meshes)
        return np.concatenate([np.where(part < 0, -1, part + start) for part, start in zip(parts, first, strict=False)])

    twin, line, sector = joined("twin", 3 * first_cell), joined("line", first_line), joined("sector", first_sector)
    on_box = twin < 0
    twin = np.where(on_box, np.arange(len(twin)), twin)
    sector = np.where(sector == NO_SECTOR, 0, sector)
    line, side = line[twin], np.concatenate([mesh.side for mesh in meshes])[twin]
    near, far = sector[twin // 3], sector.repeat(3)
    stops = np.where(line < 0, 0, np.concatenate([layout.lines.stops for layout in layouts])[line])
    stops = np.where((near == 0) | (far == 0), STOPS_ALL, stops)
    is_face = (near != 0) & ((near != far) | (line >= 0))
    corners = np.concatenate([mesh.corners for mesh in meshes])
    order = np.argsort(~is_face, kind="stable")
    return Plan(layouts, meshes, first_cell, corners, sector, twin, line, side, stops, order, int(is_face.sum()))
