"""The base renderer, which draws sprites and the HUD over the terrain and assembles the channels of a frame."""

import functools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxworld.backend import kernel
from jaxworld.backend.chunks import in_chunks
from jaxworld.core.attributes import DAMAGE_FLASH, EYE_OFFSET, NIGHT_VISION, RENDER_STYLE, VIEW_HEIGHT
from jaxworld.core.frame import Frame, Semantic, View
from jaxworld.core.kinds import Activity
from jaxworld.core.splashes import with_splashes_as_entities
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import hash32
from jaxworld.ops.trees import DERIVED, OPTIONAL
from jaxworld.render.atlas import MAX_LIGHT, Atlas, pack_colours, unpack_colours
from jaxworld.render.camera import Camera
from jaxworld.render.crosshair import DoomCrosshair, plain_mask
from jaxworld.render.depth_buffer import ADDITIVE, EMPTY, OPAQUE, TRANSLUCENT, WEAPON_OWNER, DepthBuffer
from jaxworld.render.flashes import draw_flashes
from jaxworld.render.hud import StatusBar, WeaponSprites
from jaxworld.render.packets import draw_sprites_in_packets
from jaxworld.render.smooth.compositing import SmoothTerrainPass, draw_smooth
from jaxworld.render.smooth.mipmaps import Mipmaps
from jaxworld.render.sprite_boxes import list_sprites
from jaxworld.render.sprites import Sprites, VisibleSprites, cull_sprites, draw_sprites, hide_player
from jaxworld.render.styles import Blends
from jaxworld.render.top_down import MapSamples, draw_top_down

MIN_EYE_HEIGHT = 4.0  # units above the floor
_CPU_CHUNK_PIXELS = 2**14  # the array renderer draws this many at a time on a CPU, so that they stay in its cache


class TerrainPass(NamedTuple):
    """The terrain as the camera sees it, before sprites are drawn."""

    mid_textures: DepthBuffer  # the see-through walls, such as grates
    max_depth: Float[Array, " width"]  # the farthest that each column sees; 0 if the camera is outside the level
    # Takes a foreground mask and shaded palette indices. Returns their packed colours, and the terrain's elsewhere.
    composite: Callable[[Array | bool, Array], UInt32[Array, "height width"]]
    depth: Float[Array, "height width"]  # world units
    occluders: Int[Array, "height width"]  # fragments; a sprite shows only where it is nearer than these
    semantic: Int[Array, "height width"]
    light: Int[Array, "height width"]  # from 0 to 255


