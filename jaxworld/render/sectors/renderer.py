"""The view of a sector terrain."""

from collections.abc import Callable, Collection
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.render.overlay import Overlay
from jaxworld.render.renderer import Backdrop, PictureRenderer
from jaxworld.render.sectors.animation import Lamps
from jaxworld.render.sectors.ray_casting import Columns, cast_columns
from jaxworld.render.sectors.scalar import draw_sectors
from jaxworld.render.sectors.surfaces import Surfaces
from jaxworld.render.sectors.texturing import Rows, Spots, address_of, look_of, spots_of_hits, with_texels
from jaxworld.render.smooth.frame import SmoothBackdrop
from jaxworld.render.smooth.layers import Layers
from jaxworld.render.smooth.sectors import paint_smoothly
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

    def _now(self, world: World, state: State) -> tuple[SectorTerrain, Surfaces]:
        """The terrain and its surfaces as they are in the state."""
        terrain, surfaces = cast(SectorTerrain, world.terrain).during(state.terrain), self.surfaces
        if surfaces.effects is not None:
            clock = state.tick + world.spawner.head_start
            effects, lamps, ground = lax.stop_gradient((surfaces.effects, self.lamps, state.terrain))
            surfaces = surfaces.replace(now=effects.now(lamps, ground, state.tick, clock))
        return terrain, surfaces

    def _look(
        self, world: World, state: State, player: Int[Array, ""] | int, overlay: Any
    ) -> tuple[SectorTerrain, Surfaces, Columns, Spots]:
        """The terrain and its surfaces for reading many heights, what the rays find, and each pixel's surface."""
        terrain, surfaces = self._now(world, state)
        terrain = terrain.settled()
        own, fixed_terrain, fixed_surfaces, fixed = lax.stop_gradient((self, terrain, surfaces, state))
        with jax.named_scope("columns"):
            cell = fixed_terrain.locate(fixed.terrain, fixed.entities.position[player, :2])
            columns = cast_columns(fixed_terrain, fixed_surfaces, own.atlas, own.camera(fixed, player), cell, overlay)
        camera = self.camera(state, player)
        above = camera.rows.astype(columns.top.dtype) < columns.top[None]
        return (
            terrain,
            surfaces,
            columns,
            spots_of_hits(terrain, surfaces, camera, columns.hit, above, state.terrain.skin),
        )

    def backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        camera = self.camera(state, player)
        _, _, columns, spots = self._look(world, state, player, Overlay.empty(camera))
        own, fixed_state, fixed_spots = lax.stop_gradient((self, state, spots))
        eye = own.camera(fixed_state, player)
        with jax.named_scope("texels"):
            rows = Rows.of(eye)
            texels = with_texels(own.atlas, address_of(rows, fixed_spots), look_of(eye, rows, fixed_spots))
        depth = spots.depth(camera.upwards)
        return Backdrop(columns.overlay, columns.reach, self._painter(texels), depth, texels.rank, spots.semantic)

    def scalar_backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        terrain, surfaces = self._now(world, state)
        cell = terrain.locate(state.terrain, state.entities.position[player, :2])
        camera = self.camera(state, player)
        pixels, overlay, reach = draw_sectors(terrain, surfaces, self.atlas, camera, cell, state.terrain.skin)
        paint = self._painter(with_texels(self.atlas, pixels.address, pixels.look))
        return Backdrop(overlay, reach, paint, pixels.depth, pixels.look, pixels.semantic)

    def _painter(self, texels: Overlay) -> Callable[[Array | bool, Array], Array]:
        return lambda shows, front: self.atlas.colour(jnp.where(shows, front, texels.shaded))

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
