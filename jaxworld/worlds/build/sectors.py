"""Levels as one mesh of sectors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Int

from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.pictures import Picture
from jaxworld.render.sectors.animation import Reels
from jaxworld.render.sectors.renderer import SectorRenderer
from jaxworld.render.sectors.surfaces import build_surfaces
from jaxworld.terrain.sectors.layout import NO_SECTOR, SKY, Layout
from jaxworld.terrain.sectors.mesh import locate, triangulate
from jaxworld.terrain.sectors.packing import pack_terrain
from jaxworld.terrain.sectors.plan import Plan, join_levels
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.assets import Gallery
from jaxworld.worlds.build.specials import add_triggers, add_works, keys_of, wire_levels
from jaxworld.worlds.build.stages import Staging
from jaxworld.worlds.doom.specials import game_animations
from jaxworld.worlds.level import Level, Spot
from jaxworld.worlds.spec import Source

_NUDGES = np.array([[0, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]]) / 64  # for what stands exactly on an outer wall
_USUAL_POOL = 64  # generated textures, where a world without a WAD asks for a pool and names none


class SectorLand:
    def __init__(self, source: Source, levels: Sequence[Level]) -> None:
        layouts = [cast(Layout, level.layout) for level in levels]
        self._source, self._plan = source, join_levels(layouts, list(map(triangulate, layouts)))
        self._damage = np.concatenate([level.damage for level in levels])
        self._wired = wire_levels(self._plan, levels, self._damage)
        self.hurts, self.keys = bool(self._damage.any()), keys_of(levels)
        self.crushes = any(trigger.special.crush for level in levels for trigger in level.wiring.triggers)

    def sizes(self, index: int) -> dict[str, int]:
        layout, mesh = self._plan.layouts[index], self._plan.meshes[index]
        return {"lines": len(layout.lines.ends), "sectors": len(layout.sectors.floor), "triangles": len(mesh.sector)}

    def settle(
        self, index: int, xy: Float[np.ndarray, "n 2"], radius: Float[np.ndarray, " n"]
    ) -> tuple[Float[np.ndarray, "n 2"], Int[np.ndarray, " n"]]:
        mesh, xy, cell = self._plan.meshes[index], xy.copy(), np.full(len(xy), -1)
        for nudge in _NUDGES:
            if len(lost := np.flatnonzero(cell < 0)):
                found = locate(mesh, xy[lost] + nudge)
                inside = (found >= 0) & (mesh.sector[found] != NO_SECTOR)
                cell[lost[inside]] = self._plan.first_cell[index] + found[inside]
                xy[lost[inside]] += nudge
        return xy, cell

    def anywhere(self, index: int) -> Spot:
        mesh = self._plan.meshes[index]
        return Spot(*mesh.corners[np.argmax(mesh.sector != NO_SECTOR)].mean(axis=0))

    def add_senses(self, staging: Staging) -> None:
        if self._wired.moving:
            add_triggers(staging, self._source, self._plan, self._wired.circuits, self.keys)

    def add_works(self, staging: Staging) -> None:
        if self._wired.moving:
            add_works(staging, self._source, self._plan, self._wired.circuits)

    def terrain(self, radius: float) -> SectorTerrain:
        return pack_terrain(self._plan, self._damage, radius, self._wired.moving)

    def renderer(self, gallery: Gallery, atlas: AtlasBuilder) -> Callable[..., Any]:
        terrain, pool = self._source.spec.terrain, _texture_pool(self._source, self._plan, gallery)
        animations = (terrain.animations + game_animations()) * terrain.specials
        reels = Reels(functools.cache(functools.partial(gallery.frames, animations)), gallery.pressed)
        surfaces = build_surfaces(self._plan, gallery.texture, pool, atlas, self._wired.changes, reels)
        own: dict[str, Any] = {
            "surfaces": surfaces,
            "light": self._plan.sectors("light", 0.0),
            "lamps": self._wired.lamps,
        }
        return functools.partial(SectorRenderer, **own)


def _texture_pool(source: Source, plan: Plan, gallery: Gallery) -> list[Picture]:
    terrain = source.spec.terrain
    if isinstance(terrain.textures, list):
        return [gallery.texture(name) for name in terrain.textures]
    if not terrain.textures:
        return []
    if terrain.wad is None:
        return [gallery.texture(name) for name in [*textures.POOL, *range(_USUAL_POOL)]]
    used = [(plan.lines("texture"), False), (plan.sectors("texture", ""), True)]
    pictures = [
        gallery.texture(name, flat) for names, flat in used for name in sorted(set(names.ravel().tolist()) - {"", SKY})
    ]
    return [picture for picture in pictures if picture.opaque.all()]
