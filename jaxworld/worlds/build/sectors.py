"""Builds the terrain of sectors: all of a world's levels as one triangle mesh."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float

from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.pictures import Picture
from jaxworld.render.sectors.animation import FrameLookup
from jaxworld.render.sectors.renderer import SectorRenderer
from jaxworld.render.sectors.surfaces import build_surfaces
from jaxworld.stages.context import TerrainFeatures
from jaxworld.terrain.sectors.combined_mesh import CombinedMesh, join_levels
from jaxworld.terrain.sectors.layout import NO_SECTOR, SKY, Layout
from jaxworld.terrain.sectors.mesh import locate, triangulate
from jaxworld.terrain.sectors.packing import pack_terrain
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.assets import Assets
from jaxworld.worlds.build.specials import pack_specials
from jaxworld.worlds.contents import Located, Spots, locate_by_level
from jaxworld.worlds.doom.specials import game_animations
from jaxworld.worlds.level import Level, Spot
from jaxworld.worlds.spec import Source

# Offsets in units, tried in this order, for a thing that stands exactly on an outer wall.
_NUDGES = np.array([[0, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]]) / 64
_DEFAULT_GENERATED_TEXTURES = 64  # in the pool of a world without a WAD that asks for random textures and names none


class SectorTerrainBuilder:
    """The terrain builder for sectors. `terrain.py` describes its methods."""

    def __init__(self, source: Source, levels: Sequence[Level]) -> None:
        layouts = [cast(Layout, level.layout) for level in levels]
        self._source = source
        self._plan = join_levels(layouts, [triangulate(layout) for layout in layouts])
        self._damage = np.concatenate([level.damage for level in levels])
        self._specials = pack_specials(self._plan, levels, self._damage)

        specials = [trigger.special for level in levels for trigger in level.specials.triggers]
        tables = self._specials.changes.tables
        changes_damage = tables is not None and tables.has_damage
        has_own_intervals = any(layout.sectors.damage_interval is not None for layout in layouts)
        self.features = TerrainFeatures(
            has_damaging_floors=bool(self._damage.any()) or changes_damage,
            has_timed_damage=changes_damage or has_own_intervals,
            has_crushers=any(special.crush for special in specials) or (tables is not None and tables.has_crush),
            changing_planes=self._specials.changes.planes,
            keys=tuple(sorted({key for special in specials for key in special.lock})),
            specials=self._specials.levels if specials else (),
        )

    def sizes(self, index: int) -> dict[str, int]:
        """Returns a level's numbers of lines, sectors and triangles."""
        layout = self._plan.layouts[index]
        mesh = self._plan.meshes[index]
        return {"lines": len(layout.lines.ends), "sectors": len(layout.sectors.floor), "triangles": len(mesh.sector)}

    def locate(self, spots: Spots, radius: Float[np.ndarray, " n"]) -> Located:
        """Returns each body's position and triangle. The radius does not matter."""
        return locate_by_level(self._locate_in_level, spots, radius)

    def _locate_in_level(self, index: int, xy: Float[np.ndarray, "n 2"], radius: Float[np.ndarray, " n"]) -> Located:
        mesh = self._plan.meshes[index]
        xy = xy.copy()
        cells = np.full(len(xy), -1)
        for nudge in _NUDGES:
            outside = np.flatnonzero(cells < 0)
            if not len(outside):
                break
            triangles = locate(mesh, xy[outside] + nudge)
            is_inside = (triangles >= 0) & (mesh.sector[triangles] != NO_SECTOR)
            cells[outside[is_inside]] = self._plan.first_cell[index] + triangles[is_inside]
            xy[outside[is_inside]] += nudge
        return xy, cells

    def fallback_start(self, index: int) -> Spot:
        """Returns the centre of the level's first triangle that lies in a sector."""
        mesh = self._plan.meshes[index]
        return Spot(*mesh.corners[np.argmax(mesh.sector != NO_SECTOR)].mean(axis=0))

    def build_terrain(self, radius: float) -> SectorTerrain:
        """Packs the mesh for bodies up to `radius`."""
        return pack_terrain(
            self._plan, self._damage, radius, self._specials.moving_planes, self._specials.changes.tables
        )

    def renderer(self, assets: Assets, atlas: AtlasBuilder) -> Callable[..., Any]:
        """Adds the walls' and floors' textures to the atlas, and returns the renderer's constructor."""
        terrain = self._source.spec.terrain
        pool = texture_pool(self._source, self._plan, assets)
        animations = terrain.animations + game_animations() if terrain.specials else []
        animated_textures = FrameLookup(
            functools.cache(functools.partial(assets.animation_frames, animations)), assets.switch_frames
        )
        fields: dict[str, Any] = {
            "surfaces": build_surfaces(
                self._plan,
                assets.texture,
                pool,
                atlas,
                self._specials.surface_changes,
                animated_textures,
                self._specials.changes.textures,
            ),
            "light": self._plan.sectors("light", 0.0),
            "lamps": self._specials.lights,
        }
        return functools.partial(SectorRenderer, **fields)


def texture_pool(source: Source, plan: CombinedMesh, assets: Assets) -> list[Picture]:
    """Returns the textures that each episode draws from at random. It is empty if the world keeps its own."""
    terrain = source.spec.terrain
    if isinstance(terrain.textures, list):
        return [assets.texture(name) for name in terrain.textures]
    if not terrain.textures:
        return []
    if terrain.wad is None:
        return [assets.texture(name) for name in [*textures.RANDOMISATION_POOL, *range(_DEFAULT_GENERATED_TEXTURES)]]

    pictures = []
    for names, is_flat in [(plan.lines("texture"), False), (plan.sectors("texture", ""), True)]:
        for name in sorted(set(names.ravel().tolist()) - {"", SKY}):
            pictures.append(assets.texture(name, is_flat))
    return [picture for picture in pictures if picture.opaque.all()]
