"""Levels as voxels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.kinds import Pool
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.voxels.renderer import VoxelRenderer, build_coats
from jaxworld.stages.player import digging
from jaxworld.terrain.sectors.layout import Layout
from jaxworld.terrain.sectors.mesh import triangulate
from jaxworld.terrain.voxels.storage import common_shape, padded_to
from jaxworld.terrain.voxels.terrain import VoxelTerrain, pack_volumes
from jaxworld.terrain.voxels.volume import NO_GROUND, Volume
from jaxworld.terrain.voxels.voxelising import extent_of, voxelise
from jaxworld.worlds.art.assets import Gallery
from jaxworld.worlds.art.palette import greyed
from jaxworld.worlds.build.stages import Staging
from jaxworld.worlds.level import Level, Spot
from jaxworld.worlds.spec import Source

_FINEST = 8.0  # units; a coarser voxel makes some of the game's steps too high
_USUAL_VOXELS = 2**27  # in all, beyond which a map's voxels are made larger
_USUAL_DISTANCE = 4096.0
_NUDGE = 4  # columns by which a body may be moved clear of a wall
_SLOTS = 9  # of Action.weapon


class VoxelLand:
    crushes, keys = False, cast(tuple[str, ...], ())

    def __init__(self, source: Source, levels: Sequence[Level]) -> None:
        if source.spec.terrain.textures:
            source.refuse(("terrain", "textures"), "voxels keep their textures. For other looks, use other levels.")
        self._source, asked = source, source.spec.terrain.voxels
        layouts = [level.layout for level in levels if isinstance(level.layout, Layout)]
        size = _fitting_size(layouts) if isinstance(asked, bool) else asked
        self._volumes = [
            one.layout
            if isinstance(one.layout, Volume)
            else voxelise(one.layout, triangulate(one.layout), one.damage, size)
            for one in levels
        ]
        self._shape = common_shape(self._volumes)
        self.hurts = any(material.damage for volume in self._volumes for material in volume.materials)

    def sizes(self, index: int) -> dict[str, Any]:
        (wide, deep, layers), size = self._volumes[index].voxels.shape, self._volumes[index].size
        return {"columns": wide * deep, "layers": layers, "units a voxel": int(size) if size == int(size) else size}

    def settle(
        self, index: int, xy: Float[np.ndarray, "n 2"], radius: Float[np.ndarray, " n"]
    ) -> tuple[Float[np.ndarray, "n 2"], Int[np.ndarray, " n"]]:
        """A wall of voxels may stand a little nearer than the one that it was made from."""
        volume, xy, cells = self._volumes[index], xy.copy(), np.full(len(xy), -1)
        steps = np.indices((4 * _NUDGE + 1,) * 2).reshape(2, -1).T / 2 - _NUDGE
        steps = steps[np.argsort(np.hypot(*steps.T), kind="stable")]
        rise = self._source.spec.movement.step_height / volume.size
        for row, (start, half) in enumerate(
            zip((xy - volume.origin[:2]) / volume.size, radius / volume.size, strict=True)
        ):
            for reach in (half, 0):
                if (place := next((at for at in start + steps if _stands(volume, at, reach, rise)), None)) is not None:
                    (x, y), xy[row] = place.astype(int), volume.origin[:2] + place * volume.size
                    cells[row] = (x * self._shape[1] + y) * (self._shape[2] + 1) + volume.ground[x, y]
                    break
        return xy, cells

    def anywhere(self, index: int) -> Spot:
        volume = self._volumes[index]
        return Spot(*volume.origin[:2] + (np.argwhere(volume.ground == volume.ground.max())[0] + 0.5) * volume.size)

    def add_senses(self, staging: Staging) -> None:
        if self._source.spec.terrain.edit_chunks:
            figures, materials = self._source.spec.movement, min(len(one.materials) for one in self._volumes)
            choices = 0 if "weapons" in staging.stages else min(materials - 1, _SLOTS)
            numbers = np.array([figures.dig_reach, figures.dig_delay, figures.eye_height], float)
            staging.stages["digging"] = from_numpy(digging.Digging)(*numbers, choices, self._source.spec.terrain.capped)
            staging.need(Pool.PLAYERS, *digging.ATTRIBUTES)
            staging.start_at(block=1)

    def add_works(self, staging: Staging) -> None:
        """Nothing in voxels can be set off."""

    def terrain(self, radius: float) -> VoxelTerrain:
        return pack_volumes(self._volumes, radius, self._source.spec.terrain.edit_chunks)

    def renderer(self, gallery: Gallery, atlas: AtlasBuilder) -> Callable[..., Any]:
        view = self._source.spec.view
        coats, tint = build_coats(self._volumes, lambda name, flat: gallery.texture(name or "white", flat), atlas)
        own: dict[str, Any] = {
            "coats": coats,
            "tint": greyed(tint) if view.greyscale else tint,
            "light": np.ravel([padded_to(self._shape, volume.light.astype(np.uint8)) for volume in self._volumes]),
            "view_distance": np.float64(view.distance or _USUAL_DISTANCE),
        }
        return functools.partial(VoxelRenderer, **own)


def _fitting_size(layouts: Sequence[Layout]) -> float:
    size = _FINEST
    while (
        layouts
        and len(layouts) * np.max([extent_of(layout, size)[1] for layout in layouts], axis=0).prod() > _USUAL_VOXELS
    ):
        size *= 2
    return size


def _stands(volume: Volume, place: Float[np.ndarray, "2"], half: float, rise: float) -> bool:
    """Whether a footprint lies on ground with no step in it that is too high. All are in voxels."""
    (x, y), (end_x, end_y) = (
        np.floor(place - half).astype(int),
        np.maximum(np.ceil(place + half), np.floor(place) + 1).astype(int),
    )
    if min(x, y) < 0 or end_x > len(volume.ground) or end_y > volume.ground.shape[1]:
        return False
    under = volume.ground[x:end_x, y:end_y]
    return bool(under.min() != NO_GROUND and under.max() <= volume.ground[tuple(place.astype(int))] + rise)
