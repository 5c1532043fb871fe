"""The first-person view, apart from the terrain: entities, the weapon in hand and the frame's channels."""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxworld.backend import kernel
from jaxworld.backend.chunks import in_chunks
from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.render.atlas import FULL_LIGHT, Atlas, unpack_colours
from jaxworld.render.camera import Camera
from jaxworld.render.hud import Hands, StatusBar
from jaxworld.render.overlay import ADDITIVE, HALF, HELD, NOBODY, OPAQUE, Overlay
from jaxworld.render.scalar_overlay import draw_sprites
from jaxworld.render.smooth.filtering import Pyramids
from jaxworld.render.smooth.frame import SmoothBackdrop, draw_smooth
from jaxworld.render.sprites import Sprites, draw_columns, find_in_view, without_own_body
from jaxworld.render.top_down import Survey, draw_top_down

_CROSSHAIR_COLOUR = np.uint32(0xFFFFFF)
_CPU_CHUNK_PIXELS = 2**14  # that the array renderer draws at a time on a CPU, so that they stay in its cache


class Backdrop(NamedTuple):
    """The terrain as the camera sees it."""

    overlay: Overlay  # with its see-through walls
    reach: Float[Array, " width"]  # the farthest that each column sees; 0 outside the level
    # Takes where the overlay shows and its `shaded`, and gives packed colours.
    paint: Callable[[Array | bool, Array], UInt32[Array, "height width"]]
    depth: Float[Array, "height width"]
    hides: Int[Array, "height width"]  # the rank beyond which sprites are hidden
    semantic: Int[Array, "height width"]


class PictureRenderer(struct.PyTreeNode):
    """Each terrain's renderer adds the five methods at the end."""

    atlas: Atlas
    pyramids: Pyramids
    sprites: Sprites
    hands: Hands | None
    status_bar: StatusBar | None
    eye_height: Float[Array, ""]  # over the feet
    extra_light: Float[Array, ""]  # added everywhere
    textures: Float[Array, "texels 3"] | None  # if they are tunable; only smooth frames show a change
    resolution: tuple[int, int] = struct.field(pytree_node=False)
    blends: bool = struct.field(pytree_node=False)  # whether any sprite is other than opaque
    crosshair: bool = struct.field(pytree_node=False)

    def derived(self, changed: Collection[str]) -> Self:
        """With the tables that follow from changed tunables made again."""
        if "textures" in changed and self.textures is not None:
            return self.replace(pyramids=self.pyramids.with_textures(cast(Array, self.textures)))
        return self

    def camera(self, state: State, player: Int[Array, ""] | int) -> Camera:
        entities = state.entities
        x, y, z = entities.position[player]
        eye = z + self.eye_height + entities.attributes["eye_offset"][player]
        glare = self.extra_light + (self.hands.glare(state, player) if self.hands else 0.0)
        if "night_vision" in entities.attributes:
            glare += FULL_LIGHT * (entities.attributes["night_vision"][player] > 0)
        lift = self.status_bar.share / 2 if self.status_bar else 0.0
        return Camera(x, y, eye, entities.yaw[player], jnp.tan(entities.pitch[player]), *self.resolution, glare, lift)

    def render(self, world: World, state: State, player: Int[Array, ""] | int, smooth: bool) -> Frame:
        world = world.replace(renderer=self)
        if not smooth:
            return _frame(world, state, player)
        rgb = draw_smooth(self, world, state, player)
        if self.crosshair:
            rgb = jnp.where(_crosshair(self.camera(state, player))[..., None], 1, rgb)
        return self._with_status_bar(self._draw(world, state, player, scalar=False).replace(rgb=rgb), state, player)

    def _with_status_bar(self, frame: Frame, state: State, player: Int[Array, ""] | int) -> Frame:
        return self.status_bar.over(frame, lax.stop_gradient(state), player) if self.status_bar else frame

    def _draw(self, world: World, state: State, player: Int[Array, ""] | int, scalar: bool) -> Frame:
        """The array renderer takes whole frames, with gradients. The scalar one loops, for a CPU's kernels."""
        camera = self.camera(state, player)
        backdrop = (self.scalar_backdrop if scalar else self.backdrop)(world, state, player)
        # The loops only search, so they need no gradients.
        own, fixed_world, fixed, reach = lax.stop_gradient((self, world, state, backdrop.reach))
        fixed_camera = own.camera(fixed, player)

        def light_of_cell(cell: Array) -> Array:
            return own.light_of_cell(fixed_world, fixed, cell)

        with jax.named_scope("sprites"):
            light = light_of_cell(fixed.entities.cell[player]) + fixed_camera.glare
            held = own.hands.place(fixed, player, light, fixed_camera) if own.hands else None
            others = without_own_body(fixed, player)
            in_view = find_in_view(own.sprites, fixed_world.kinds, others, light_of_cell, fixed_camera, reach, held)
            draw = draw_sprites if scalar else draw_columns
            overlay, owner = draw(fixed_camera, own.atlas, in_view, reach, backdrop.overlay)

        shows = overlay.shows(backdrop.hides)
        colour = backdrop.paint(shows, overlay.shaded)
        if self.blends:
            mode = jnp.where(shows, overlay.blend, OPAQUE)

            def blended(front: UInt32[Array, "height width"]) -> UInt32[Array, "height width"]:
                return _blend(mode, front, backdrop.paint(False, overlay.shaded))

            colour = if_any_in_batch(mode.max(axis=0) != OPAQUE, blended, colour)
        is_entity = shows & (owner >= 0) & (owner != NOBODY)
        slot = jnp.where(is_entity, owner, 0)
        semantic = jnp.where(owner == HELD, Semantic.HELD_WEAPON, Semantic.WALL)
        semantic = jnp.where(
            is_entity, take(_classes(world, state), slot), jnp.where(shows, semantic, backdrop.semantic)
        )
        if self.crosshair:
            colour = jnp.where(_crosshair(camera), _CROSSHAIR_COLOUR, colour)
        inside, tall = reach[None] > 0, take(world.kinds.height, state.entities.kind)
        entity_depth = take(camera.anchor(state.entities.position, tall)[0], slot)
        depth = jnp.where(is_entity, entity_depth, jnp.where(shows, overlay.depth, backdrop.depth))
        return Frame(
            rgb=unpack_colours(jnp.where(inside, colour, 0)),
            depth=jnp.where(inside, depth, 0),
            semantic=jnp.where(inside, semantic, Semantic.WALL).astype(jnp.uint8),
            instance=jnp.where(is_entity, take(state.entities.id, slot), 0),
        )

    def top_down(self, world: World, state: State, resolution: tuple[int, int]) -> UInt8[Array, "height width 3"]:
        own, world, state = lax.stop_gradient((self, world, state))
        return draw_top_down(
            world, state, _classes(world, state), lambda x, y: own.survey(world, state, x, y), resolution
        )

    def backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        raise NotImplementedError

    def scalar_backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> Backdrop:
        raise NotImplementedError

    def smooth_backdrop(self, world: World, state: State, player: Int[Array, ""] | int) -> SmoothBackdrop:
        raise NotImplementedError

    def light_of_cell(self, world: World, state: State, cell: Int[Array, "*n"]) -> Float[Array, "*n"]:
        raise NotImplementedError

    def survey(self, world: World, state: State, x: Float[Array, "height width"], y: Any) -> Survey:
        raise NotImplementedError


