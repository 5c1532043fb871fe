"""The first-person view of a sector terrain."""

from collections.abc import Collection
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxworld.core.arrays import computed, pack_bits, take
from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.render.atlas import Atlas, unpack_colours
from jaxworld.render.backdrop import find_spots
from jaxworld.render.camera import Camera
from jaxworld.render.columns import cast_columns
from jaxworld.render.filtering import Pyramids
from jaxworld.render.hands import Hands
from jaxworld.render.overlay import ADDITIVE, HALF, HELD, OPAQUE, Overlay
from jaxworld.render.smooth import draw_smooth
from jaxworld.render.sprites import Sprites, draw_entities
from jaxworld.render.surfaces import Surfaces
from jaxworld.render.top_down import draw_top_down
from jaxworld.terrain.sectors.terrain import SectorTerrain

_CROSSHAIR_COLOUR = np.uint32(0xFFFFFF)


class SectorRenderer(struct.PyTreeNode):
    atlas: Atlas
    pyramids: Pyramids
    surfaces: Surfaces
    sprites: Sprites
    hands: Hands | None
    eye_height: Float[Array, ""]  # over the feet
    light: Float[Array, " sectors"]  # from 0 to 255
    extra_light: Float[Array, ""]  # added everywhere
    textures: Float[Array, "texels 3"] | None  # if they are tunable; only smooth frames show a change
    resolution: tuple[int, int] = struct.field(pytree_node=False)
    blends: bool = struct.field(pytree_node=False)  # whether any sprite is other than opaque
    crosshair: bool = struct.field(pytree_node=False)

    tunable = ("eye_height", "light", "extra_light", "textures")

    def derived(self, changed: Collection[str]) -> "SectorRenderer":
        """With the tables that follow from changed tunables made again."""
        surfaces = self.surfaces.lit(self.light) if "light" in changed else self.surfaces
        repainted = "textures" in changed and self.textures is not None
        pyramids = self.pyramids.with_textures(cast(Array, self.textures)) if repainted else self.pyramids
        return self.replace(surfaces=surfaces, pyramids=pyramids)

    def camera(self, state: State, player: Int[Array, ""] | int) -> Camera:
        entities = state.entities
        x, y, z = entities.position[player]
        eye = z + self.eye_height + entities.attributes["eye_offset"][player]
        glare = self.extra_light + (self.hands.glare(state, player) if self.hands else 0.0)
        return Camera(x, y, eye, entities.yaw[player], jnp.tan(entities.pitch[player]), *self.resolution, glare)

    def render(self, world: World, state: State, player: Int[Array, ""] | int, smooth: bool) -> Frame:
        frame = self._draw(world, state, player)
        if not smooth:
            return frame
        rgb = draw_smooth(self, cast(SectorTerrain, world.terrain), world.kinds, state, player)
        return frame.replace(rgb=jnp.where(_crosshair(*self.resolution)[..., None], 1, rgb) if self.crosshair else rgb)

    def _draw(self, world: World, state: State, player: Int[Array, ""] | int) -> Frame:
        terrain, camera = cast(SectorTerrain, world.terrain), self.camera(state, player)
        # The loops only search, so they need no gradients.
        own, fixed_world, fixed = lax.stop_gradient((self, world, state))
        fixed_terrain, fixed_camera = cast(SectorTerrain, fixed_world.terrain), own.camera(fixed, player)
        with jax.named_scope("columns"):
            cell = fixed_terrain.locate(fixed.terrain, fixed.entities.position[player, :2])
            columns = cast_columns(fixed_terrain, own.surfaces, own.atlas, fixed_camera, cell, Overlay.empty(camera))
        with jax.named_scope("sprites"):
            overlay = draw_entities(
                columns.overlay,
                own.sprites,
                own.atlas,
                fixed_world.kinds,
                fixed,
                lambda cell: take(own.light, take(terrain.cell_sector, cell)),
                fixed_camera,
                columns.reach,
            )
            if own.hands:
                light = take(own.light, take(terrain.cell_sector, cell)) + fixed_camera.glare
                held = own.hands.place(fixed, player, light, fixed_camera)
                overlay = overlay.draw_layers(fixed_camera, own.atlas, pack_bits(held.covers(camera)), held.strips_of)
        with jax.named_scope("backdrop"):
            backdrop = find_spots(terrain, self.surfaces, camera, columns, state.terrain.skin)
            shaded = backdrop.shaded(self.atlas, camera)

        shows = overlay.shows(backdrop.face_depth)
        colour = self.atlas.colour(computed(jnp.where(shows, overlay.shaded, shaded)))
        if self.blends:
            colour = _blend(jnp.where(shows, overlay.blend, OPAQUE), colour, self.atlas.colour(shaded))
        is_entity, slot = shows & (overlay.owner >= 0), jnp.maximum(overlay.owner, 0).astype(jnp.int32)
        classes = _classes(world, state)
        semantic = jnp.where(overlay.owner == HELD, Semantic.HELD_WEAPON, Semantic.WALL)
        semantic = jnp.where(is_entity, take(classes, slot), jnp.where(shows, semantic, backdrop.semantic))
        if self.crosshair:
            colour = jnp.where(_crosshair(*self.resolution), _CROSSHAIR_COLOUR, colour)
        inside = columns.reach[None] > 0
        entity_depth = take(computed(camera.in_view(*state.entities.position[:, :2].T)[0]), slot)
        depth = jnp.where(is_entity, entity_depth, jnp.where(shows, overlay.depth, backdrop.depth))
        return Frame(
            rgb=unpack_colours(computed(jnp.where(inside, colour, 0))),
            depth=jnp.where(inside, depth, 0),
            semantic=jnp.where(inside, semantic, Semantic.WALL).astype(jnp.uint8),
            instance=jnp.where(is_entity, take(state.entities.id, slot), 0),
        )

    def top_down(self, world: World, state: State, resolution: tuple[int, int]) -> UInt8[Array, "height width 3"]:
        terrain = cast(SectorTerrain, world.terrain)
        return draw_top_down(terrain, world.kinds, state, _classes(world, state), world.players, resolution)


def _classes(world: World, state: State) -> Int[Array, " slots"]:
    semantic = take(world.kinds.semantic, state.entities.kind)
    is_alive_kind = (semantic == Semantic.MONSTER) | (semantic == Semantic.PLAYER)
    return jnp.where(is_alive_kind & (state.entities.activity >= Activity.DEATH), Semantic.CORPSE, semantic)


def _crosshair(height: int, width: int) -> Bool[np.ndarray, "height width"]:
    rows, columns = np.abs(np.indices((height, width)) - np.array([height // 2, width // 2])[:, None, None])
    return (rows * columns == 0) & (rows + columns <= max(height // 60, 1))


def _blend(mode: Int[Array, "*n"], front: UInt32[Array, "*n"], back: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Works on all three bytes of a packed colour at once."""
    half = (front >> 1 & 0x7F7F7F) + (back >> 1 & 0x7F7F7F)
    added = (half << 1 & 0xFEFEFE) | (half >> 7 & 0x010101) * 0xFF
    shadow = back - (back >> 2 & 0x3F3F3F)
    return jnp.where(mode == OPAQUE, front, jnp.where(mode == HALF, half, jnp.where(mode == ADDITIVE, added, shadow)))
