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
from jaxworld.render.columns import Columns, Pace, cast_columns
from jaxworld.render.layers import Layers
from jaxworld.render.lighting import Lamps
from jaxworld.render.overlay import Overlay
from jaxworld.render.renderer import Backdrop, PictureRenderer
from jaxworld.render.runs import draw_runs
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
        """The terrain and its surfaces as they are in the state, what the rays find, and each pixel's surface."""
        terrain, surfaces = cast(SectorTerrain, world.terrain).settled(state.terrain), self.surfaces
        if surfaces.effects is not None:
            clock = state.tick + world.spawner.head_start
            effects, lamps, ground = lax.stop_gradient((surfaces.effects, self.lamps, state.terrain))
            surfaces = surfaces.replace(now=effects.now(lamps, ground, state.tick, clock))
        own, fixed_terrain, fixed_surfaces, fixed = lax.stop_gradient((self, terrain, surfaces, state))
        with jax.named_scope("columns"):
            cell = fixed_terrain.locate(fixed.terrain, fixed.entities.position[player, :2])
            columns = cast_columns(fixed_terrain, fixed_surfaces, own.atlas, own.camera(fixed, player), cell, overlay)
        camera = self.camera(state, player)
        above = camera.rows.astype(columns.top.dtype) < columns.top[None]
        return terrain, surfaces, columns, find_spots(terrain, surfaces, camera, columns.hit, above, state.terrain.skin)

    def backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        camera = self.camera(state, player)
        terrain, surfaces, columns, spots = self._look(world, state, player, Overlay.empty(camera))
        own, terrain, surfaces, fixed = lax.stop_gradient((self, terrain, surfaces, state))
        eye = own.camera(fixed, player)

        def spots_at(hit: Array, above: Array) -> Spots:
            return find_spots(terrain, surfaces, eye, hit, above, fixed.terrain.skin)

        with jax.named_scope("runs"):
            texels = draw_runs(own.atlas, eye, columns, spots_at, Pace.of(terrain).runs)

        def paint(shows: Array | bool, front: Array) -> Array:
            return self.atlas.colour(computed(jnp.where(shows, front, texels.shaded)))

        return Backdrop(columns.overlay, columns.reach, paint, spots.depth(camera), texels.rank, spots.semantic)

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
