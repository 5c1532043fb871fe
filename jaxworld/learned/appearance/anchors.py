"""Finds the point that each pixel shows: of the terrain in world units, or of a sprite or the sky in texels."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxworld.core.frame import FLASH_INSTANCE, WEAPON_INSTANCE, Frame, Semantic, View, pixel_centres
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import select_first
from jaxworld.ops.random import hash32
from jaxworld.render.hud import HUD_HEIGHT, HUD_WIDTH

_SKY_TEXELS_PER_RADIAN = 512 / np.pi
_SKY_TEXELS_PER_SLOPE = 160.0
_FLASH_DEPTH = 1.005  # the held weapon lies behind this depth, and its muzzle flash in front
STATUS_BAR_POSE = np.uint32(1)


class Pixels(NamedTuple):
    """Some pixels of one frame, or all of them."""

    x: Float[Any, "*n"]  # as a fraction of the frame's width
    y: Float[Any, "*n"]  # of its height, from the top
    depth: Float[Any, "*n"]
    semantic: UInt8[Any, "*n"]
    instance: Int[Any, "*n"]
    light: UInt8[Any, "*n"]

    @classmethod
    def of(cls, frame: Frame) -> "Pixels":
        """Returns all pixels of a frame that has a `light`."""
        x, y = pixel_centres(frame.depth.shape)
        return cls(x, y, frame.depth, frame.semantic, frame.instance, frame.light)


class Anchors(NamedTuple):
    """What some pixels show."""

    is_sprite: Bool[Array, "*n"]  # the others show the place: its terrain or its sky
    is_flat: Bool[Array, "*n"]  # a floor or a ceiling
    name: UInt32[Array, "*n"]  # the hash of the place, or of the sprite's pose and kind together
    pose: UInt32[Array, "*n"]  # this and the next are 0 unless the pixel shows a sprite
    kind: UInt32[Array, "*n"]
    point: tuple[Float[Array, "*n"], Float[Array, "*n"], Float[Array, "*n"]]  # in world units or in texels
    footprint: Float[Array, "*n"]  # the width of the pixel, in the same unit
    semantic: UInt8[Array, "*n"]
    light: Float[Array, "*n"]  # from 0 to 1
    slope: Float[Array, "*n"]  # how far the pixel's ray rises per unit of depth


def find_anchors(pixels: Pixels, view: View, width: int) -> Anchors:
    """Returns the anchors of some pixels of a frame that is `width` pixels wide."""
    x = jnp.asarray(pixels.x)
    y = jnp.asarray(pixels.y)
    semantic = pixels.semantic
    ray = [row[0] * x + row[1] * y + row[2] for row in view.rays]
    pixel_slope = jnp.linalg.norm(view.rays[:, 0]) / width
    in_world = [view.eye[axis] + pixels.depth * ray[axis] for axis in range(3)]
    zeros = jnp.zeros_like(x)
    in_sky = [jnp.arctan2(ray[1], ray[0]) * _SKY_TEXELS_PER_RADIAN, ray[2] * _SKY_TEXELS_PER_SLOPE, zeros]

    boxes = view.sprites
    box, has_box = find_boxes(pixels, view)
    scale = [take(boxes.scale[:, axis], box) for axis in range(2)]
    in_sprite = [(at - take(boxes.corner[:, axis], box)) * scale[axis] for axis, at in enumerate((x, y))]
    in_status_bar = [x * HUD_WIDTH, y * HUD_HEIGHT]

    is_bar = semantic == Semantic.STATUS_BAR
    cases = [is_bar, has_box, semantic == Semantic.SKY]
    choices = zip([*in_status_bar, zeros], [*in_sprite, zeros], in_sky, in_world, strict=True)
    point = [select_first(cases, [bar, sprite, sky], world) for bar, sprite, sky, world in choices]
    footprints = [zeros + HUD_WIDTH / width, scale[0] / width, zeros + pixel_slope * _SKY_TEXELS_PER_RADIAN]

    is_sprite = semantic > Semantic.CEILING
    pose = jnp.where(is_bar, STATUS_BAR_POSE, jnp.where(has_box, take(boxes.pose, box), 0))
    kind = jnp.where(has_box, take(boxes.kind, box), 0)
    return Anchors(
        is_sprite=is_sprite,
        is_flat=(semantic == Semantic.FLOOR) | (semantic == Semantic.CEILING),
        name=jnp.where(is_sprite, sprite_name(pose, kind), view.place),
        pose=pose,
        kind=kind,
        point=(point[0], point[1], point[2]),
        footprint=select_first(cases, footprints, pixels.depth * pixel_slope),
        semantic=semantic,
        light=pixels.light.astype(jnp.float32) / 255,
        slope=ray[2],
    )


def find_boxes(pixels: Pixels, view: View) -> tuple[Int[Array, "*n"], Bool[Array, "*n"]]:
    """Returns the row of `view.sprites` that each pixel shows, and whether there is one."""
    held = jnp.where(pixels.depth < _FLASH_DEPTH, FLASH_INSTANCE, WEAPON_INSTANCE)
    instance = jnp.where(pixels.semantic == Semantic.HELD_WEAPON, held, pixels.instance)
    rows = jnp.arange(len(view.sprites.instance), dtype=jnp.int32)
    matches = instance[..., None] == jnp.expand_dims(view.sprites.instance, range(instance.ndim))
    box = jnp.max(jnp.where(matches, jnp.expand_dims(rows, range(instance.ndim)), -1), axis=-1)
    return jnp.maximum(box, 0), (box >= 0) & (instance != 0)


def sprite_name(pose: UInt32[Array, "*n"], kind: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Returns the hash under which one kind's pose is remembered."""
    return hash32(pose ^ hash32(kind + 1))
