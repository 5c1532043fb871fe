"""Packs what scripts and rules may change in the levels into tables for the terrain, the renderer and the stages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import from_numpy, pad_rows
from jaxworld.render.sectors.surfaces import TextureChanges
from jaxworld.stages.level.movers import CEILING, FLOOR, LIGHT
from jaxworld.stages.level.plane_motion import PlaneTable
from jaxworld.terrain.sectors.changes import MAX_TAG, MAX_TEXTURES, SURFACES_PER_LINE, ChangeTables, SectorChanges
from jaxworld.terrain.sectors.layout import Layout


class LevelChanges:
    """The sectors and lines of one level that may change, in groups. Sectors have the level's own numbers.

    Attributes:
        allowed: What may change.
        tag_group: The group of each tag.
        sector_group: The group of each sector.
        members: The sectors that may change, sorted by group.
        id_group: The group of each line id.
        line_group: The group of each line.
        planes: The sector and the plane of each floor and ceiling that may move.
    """

    def __init__(self, layout: Layout, allowed: SectorChanges) -> None:
        self.layout = layout
        self.allowed = allowed
        for names in (allowed.flats, allowed.wall_textures):
            if len(names) > MAX_TEXTURES:
                raise JaxworldValueError(
                    f"{layout.name}: its floors or its walls can change to {len(names)} textures; the limit is "
                    f"{MAX_TEXTURES}."
                )

        tags = _or_zeros(layout.sectors.tag, len(layout.sectors.floor))
        changing_tags = np.unique(tags) if allowed.tags is None else np.intersect1d(tags, list(allowed.tags))
        self.tag_group, self.sector_group = self._number_groups(tags, changing_tags, allowed != SectorChanges())
        order = np.argsort(self.sector_group, kind="stable")
        self.members: list[int] = order[self.sector_group[order] > 0].tolist()

        ids = _or_zeros(layout.lines.id, len(layout.lines.stops))
        self.id_group, self.line_group = self._number_groups(ids, np.unique(ids[ids > 0]), bool(allowed.wall_textures))

        sides = [FLOOR] * (allowed.floors or allowed.waggle) + [CEILING] * allowed.ceilings
        self.planes = [(sector, side) for side in sides for sector in self.members if tags[sector]]

    def _number_groups(
        self, tags: Int[np.ndarray, " n"], changing: Int[np.ndarray, " groups"], can_change: bool
    ) -> tuple[Int[np.ndarray, " tags"], Int[np.ndarray, " n"]]:
        """Numbers the changing tags from 1. Returns each tag's group, with a last 0, and the group of each row."""
        changing = changing.astype(int)[: len(changing) * can_change]
        highest = changing.max(initial=0)
        if highest > MAX_TAG:
            raise JaxworldValueError(f"{self.layout.name}: the tag {highest:,} is above the limit of {MAX_TAG:,}.")
        group = np.zeros(highest + 2, int)
        group[changing] = 1 + np.arange(len(changing))
        return group, group[np.minimum(tags, highest + 1)]


def _or_zeros(values: Int[np.ndarray, " n"] | None, count: int) -> Int[np.ndarray, " n"]:
    return np.zeros(count, int) if values is None else values


class PackedChanges(NamedTuple):
    """What may change in all levels. Each part is None if nothing needs it."""

    tables: ChangeTables | None = None  # for the terrain
    planes: PlaneTable | None = None  # for the stage that moves planes
    textures: TextureChanges | None = None  # for the renderer
    member: Int[np.ndarray, " sectors"] | None = None  # for the renderer's lights: each sector's number as a member


