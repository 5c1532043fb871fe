"""Builds the terrain of voxels, from levels that are voxels already or that are voxelised from sectors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.voxels.renderer import VoxelRenderer, build_material_textures
from jaxworld.stages.context import TerrainFeatures
from jaxworld.terrain.sectors.layout import Layout
from jaxworld.terrain.sectors.mesh import triangulate
from jaxworld.terrain.voxels.storage import common_shape, pad_to_shape
from jaxworld.terrain.voxels.terrain import VoxelTerrain, pack_volumes
from jaxworld.terrain.voxels.volume import NO_GROUND, Volume
from jaxworld.terrain.voxels.voxelising import grid_extent, voxelise
from jaxworld.worlds.art.assets import Assets
from jaxworld.worlds.art.palette import to_greyscale
from jaxworld.worlds.contents import Located, Spots, locate_by_level
from jaxworld.worlds.level import Level, Spot
from jaxworld.worlds.spec import Source

_DEFAULT_VOXEL_SIZE = 8.0  # units; a larger voxel makes some of Doom's steps too high to climb
_MAX_DEFAULT_VOXELS = 2**27  # in all levels together; beyond it, the default size is doubled
_DEFAULT_VIEW_DISTANCE = 4096.0  # units
_MAX_NUDGE = 4  # columns by which a body may be moved clear of a wall


class VoxelTerrainBuilder:
    """The terrain builder for voxels. `terrain.py` describes its methods."""

    def __init__(self, source: Source, levels: Sequence[Level]) -> None:
        terrain = source.spec.terrain
        if terrain.textures:
            source.fail(("terrain", "textures"), "voxels keep their textures. For other looks, use other levels.")
        size = _default_voxel_size(levels) if isinstance(terrain.voxels, bool) else terrain.voxels
        self._source = source
        self._volumes = [_as_volume(level, size) for level in levels]
        self._shape = common_shape(self._volumes)
        self.features = TerrainFeatures(
            has_damaging_floors=any(material.damage for volume in self._volumes for material in volume.materials),
            voxel_materials=min(len(volume.materials) for volume in self._volumes),
        )

    def sizes(self, index: int) -> dict[str, Any]:
        """Returns a level's numbers of columns and layers, and the size of a voxel."""
        volume = self._volumes[index]
        width, depth, layers = volume.voxels.shape
        size = int(volume.size) if volume.size == int(volume.size) else volume.size
        return {"columns": width * depth, "layers": layers, "units a voxel": size}

    def locate(self, spots: Spots, radius: Float[np.ndarray, " n"]) -> Located:
        """Returns each body's position and voxel.

        A wall of voxels may stand a little closer than the wall that it was made from, so a body may have to move.
        """
        return locate_by_level(self._locate_in_level, spots, radius)

    def _locate_in_level(self, index: int, xy: Float[np.ndarray, "n 2"], radius: Float[np.ndarray, " n"]) -> Located:
        volume = self._volumes[index]
        max_step = self._source.spec.movement.step_height / volume.size
        starts = (xy - volume.origin[:2]) / volume.size
        xy = xy.copy()
        cells = np.full(len(xy), -1)
        for body, start in enumerate(starts):
            position = _nearest_standing_place(volume, start, radius[body] / volume.size, max_step)
            if position is not None:
                x, y = position.astype(int)
                xy[body] = volume.origin[:2] + position * volume.size
                cells[body] = (x * self._shape[1] + y) * (self._shape[2] + 1) + volume.ground[x, y]
        return xy, cells

    def fallback_start(self, index: int) -> Spot:
        """Returns the centre of the level's highest column."""
        volume = self._volumes[index]
        column = np.argwhere(volume.ground == volume.ground.max())[0]
        return Spot(*volume.origin[:2] + (column + 0.5) * volume.size)

    def build_terrain(self, radius: float) -> VoxelTerrain:
        """Packs the volumes for bodies up to `radius`."""
        return pack_volumes(self._volumes, radius, self._source.spec.terrain.edit_chunks)

    def renderer(self, assets: Assets, atlas: AtlasBuilder) -> Callable[..., Any]:
        """Adds the materials' textures to the atlas, and returns the renderer's constructor."""
        view = self._source.spec.view
        materials, tint = build_material_textures(
            self._volumes, lambda name, flat: assets.texture(name or "white", flat), atlas
        )
        fields: dict[str, Any] = {
            "coats": materials,
            "tint": to_greyscale(tint) if view.greyscale else tint,
            "light": np.ravel([pad_to_shape(self._shape, volume.light.astype(np.uint8)) for volume in self._volumes]),
            "view_distance": np.float64(view.distance or _DEFAULT_VIEW_DISTANCE),
        }
        return functools.partial(VoxelRenderer, **fields)


def _as_volume(level: Level, voxel_size: float) -> Volume:
    if isinstance(level.layout, Volume):
        return level.layout
    return voxelise(level.layout, triangulate(level.layout), level.damage, voxel_size)


def _default_voxel_size(levels: Sequence[Level]) -> float:
    """Returns the smallest size at which the levels that are sectors stay within _MAX_DEFAULT_VOXELS."""
    layouts = [level.layout for level in levels if isinstance(level.layout, Layout)]

    def count_voxels(size: float) -> int:
        return len(layouts) * np.max([grid_extent(layout, size)[1] for layout in layouts], axis=0).prod()

    size = _DEFAULT_VOXEL_SIZE
    while layouts and count_voxels(size) > _MAX_DEFAULT_VOXELS:
        size *= 2
    return size


@functools.cache
def _nudges() -> Float[np.ndarray, "n 2"]:
    """Returns the offsets up to _MAX_NUDGE in half columns, shortest first."""
    offsets = np.indices((4 * _MAX_NUDGE + 1,) * 2).reshape(2, -1).T / 2 - _MAX_NUDGE
    return offsets[np.argsort(np.hypot(*offsets.T), kind="stable")]


def _nearest_standing_place(
    volume: Volume, start: Float[np.ndarray, "2"], radius: float, max_step: float
) -> Float[np.ndarray, "2"] | None:
    """Returns the nearest place where the whole body can stand, or else its centre. Lengths are in voxels."""
    for footprint in (radius, 0):
        for position in start + _nudges():
            if _can_stand(volume, position, footprint, max_step):
                return position
    return None


def _can_stand(volume: Volume, position: Float[np.ndarray, "2"], radius: float, max_step: float) -> bool:
    """Returns whether a footprint lies on ground with no step in it that is too high. Lengths are in voxels."""
    x, y = np.floor(position - radius).astype(int)
    end_x, end_y = np.maximum(np.ceil(position + radius), np.floor(position) + 1).astype(int)
    width, depth = volume.ground.shape
    if min(x, y) < 0 or end_x > width or end_y > depth:
        return False
    heights = volume.ground[x:end_x, y:end_y]
    centre_height = volume.ground[tuple(position.astype(int))]
    return bool(heights.min() != NO_GROUND and heights.max() <= centre_height + max_step)
