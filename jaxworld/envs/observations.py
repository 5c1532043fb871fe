"""The observations of ViZDoom's Gymnasium wrapper: the screen, depth, labels and automap, in its encodings."""

import functools
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import lax
from jaxtyping import Array, Bool, Float, UInt8

from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.render.camera import Camera
from jaxworld.render.renderer import BaseRenderer
from jaxworld.render.sectors.automap import AutomapStyle, draw_automap
from jaxworld.render.sectors.renderer import SectorRenderer
from jaxworld.render.sectors.visibility import SeenEdges, is_in_visible_sector
from jaxworld.render.sprites import hide_player, project_entities

FLOAT_LIMIT = float(np.finfo(np.float32).max)  # ViZDoom's bound for game variables and delta buttons

# ViZDoom's depth buffer, as measured. A level is (depth - offset) / step, in world units, rounded down.
_FLAT_DEPTH_STEP = 7.157
_FLAT_DEPTH_OFFSET = 11.0
_WALL_DEPTH_STEP = 7.143  # for sprites too
_WALL_DEPTH_OFFSET = 0.0172  # for each column of the frame
_FULL_RANGE_WIDTH = 640  # in a narrower frame, the depth of walls and sprites saturates at a level below 255
_MIN_WIDTH = 160  # ViZDoom's smallest. A narrower frame is encoded like one resized from this.

_FLAT_LABEL = 1  # walls and the sky are 0
_MIN_SPRITE_LABEL = 2
_WEAPON_LABEL = 255


class ObservationSpec(NamedTuple):
    """What an environment observes."""

    resolution: tuple[int, int]  # height and width
    channels: int = 3  # of the screen and the automap; 1 for ViZDoom's GRAY8
    has_depth: bool = False
    has_labels: bool = False
    automap: AutomapStyle | None = None
    game_variables: tuple[str, ...] = ()

    @property
    def image_channels(self) -> dict[str, int]:
        """The number of channels of each image, by its key in an observation."""
        channels = {
            "screen": self.channels,
            "depth": int(self.has_depth),
            "labels": int(self.has_labels),
            "automap": self.channels if self.automap else 0,
        }
        return {name: count for name, count in channels.items() if count}

    @property
    def needs_seen_edges(self) -> bool:
        """Whether the automap shows only what a player has seen, which must then be kept between steps."""
        return self.automap is not None and not self.automap.shows("WHOLE")

    def make_space(self) -> spaces.Space[Any]:
        """Returns the observation space."""
        boxes: dict[str, spaces.Space[Any]] = {
            name: spaces.Box(0, 255, (*self.resolution, channels), np.uint8)
            for name, channels in self.image_channels.items()
        }
        if self.game_variables:
            boxes["gamevariables"] = spaces.Box(-FLOAT_LIMIT, FLOAT_LIMIT, (len(self.game_variables),), np.float32)
        return spaces.Dict(boxes)


def draw_images(
    world: World, state: State, player: int, seen: SeenEdges | None, spec: ObservationSpec
) -> dict[str, UInt8[Array, "height width channels"]]:
    """Returns the images of a player's observation, by their keys."""
    frame = world.render(state, player)
    images = {"screen": frame.rgb[..., : spec.channels]}
    if spec.has_depth:
        images["depth"] = encode_depth(frame, cast(BaseRenderer, world.renderer).camera(state, player))[..., None]
    if spec.has_labels:
        images["labels"] = encode_labels(frame, world, state, player)[..., None]
    if spec.automap:
        images["automap"] = draw_automap(world, state, seen, player=player, style=spec.automap)[..., : spec.channels]
    return images


def encode_depth(frame: Frame, camera: Camera) -> UInt8[Array, "height width"]:
    """Returns ViZDoom's depth buffer. The held weapon and the status bar are 0."""
    width = max(camera.width, _MIN_WIDTH)
    max_wall_level = min(255 * width // _FULL_RANGE_WIDTH, 255)
    wall_level = clip((frame.depth - _WALL_DEPTH_OFFSET * width) / _WALL_DEPTH_STEP, 0, max_wall_level)

    flat_depth = frame.depth
    if camera.pitch is None:  # Doom samples a flat half a pixel higher than a wall
        slopes = camera.row_slopes
        flat_depth *= jnp.abs(safe_divide(slopes, slopes + camera.doom_pixel_slopes[0] / 2))
    flat_level = clip((flat_depth - _FLAT_DEPTH_OFFSET) / _FLAT_DEPTH_STEP, 0, 255)
    return floor_to_int(jnp.where(_is_flat(frame), flat_level, wall_level)).astype(jnp.uint8)


def encode_labels(frame: Frame, world: World, state: State, player: int) -> UInt8[Array, "height width"]:
    """Returns ViZDoom's label buffer. The sprites' labels rise in even steps from the farthest to the weapon."""
    is_counted, depth = _count_sprites(world, state, player)
    ids = state.entities.id
    spacing = _WEAPON_LABEL / (jnp.sum(is_counted) + 1)

    def label_entity(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Labels the entity with the highest id among the pixels that are left."""
        instance, labels = carry
        entity = jnp.max(instance)
        own_depth = jnp.max(jnp.where(ids == entity, depth, 0))
        is_behind = (depth > own_depth) | ((depth == own_depth) & (ids < entity))
        rank = jnp.sum(is_counted & is_behind) + 1
        label = floor_to_int(clip(rank * spacing + 1e-3, _MIN_SPRITE_LABEL, _WEAPON_LABEL - 1))
        is_entity = (instance == entity) & (entity > 0)
        return jnp.where(is_entity, 0, instance), jnp.where(is_entity, label, labels)

    labels = jnp.where(frame.semantic == int(Semantic.HELD_WEAPON), _WEAPON_LABEL, _FLAT_LABEL * _is_flat(frame))
    initial = frame.instance, labels.astype(jnp.int32)
    _, labels = lax.while_loop(lambda carry: any_in_batch(carry[0] > 0), label_entity, initial)
    return labels.astype(jnp.uint8)


def _count_sprites(world: World, state: State, player: int) -> tuple[Bool[Array, " slots"], Float[Array, " slots"]]:
    """Returns which entities take up a label in ViZDoom, as hidden ones can, and the depth of each."""
    renderer = cast(BaseRenderer, world.renderer)
    camera = renderer.camera(state, player)
    exists = hide_player(state, player).entities.active
    if isinstance(renderer, SectorRenderer):
        exists &= is_in_visible_sector(world, state, player)
    slots = jnp.arange(len(exists), dtype=jnp.int32)
    cell_light = functools.partial(renderer.cell_light, world, state)
    sprites = project_entities(renderer.sprites, world.kinds, state, cell_light, camera, slots, exists, rounded=True)
    return (sprites.width > 0) & (sprites.right > 0) & (sprites.left < camera.width), sprites.strips.depth


def _is_flat(frame: Frame) -> Bool[Array, "height width"]:
    return (frame.semantic == int(Semantic.FLOOR)) | (frame.semantic == int(Semantic.CEILING))