def pack_changes(
    levels: Sequence[LevelChanges],
    first_sector: Int[np.ndarray, " levels+1"],
    mover: Int[np.ndarray, "sectors 3"],
    neighbours: Sequence[dict[int, dict[int, None]]],
) -> PackedChanges:
    """Packs the tables of all levels.

    Args:
        levels: Each level's groups.
        first_sector: Each level's first sector among those of all levels, and then the total.
        mover: The movers of each sector's floor, ceiling and light.
        neighbours: For each level, the sectors next to each of its sectors.
    """
    allowed = [level.allowed for level in levels]
    if all(changes == SectorChanges() for changes in allowed):
        return PackedChanges()
    groups = 1 + max(level.tag_group.max() for level in levels)
    line_groups = 1 + max(level.id_group.max() for level in levels)
    sector_group = np.concatenate([[0], *(level.sector_group for level in levels)])
    members = [[0, *(first + np.array(level.members, int))] for level, first in zip(levels, first_sector, strict=False)]
    member_sector = pad_rows(members, 0)

    has_lights = any(changes.lights for changes in allowed)
    has_walls = any(changes.wall_textures for changes in allowed)
    has_textures = has_walls or any(changes.flats for changes in allowed)
    has_planes = any(changes.floors or changes.ceilings or changes.waggle for changes in allowed)
    planes = _pack_planes(levels, first_sector, mover) if has_planes else None
    light = np.concatenate([[0.0], *(level.layout.sectors.light for level in levels)])
    neighbour_table = None
    if any(changes.neighbours for changes in allowed):
        neighbour_table = _pack_neighbours(levels, first_sector, neighbours, member_sector.shape[1])

    tables = from_numpy(ChangeTables)(
        tag_group=pad_rows([level.tag_group.tolist() for level in levels], 0),
        first_member=np.array([_first_members(level, groups) for level in levels]),
        member_sector=member_sector,
        sector_group=sector_group,
        neighbours=neighbour_table,
        light=light[member_sector] if has_lights else None,
        light_mover=mover[member_sector, LIGHT] if has_lights else None,
        line_group=pad_rows([level.id_group.tolist() for level in levels], 0) if has_walls else None,
        planes=0 if planes is None else planes.plane.shape[1],
        surfaces=int(2 * groups + SURFACES_PER_LINE * line_groups) if has_textures else 0,
        has_crush=any(changes.crush or changes.waggle for changes in allowed),
        has_waggle=any(changes.waggle for changes in allowed),
        has_damage=any(changes.damage for changes in allowed),
    )
    member = np.zeros(len(sector_group), int)
    for sectors in members:
        member[sectors] = np.arange(len(sectors))
    textures = _pack_textures(levels, groups) if has_textures else None
    return PackedChanges(tables, planes, textures, member if has_lights else None)


def _first_members(level: LevelChanges, groups: int) -> Int[np.ndarray, " groups+1"]:
    return 1 + np.searchsorted(level.sector_group[level.members], np.arange(groups + 1))


def _pack_planes(
    levels: Sequence[LevelChanges], first_sector: Int[np.ndarray, " levels+1"], mover: Int[np.ndarray, "sectors 3"]
) -> PlaneTable:
    count = 1 + mover[:, :LIGHT].max()
    plane = np.zeros((len(levels), count), int)
    box = np.zeros((len(levels), 4, count))
    for index, level in enumerate(levels):
        sector, side = np.array(level.planes, int).reshape(-1, 2).T
        movers = mover[first_sector[index] + sector, side]
        plane[index, movers] = 2 * (first_sector[index] + sector) + side
        box[index][:, movers] = level.layout.sector_boxes()[sector].T
    return from_numpy(PlaneTable)(plane, box)


def _pack_neighbours(
    levels: Sequence[LevelChanges],
    first_sector: Int[np.ndarray, " levels+1"],
    neighbours: Sequence[dict[int, dict[int, None]]],
    members: int,
) -> Int[np.ndarray, "levels members neighbours"]:
    rows: list[list[int]] = []
    for level, first, level_neighbours in zip(levels, first_sector, neighbours, strict=False):
        moving = {sector for sector, _ in level.planes}
        level_rows = [[first + other for other in level_neighbours[s]] if s in moving else [] for s in level.members]
        rows += [[], *level_rows, *[[]] * (members - 1 - len(level_rows))]
    return pad_rows(rows, 0).reshape(len(levels), members, -1)


def _pack_textures(levels: Sequence[LevelChanges], groups: int) -> TextureChanges:
    flat_group = np.concatenate([[0], *(level.sector_group * bool(level.allowed.flats) for level in levels)])
    line_group = np.concatenate([level.line_group for level in levels])[:, None, None]
    wall_entry = 2 * groups + SURFACES_PER_LINE * line_group + np.arange(SURFACES_PER_LINE).reshape(2, 3)
    return TextureChanges(
        flat_entry=np.where(flat_group[:, None] > 0, 2 * flat_group[:, None] + np.arange(2), 0),
        wall_entry=np.where(line_group > 0, wall_entry, 0),
        flats=[level.allowed.flats for level in levels],
        wall_textures=[level.allowed.wall_textures for level in levels],
    )
