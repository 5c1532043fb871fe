"""The renderer of sector terrain."""

from collections.abc import Callable, Collection
from typing import Self, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.random import hash32
from jaxworld.render.depth_buffer import DepthBuffer
from jaxworld.render.renderer import BaseRenderer, TerrainPass
from jaxworld.render.sectors.animation import LightEffects
from jaxworld.render.sectors.ray_casting import ColumnHits, cast_columns
from jaxworld.render.sectors.scalar import draw_sectors
from jaxworld.render.sectors.surfaces import Surfaces
from jaxworld.render.sectors.texturing import (
    RowTerms,
    SurfaceMapping,
    depth_and_shade,
    fetch_texels,
    map_hits,
    texel_address,
)
from jaxworld.render.smooth.compositing import SmoothTerrainPass
from jaxworld.render.smooth.layers import Layers
from jaxworld.render.smooth.sectors import draw_sectors_smooth
from jaxworld.render.top_down import MapSamples
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain


class SectorRenderer(BaseRenderer):
    """Renders sector terrain, with one ray for each screen column."""

    surfaces: Surfaces
    light: Float[Array, " sectors"]  # from 0 to 255
    lamps: LightEffects | None  # the light effects, or None if no light changes

    tunable = ("eye_height", "light", "extra_light", "textures")

    def derived(self, changed: Collection[str]) -> Self:
        """Rebuilds the tables that depend on the `changed` tunable parameters."""
        renderer = BaseRenderer.derived(self, changed)
        if "light" in changed:
            return renderer.replace(surfaces=self.surfaces.with_light(self.light))
        return renderer

    def draw_terrain(self, world: World, state: State, player: Int[Array, ""] | int) -> TerrainPass:
        """Draws the terrain with the array renderer. Its depth has gradients."""
        camera = self.camera(state, player)
        _, _, hits, mapping = self._cast_rays(world, state, player, DepthBuffer.empty(camera))
        renderer, frozen_state, frozen_mapping = lax.stop_gradient((self, state, mapping))
        frozen_camera = renderer.camera(frozen_state, player)
        with jax.named_scope("texels"):
            rows = RowTerms.from_camera(frozen_camera)
            address = texel_address(rows, frozen_mapping)
            texels = fetch_texels(renderer.atlas, address, depth_and_shade(frozen_camera, rows, frozen_mapping))
        return TerrainPass(
            mid_textures=hits.mid_textures,
            max_depth=hits.max_depth,
            composite=self._compositor(texels),
            depth=mapping.depth(camera.row_slopes),
            occluders=texels.fragments,
            semantic=mapping.semantic,
            light=texels.light,
        )

    def draw_terrain_scalar(self, world: World, state: State, player: Int[Array, ""] | int) -> TerrainPass:
        """Draws the terrain with the scalar renderer."""
        terrain, surfaces = self.current_scene(world, state)
        cell = terrain.locate(state.terrain, state.entities.position[player, :2])
        camera = self.camera(state, player)
        pixels, mid_textures, max_depth = draw_sectors(terrain, surfaces, self.atlas, camera, cell, state.terrain.skin)
        texels = fetch_texels(self.atlas, pixels.address, pixels.depth_and_shade)
        return TerrainPass(
            mid_textures=mid_textures,
            max_depth=max_depth,
            composite=self._compositor(texels),
            depth=pixels.depth,
            occluders=pixels.depth_and_shade,
            semantic=pixels.semantic,
            light=DepthBuffer(pixels.depth_and_shade).light,
        )

    def draw_terrain_smooth(self, world: World, state: State, player: Int[Array, ""] | int) -> SmoothTerrainPass:
        """Draws the terrain for a smooth frame. Its colours have gradients."""
        camera = self.camera(state, player)
        terrain, surfaces, hits, mapping = self._cast_rays(world, state, player, Layers.empty(camera))
        return draw_sectors_smooth(self.replace(surfaces=surfaces), terrain, camera, hits, mapping)

    def cell_light(self, world: World, state: State, cell: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the light level of the sectors that hold some triangles, with their light effects."""
        sector = cast(SectorTerrain, world.terrain).with_state(state.terrain).sector_at(cell)
        light = take(self.light, sector)
        if self.lamps is None:
            return light
        return light + self.lamps.light_offset(state.terrain, _level_clock(world, state), sector)

    def sample_map(
        self, world: World, state: State, x: Float[Array, "height width"], y: Float[Array, "height width"]
    ) -> MapSamples:
        """Samples the terrain at world points, for the map view."""
        terrain = cast(SectorTerrain, world.terrain).with_state(state.terrain)
        cells = jax.vmap(jax.vmap(lambda xy: terrain.locate(state.terrain, xy)))(jnp.stack([x, y], axis=-1))
        floor, ceiling = terrain.span_at(state.terrain, cells)
        return MapSamples(floor, closed=ceiling <= floor, inside=terrain.sector_at(cells) != VOID)

    def place(self, state: State) -> UInt32[Array, ""]:
        """Returns the hash of the state's level, and of the textures that it has drawn from a pool or changed to."""
        place = BaseRenderer.place(self, state)
        if self.surfaces.pool is not None:
            place ^= state.terrain.skin
        if self.surfaces.variants is not None:
            chosen = state.terrain.changes.textures.astype(jnp.uint32)
            place += jnp.sum(chosen * hash32(jnp.arange(1, len(chosen) + 1, dtype=jnp.uint32)), dtype=jnp.uint32)
        return place

    def current_scene(self, world: World, state: State) -> tuple[SectorTerrain, Surfaces]:
        """Returns the terrain with the state's moving planes, and the surfaces with its textures and effects."""
        terrain = cast(SectorTerrain, world.terrain).with_state(state.terrain)
        surfaces = self.surfaces.on_terrain(terrain)
        if surfaces.variants is not None:
            surfaces = surfaces.replace(chosen=state.terrain.changes.textures)
        if surfaces.effects is None:
            return terrain, surfaces
        clock = _level_clock(world, state)
        effects, lights, terrain_state = lax.stop_gradient((surfaces.effects, self.lamps, state.terrain))
        return terrain, surfaces.replace(now=effects.evaluate(lights, terrain_state, state.tick, clock))

    def _cast_rays(
        self, world: World, state: State, player: Int[Array, ""] | int, buffer: DepthBuffer | Layers
    ) -> tuple[SectorTerrain, Surfaces, ColumnHits, SurfaceMapping]:
        """Casts the rays without gradients, and then maps the surfaces that they hit with gradients.

        Returns:
            The current terrain, prepared for reading many heights; its surfaces; the hits; and each pixel's mapping.
        """
        terrain, surfaces = self.current_scene(world, state)
        terrain = terrain.with_shifts_applied()
        renderer, frozen_terrain, frozen_surfaces, frozen_state = lax.stop_gradient((self, terrain, surfaces, state))
        with jax.named_scope("columns"):
            cell = frozen_terrain.locate(frozen_state.terrain, frozen_state.entities.position[player, :2])
            frozen_camera = renderer.camera(frozen_state, player)
            hits = cast_columns(frozen_terrain, frozen_surfaces, renderer.atlas, frozen_camera, cell, buffer)
        camera = self.camera(state, player)
        is_upper = camera.rows.astype(hits.top.dtype) < hits.top[None]
        mapping = map_hits(terrain, surfaces, camera, hits.hit, is_upper, state.terrain.skin)
        return terrain, surfaces, hits, mapping

    def _compositor(self, texels: DepthBuffer) -> Callable[[Array | bool, Array], Array]:
        """Returns `TerrainPass.composite`. It selects between palette indices, so each pixel has one colour lookup."""

        def composite(is_foreground: Array | bool, foreground: Array) -> Array:
            return self.atlas.colour(jnp.where(is_foreground, foreground, texels.shaded_index))

        return composite


def _level_clock(world: World, state: State) -> Int[Array, ""]:
    return state.tick + world.spawner.head_start