def _whole_frame(world: World, state: State, player: Int[Array, ""] | int, scalar: bool) -> Frame:
    renderer = cast(PictureRenderer, world.renderer)
    return renderer._with_status_bar(renderer._draw(world, state, player, scalar), state, player)


def _array_frame(world: World, state: State, player: Int[Array, ""] | int) -> Frame:
    draw = functools.partial(_whole_frame, scalar=False)
    return in_chunks(draw, max(_CPU_CHUNK_PIXELS // math.prod(world.resolution), 1))(world, state, player)


def _scalar_frame(world: World, state: State, player: Int[Array, ""] | int) -> Frame:
    return _whole_frame(world, state, player, scalar=True)


_frame = kernel(_array_frame, cpu_version=_scalar_frame, optional_results=True)


def _crosshair(camera: Camera) -> Bool[np.ndarray, "height width"]:
    middle = np.array([int(camera.height * (0.5 - camera.lift)), camera.width // 2])
    rows, columns = np.abs(np.indices((camera.height, camera.width)) - middle[:, None, None])
    return (rows * columns == 0) & (rows + columns <= max(camera.height // 60, 1))


def _classes(world: World, state: State) -> Int[Array, " slots"]:
    semantic = take(world.kinds.semantic, state.entities.kind)
    is_alive_kind = (semantic == Semantic.MONSTER) | (semantic == Semantic.PLAYER)
    return jnp.where(is_alive_kind & (state.entities.activity >= Activity.DEATH), Semantic.CORPSE, semantic)


def _blend(mode: Int[Array, "*n"], front: UInt32[Array, "*n"], back: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Works on all three bytes of a packed colour at once."""
    half = (front >> 1 & 0x7F7F7F) + (back >> 1 & 0x7F7F7F)
    added = (half << 1 & 0xFEFEFE) | (half >> 7 & 0x010101) * 0xFF
    shadow = back - (back >> 2 & 0x3F3F3F)
    return jnp.where(mode == OPAQUE, front, jnp.where(mode == HALF, half, jnp.where(mode == ADDITIVE, added, shadow)))
