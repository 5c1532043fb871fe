"""The first-person view of a sector terrain."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxworld.core.arrays import computed, take
from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.render.atlas import Atlas, unpack_colours
from jaxworld.render.backdrop import paint_backdrop
from jaxworld.render.camera import Camera
from jaxworld.render.columns import cast_columns
from jaxworld.render.hands import Hands
from jaxworld.render.overlay import ADDITIVE, HALF, HELD, OPAQUE
from jaxworld.render.sprites import Sprites, draw_entities
from jaxworld.render.surfaces import Surfaces
from jaxworld.render.top_down import draw_top_down
from jaxworld.terrain.sectors.terrain import SectorTerrain

_CROSSHAIR_COLOUR = np.uint32(0xFFFFFF)


class SectorRenderer(struct.PyTreeNode):
    atlas: Atlas
    surfaces: Surfaces
    sprites: Sprites
    hands: Hands | None
    eye_height: Float[Array, ""]  # over the feet
    resolution: tuple[int, int] = struct.field(pytree_node=False)
    blends: bool = struct.field(pytree_node=False)  # whether any sprite is other than opaque
    crosshair: bool = struct.field(pytree_node=False)

    tunable = ("eye_height",)

    def camera(self, state: State, player: Int[Array, ""] | int) -> Camera:
        entities = state.entities
        x, y, z = entities.position[player]
        eye = z + self.eye_height + entities.attributes["eye_offset"][player]
        glare = self.hands.glare(state, player) if self.hands else 0.0
        return Camera(x, y, eye, entities.yaw[player], jnp.tan(entities.pitch[player]), *self.resolution, glare)

    def render(self, world: World, state: State, player: Int[Array, ""] | int) -> Frame:
        terrain, camera = cast(SectorTerrain, world.terrain), self.camera(state, player)
        # The loops only search, so they need no gradients.
        own, fixed_world, fixed = lax.stop_gradient((self, world, state))
        fixed_terrain, fixed_camera = cast(SectorTerrain, fixed_world.terrain), own.camera(fixed, player)
        with jax.named_scope("columns"):
            cell = fixed_terrain.locate(fixed.terrain, fixed.entities.position[player, :2])
            columns = cast_columns(fixed_terrain, own.surfaces, own.atlas, fixed_camera, cell)
        with jax.named_scope("sprites"):
            overlay = draw_entities(
                columns.overlay,
                own.sprites,
                own.atlas,
                fixed_world.kinds,
                fixed,
                lambda cell: take(own.surfaces.sector_light, take(terrain.cell_sector, cell)),
                fixed_camera,
                columns.reach,
            )
            if own.hands:
                light = take(own.surfaces.sector_light, take(terrain.cell_sector, cell)) + fixed_camera.glare
                overlay = own.hands.draw(overlay, own.atlas, fixed, player, light, fixed_camera)
        with jax.named_scope("backdrop"):
            backdrop = paint_backdrop(terrain, self.surfaces, self.atlas, camera, columns, state.terrain.skin)

        shows = overlay.shows(backdrop.face_depth)
        colour = self.atlas.colour(computed(jnp.where(shows, overlay.shaded, backdrop.shaded)))
        if self.blends:
            colour = _blend(jnp.where(shows, overlay.blend, OPAQUE), colour, self.atlas.colour(backdrop.shaded))
        is_entity, slot = shows & (overlay.owner >= 0), jnp.maximum(overlay.owner, 0).astype(jnp.int32)
        classes = _classes(world, state)
        semantic = jnp.where(overlay.owner == HELD, Semantic.HELD_WEAPON, Semantic.WALL)
        semantic = jnp.where(is_entity, take(classes, slot), jnp.where(shows, semantic, backdrop.semantic))
        if self.crosshair:
            colour = jnp.where(_crosshair(*self.resolution), _CROSSHAIR_COLOUR, colour)
        inside = columns.reach[None] > 0
        return Frame(
            rgb=unpack_colours(computed(jnp.where(inside, colour, 0))),
            depth=jnp.where(inside, jnp.where(shows, overlay.depth, backdrop.depth), 0),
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