class BaseRenderer(struct.PyTreeNode):
    """What the renderers of all terrains share. A subclass implements the last five methods."""

    atlas: Atlas
    pyramids: Mipmaps  # the atlas's mipmaps, for smooth frames
    sprites: Sprites  # of the entities
    hands: WeaponSprites | None  # the held weapon's sprites
    status_bar: StatusBar | None
    eye_height: Float[Array, ""]  # world units above the feet
    extra_light: Float[Array, ""]  # added to every light level
    # The atlas as RGB from 0 to 1, if textures are tunable. Only smooth frames show a change to it.
    textures: Float[Array, "texels 3"] | None
    resolution: tuple[int, int] = struct.field(pytree_node=False)  # height and width
    blends: bool = struct.field(pytree_node=False)  # whether any sprite has a blend mode other than OPAQUE
    crosshair: bool = struct.field(pytree_node=False)
    # If there is a crosshair, this one takes the place of the plain one.
    doom_crosshair: DoomCrosshair | None = struct.field(default=None, kw_only=True, metadata=OPTIONAL | DERIVED)
    flash_colours: Float[Array, "2 3"] | None = struct.field(default=None, kw_only=True)  # None for no flashes
    splashes: bool = struct.field(pytree_node=False, default=True, kw_only=True)  # drawn if the state has any
    widening: float = struct.field(pytree_node=False, default=1.0, kw_only=True)  # as in `Camera`
    # A hash of each level, for `View.place`. A world that was saved without them has None.
    places: UInt32[Array, " levels"] | None = struct.field(default=None, kw_only=True, metadata=DERIVED)

    def derived(self, changed: Collection[str]) -> Self:
        """Rebuilds the tables that depend on the `changed` tunable parameters."""
        if "textures" in changed and self.textures is not None:
            return self.replace(pyramids=self.pyramids.with_textures(cast(Array, self.textures)))
        return self

    def with_screen(self, screen: tuple[int, int]) -> Self:
        """Lays out the status bar and the crosshair for another of ViZDoom's screens."""
        return self.replace(
            status_bar=self.status_bar and self.status_bar.replace(screen=screen),
            doom_crosshair=self.doom_crosshair and self.doom_crosshair.replace(screen=screen),
        )

    def camera(self, state: State, player: Int[Array, ""] | int) -> Camera:
        """Returns the camera at a player's eye."""
        entities = state.entities
        x, y, z = entities.position[player]
        if VIEW_HEIGHT.is_in(entities):
            eye_z = z + VIEW_HEIGHT.read(entities)[player] + EYE_OFFSET.read(entities)[player]
            eye_z = jnp.maximum(eye_z, entities.floor[player] + MIN_EYE_HEIGHT)
        else:
            eye_z = z + self.eye_height + EYE_OFFSET.read(entities)[player]
        extra_light = self.extra_light + (self.hands.flash_light(state, player) if self.hands else 0.0)
        if NIGHT_VISION.is_in(entities):
            extra_light += MAX_LIGHT * (NIGHT_VISION.read(entities)[player] > 0)
        height, width = self.resolution
        return Camera(
            x=x,
            y=y,
            z=eye_z,
            yaw=entities.yaw[player],
            shear=jnp.tan(entities.pitch[player]),
            height=height,
            width=width,
            extra_light=extra_light,
            view_shift=self.status_bar.view_shift(height, width) if self.status_bar else 0.0,
            widening=self.widening,
        )

    def place(self, state: State) -> UInt32[Array, ""]:
        """Returns the hash of the state's level."""
        if self.places is None:
            return hash32(state.terrain.index.astype(jnp.uint32) + np.uint32(len(self.atlas.texels)))
        return level_row(self.places, state.terrain.index)

    def render(self, world: World, state: State, player: Int[Array, ""] | int, smooth: bool) -> Frame:
        """Renders a player's view. A smooth frame differs from an ordinary one only in its `rgb`."""
        world = world.replace(renderer=self)
        if not smooth:
            return _render_kernel(world, state, player)
        state = self._with_splashes(world, state)
        rgb = draw_smooth(self, world, state, player)
        if self.crosshair:
            mask, colour = self._locate_crosshair(state, player)
            rgb = jnp.where(mask[..., None], colour.astype(rgb.dtype) / 255, rgb)
        frame = self._draw_view(world, state, player, scalar=False).replace(rgb=rgb)
        return self._draw_overlays(frame, state, player)

    def top_down(self, world: World, state: State, resolution: tuple[int, int]) -> UInt8[Array, "height width 3"]:
        """Renders the map view, which has no gradients."""
        renderer, world, state = lax.stop_gradient((self, world, state))
        sample_terrain = functools.partial(renderer.sample_map, world, state)
        return draw_top_down(world, state, _semantic_classes(world, state), sample_terrain, resolution)

    def _locate_crosshair(
        self, state: State, player: Int[Array, ""] | int
    ) -> tuple[Bool[np.ndarray, "height width"], Float[Array, "3"]]:
        """Returns the crosshair's pixels, and its RGB from 0 to 255."""
        if self.doom_crosshair is None:
            return plain_mask(self.camera(state, player)), jnp.full(3, 255.0)
        mask = self.doom_crosshair.mask(self.resolution, self.status_bar)
        return mask, self.doom_crosshair.colour(state.entities.health[player])

    def _draw_view(self, world: World, state: State, player: Int[Array, ""] | int, scalar: bool) -> Frame:
        """Draws everything but the status bar, with the scalar renderer or else the array renderer."""
        camera = self.camera(state, player)
        draw_terrain = self.draw_terrain_scalar if scalar else self.draw_terrain
        terrain = draw_terrain(world, state, player)
        # The sprite loops only search for what each pixel shows, so they need no gradients.
        renderer, frozen_world, frozen_state, max_depth = lax.stop_gradient((self, world, state, terrain.max_depth))
        with jax.named_scope("sprites"):
            visible = renderer._cull_sprites(frozen_world, frozen_state, player, max_depth)
            draw = draw_sprites_in_packets if scalar else draw_sprites
            frozen_camera = renderer.camera(frozen_state, player)
            buffer, owner = draw(frozen_camera, renderer.atlas, visible, max_depth, terrain.mid_textures)
        is_foreground = buffer.is_nearer_than(terrain.occluders)
        is_entity = is_foreground & (owner >= 0) & (owner != EMPTY)
        slot = jnp.where(is_entity, owner, 0)
        colour = self._composite(frozen_state, terrain, buffer, is_foreground, slot)

        foreground_class = jnp.where(owner == WEAPON_OWNER, Semantic.HELD_WEAPON, Semantic.WALL)
        entity_class = take(_semantic_classes(world, state), slot)
        semantic = jnp.where(is_entity, entity_class, jnp.where(is_foreground, foreground_class, terrain.semantic))

        if self.crosshair:
            mask, rgb = self._locate_crosshair(frozen_state, player)
            colour = jnp.where(mask, pack_colours(rgb.astype(jnp.uint8)), colour)
        in_level = max_depth[None] > 0

        # An entity's depth is computed again, since the depth buffer's is rounded and has no gradient.
        body_height = take(world.kinds.height, state.entities.kind)
        entity_depth, _, _ = camera.locate_billboard(state.entities.position, body_height)
        depth = jnp.where(is_entity, take(entity_depth, slot), jnp.where(is_foreground, buffer.depth, terrain.depth))
        return Frame(
            rgb=unpack_colours(jnp.where(in_level, colour, 0)),
            depth=jnp.where(in_level, depth, 0),
            semantic=jnp.where(in_level, semantic, Semantic.WALL).astype(jnp.uint8),
            instance=jnp.where(is_entity, take(state.entities.id, slot), 0),
            light=jnp.where(in_level, jnp.where(is_foreground, buffer.light, terrain.light), 0).astype(jnp.uint8),
            view=View(
                eye=jnp.stack([camera.x, camera.y, camera.z]),
                rays=camera.ray_matrix(),
                place=self.place(state),
                sprites=list_sprites(renderer, frozen_world, frozen_state, player, visible),
            ),
        )

    def _cull_sprites(
        self, world: World, state: State, player: Int[Array, ""] | int, max_depth: Float[Array, " width"]
    ) -> VisibleSprites:
        """Returns the entities that a player may see, and the held weapon."""
        camera = self.camera(state, player)
        cell_light = functools.partial(self.cell_light, world, state)
        light = cell_light(state.entities.cell[player]) + camera.extra_light
        weapon = self.hands.project(state, player, light, camera) if self.hands else None
        return cull_sprites(
            self.sprites, world.kinds, hide_player(state, player), cell_light, camera, max_depth, weapon
        )

    def _composite(
        self,
        state: State,
        terrain: TerrainPass,
        buffer: DepthBuffer,
        is_foreground: Bool[Array, "height width"],
        slot: Int[Array, "height width"],
    ) -> UInt32[Array, "height width"]:
        """Returns the packed colours of the depth buffer over the terrain. `slot` is each pixel's entity."""
        colour = terrain.composite(is_foreground, buffer.shaded_index)
        has_styles = RENDER_STYLE.is_in(state.entities)
        if not (self.blends or has_styles):
            return colour
        mode = jnp.where(is_foreground, buffer.blend_mode, OPAQUE)

        def blend_with_terrain(front: UInt32[Array, "height width"]) -> UInt32[Array, "height width"]:
            back = terrain.composite(False, buffer.shaded_index)
            if not has_styles:
                return _blend(mode, front, back)
            blended = Blends.of(state.entities).apply(slot, buffer.shaded_index, front, back, state.tick)
            return jnp.where(mode == OPAQUE, front, blended)

        return if_any_in_batch(mode.max(axis=0) != OPAQUE, blend_with_terrain, colour)

    def _with_splashes(self, world: World, state: State) -> State:
        return with_splashes_as_entities(world.kinds, state) if self.splashes else state

    def _draw_overlays(self, frame: Frame, state: State, player: Int[Array, ""] | int) -> Frame:
        """Draws the status bar, and then the flashes."""
        state = lax.stop_gradient(state)
        if self.status_bar is not None:
            frame = self.status_bar.draw(frame, state, player, self.widening)
        if self.flash_colours is not None and DAMAGE_FLASH.is_in(state.entities):
            frame = frame.replace(rgb=draw_flashes(frame.rgb, self.flash_colours, state, player))
        return frame

    def draw_terrain(self, world: World, state: State, player: Int[Array, ""] | int) -> TerrainPass:
        """Draws the terrain with the array renderer. Its depth has gradients."""
        raise NotImplementedError

    def draw_terrain_scalar(self, world: World, state: State, player: Int[Array, ""] | int) -> TerrainPass:
        """Draws the terrain with the scalar renderer."""
        raise NotImplementedError

    def draw_terrain_smooth(self, world: World, state: State, player: Int[Array, ""] | int) -> SmoothTerrainPass:
        """Draws the terrain for a smooth frame. Its colours have gradients."""
        raise NotImplementedError

    def cell_light(self, world: World, state: State, cell: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the light level in terrain cells, which lights the sprites there."""
        raise NotImplementedError

    def sample_map(
        self, world: World, state: State, x: Float[Array, "height width"], y: Float[Array, "height width"]
    ) -> MapSamples:
        """Samples the terrain at world points, for the map view."""
        raise NotImplementedError


def _render_frame(world: World, state: State, player: Int[Array, ""] | int, scalar: bool) -> Frame:
    renderer = cast(BaseRenderer, world.renderer)
    frame = renderer._draw_view(world, renderer._with_splashes(world, state), player, scalar)
    return renderer._draw_overlays(frame, state, player)


def _array_frame(world: World, state: State, player: Int[Array, ""] | int) -> Frame:
    frames_per_chunk = max(_CPU_CHUNK_PIXELS // math.prod(world.resolution), 1)
    return in_chunks(functools.partial(_render_frame, scalar=False), frames_per_chunk)(world, state, player)


def _scalar_frame(world: World, state: State, player: Int[Array, ""] | int) -> Frame:
    return _render_frame(world, state, player, scalar=True)


_render_kernel = kernel(_array_frame, cpu_version=_scalar_frame, optional_results=True)


def _semantic_classes(world: World, state: State) -> Int[Array, " slots"]:
    """Returns each entity's class in the semantic segmentation: its kind's, or CORPSE for a dead monster or player."""
    semantic = take(world.kinds.semantic, state.entities.kind)
    is_actor = (semantic == Semantic.MONSTER) | (semantic == Semantic.PLAYER)
    return jnp.where(is_actor & (state.entities.activity >= Activity.DEATH), Semantic.CORPSE, semantic)


def _blend(mode: Int[Array, "*n"], front: UInt32[Array, "*n"], back: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Blends packed colours, working on all three bytes at once."""
    average = (front >> 1 & 0x7F7F7F) + (back >> 1 & 0x7F7F7F)
    saturated_sum = (average << 1 & 0xFEFEFE) | (average >> 7 & 0x010101) * 0xFF
    darkened = back - (back >> 2 & 0x3F3F3F)
    blended = jnp.where(mode == TRANSLUCENT, average, jnp.where(mode == ADDITIVE, saturated_sum, darkened))
    return jnp.where(mode == OPAQUE, front, blended)
