"""The view of a sector terrain."""

from collections.abc import Collection
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.core.arrays import computed, take
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.render.backdrop import Spots, find_spots
from jaxworld.render.columns import Columns, cast_columns
from jaxworld.render.layers import Layers
from jaxworld.render.lighting import Lamps
from jaxworld.render.overlay import Overlay
from jaxworld.render.renderer import Backdrop, PictureRenderer
from jaxworld.render.smooth import SmoothBackdrop
from jaxworld.render.smooth_sectors import paint_smoothly
from jaxworld.render.surfaces import Surfaces
from jaxworld.render.top_down import Survey
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain


class SectorRenderer(PictureRenderer):
    surfaces: Surfaces
    light: Float[Array, " sectors"]  # from 0 to 255
    lamps: Lamps | None

    tunable = ("eye_height", "light", "extra_light", "textures")

    def derived(self, changed: Collection[str]) -> Self:
        renderer = PictureRenderer.derived(self, changed)
        return renderer.replace(surfaces=self.surfaces.lit(self.light)) if "light" in changed else renderer

    def _look(
        self, world: World, state: State, player: Int[Array, ""] | int, overlay: Any
    ) -> tuple[SectorTerrain, Surfaces, Columns, Spots]:
        """The terrain and its surfaces as they are in the state, and what the rays find."""
        terrain, surfaces = cast(SectorTerrain, world.terrain).settled(state.terrain), self.surfaces
        if surfaces.effects is not None:
            clock = state.tick + world.spawner.head_start
            effects, lamps, ground = lax.stop_gradient((surfaces.effects, self.lamps, state.terrain))
            surfaces = surfaces.replace(now=effects.now(lamps, ground, state.tick, clock))
        own, fixed_terrain, fixed_surfaces, fixed = lax.stop_gradient((self, terrain, surfaces, state))
        with jax.named_scope("columns"):
            cell = fixed_terrain.locate(fixed.terrain, fixed.entities.position[player, :2])
            columns = cast_columns(fixed_terrain, fixed_surfaces, own.atlas, own.camera(fixed, player), cell, overlay)
        with jax.named_scope("backdrop"):
            spots = find_spots(terrain, surfaces, self.camera(state, player), columns, state.terrain.skin)
        return terrain, surfaces, columns, spots

    def backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        camera = self.camera(state, player)
        _, _, columns, spots = self._look(world, state, player, Overlay.empty(camera))
        shaded = spots.shaded(self.atlas, camera)

        def paint(shows: Array | bool, front: Array) -> Array:
            return self.atlas.colour(shaded if shows is False else computed(jnp.where(shows, front, shaded)))

        return Backdrop(columns.overlay, columns.reach, paint, spots.depth, spots.face_depth, spots.semantic)

    def smooth_backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> SmoothBackdrop:
        camera = self.camera(state, player)
        terrain, surfaces, columns, spots = self._look(world, state, player, Layers.empty(camera))
        return paint_smoothly(self.replace(surfaces=surfaces), terrain, camera, columns, spots)

    def light_of_cell(self, world: World, state: State, cell: Int[Array, "*n"]) -> Float[Array, "*n"]:
        sector = take(cast(SectorTerrain, world.terrain).cell_sector, cell)
        if self.lamps is None:
            return take(self.light, sector)
        return take(self.light, sector) + self.lamps.change(
            state.terrain, state.tick + world.spawner.head_start, sector
        )

    def survey(self, world: World, state: State, x: Float[Array, "height width"], y: Any) -> Survey:
        terrain = cast(SectorTerrain, world.terrain)
        cells = jax.vmap(jax.vmap(lambda xy: terrain.locate(state.terrain, xy)))(jnp.stack([x, y], axis=-1))
        floor, ceiling = terrain.span_at(state.terrain, cells)
        return Survey(floor, ceiling <= floor, take(terrain.cell_sector, cells) != VOID)
