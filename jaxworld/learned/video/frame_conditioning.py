"""Encodes a frame's depth and semantic segmentation for the neural renderer."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, UInt8

from jaxworld.core.frame import Semantic
from jaxworld.learned.video.tokenizer import Patches, Tiling
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.render.camera import FOCAL_RATIOS

_MIN_DEPTH = 8.0  # units
_MAX_DEPTH = 2048.0  # units
_LENGTH_SCALE = 128.0  # units: a typical depth, and the height of most wall textures
_SLOPE_GAIN = 0.25  # multiplies the change in log depth across the width or the height of the frame
_EYE_HEIGHT = 41.0  # units above the feet
_MAX_BOB = 9.0  # units by which the eye may be off that height
_PRIOR_WEIGHT = 1e-6  # of the default in a weighted mean

# The heights of floors and of ceilings are each sorted into bins.
_NUM_HEIGHT_BINS = 64
_HEIGHT_BIN_SIZE = 8.0  # units
_LOWEST_BIN = {Semantic.FLOOR: -256.0, Semantic.CEILING: -32.0}  # units above the feet

_OVERLAYS = (Semantic.HELD_WEAPON, Semantic.STATUS_BAR)  # drawn on the screen, and not in the world
# Each group of classes is a feature. One more feature distinguishes the classes within the last two groups.
_CLASS_GROUPS = (
    (Semantic.SKY,),
    (Semantic.WALL,),
    (Semantic.FLOOR,),
    (Semantic.CEILING,),
    (Semantic.PLAYER, Semantic.MONSTER),
    (Semantic.CORPSE,),
    _OVERLAYS,
    (Semantic.PROJECTILE, Semantic.EFFECT),
    (Semantic.OBSTACLE, Semantic.DECORATION),
    (Semantic.WEAPON, Semantic.AMMO, Semantic.HEALTH, Semantic.ARMOUR, Semantic.KEY, Semantic.POWERUP, Semantic.GOAL),
)


def encode_frame(
    tiling: Tiling, depth: Float[Array, "height width"], semantic: UInt8[Array, "height width"]
) -> tuple[Patches, Float[Array, "tokens bins"]]:
    """Computes the renderer's conditioning for one frame.

    Returns:
        Geometry and class features for each pixel; and for each token, a multi-hot code of the heights of the floors
        and ceilings in view, by which the network can recognise a place.
    """
    # An overlay has no depth on which two engines would agree.
    depth = jnp.where(_is_in(semantic, _OVERLAYS), _MIN_DEPTH, clip(depth.astype(jnp.float32), _MIN_DEPTH, _MAX_DEPTH))
    log_depth = jnp.log(depth / _LENGTH_SCALE)
    planes = (
        log_depth,
        _slope(log_depth, axis=0),
        _slope(log_depth, axis=1),
        _pixel_heights(depth, semantic),
        semantic,
    )
    log_depth, row_slope, column_slope, height, semantic = [
        tiling.patchify(plane[None, :, :, None]) for plane in planes
    ]

    # Wall textures tend to have horizontal bands, so walls get two triangle waves of their height.
    is_wall = semantic == Semantic.WALL
    bands = [is_wall * (4 * jnp.abs((height / _LENGTH_SCALE + phase) % 1 - 0.5) - 1) for phase in (0, 0.25)]
    geometry = [log_depth / 2, row_slope, column_slope, 2 * height / (jnp.abs(height) + 2 * _LENGTH_SCALE), *bands]
    groups = [_is_in(semantic, classes).astype(jnp.float32) for classes in _CLASS_GROUPS]
    class_in_group = sum(
        (semantic == member) * code
        for classes in _CLASS_GROUPS[-2:]
        for member, code in zip(classes, np.linspace(-1, 1, len(classes), dtype=np.float32), strict=True)
    )
    pixel_features = jnp.concatenate([*geometry, *groups, class_in_group], axis=-2)
    return pixel_features, _height_codes(tiling, height[:, 0, 0], semantic[:, 0, 0])


def _is_in(semantic: UInt8[Array, "*n"], classes: tuple[Semantic, ...]) -> Bool[Array, "*n"]:
    return functools.reduce(jnp.logical_or, [semantic == member for member in classes])


def _slope(log_depth: Float[Array, "height width"], axis: int) -> Float[Array, "height width"]:
    """Returns the squashed forward difference along an axis, which is 0 at the last pixel."""
    size = log_depth.shape[axis]
    last = lax.slice_in_dim(log_depth, size - 1, size, 1, axis)
    return jnp.tanh(_SLOPE_GAIN * size * jnp.diff(log_depth, axis=axis, append=last))


def _pixel_heights(
    depth: Float[Array, "height width"], semantic: UInt8[Array, "height width"]
) -> Float[Array, "height width"]:
    """Estimates each pixel's height above the viewer's feet, in units.

    The camera's pitch and the bobbing of the eye are not given, so they are estimated from every fourth column.
    """
    num_rows = len(depth)
    rows = jnp.arange(num_rows, dtype=jnp.float32)[:, None]
    inverse_depth = 1 / depth[:, ::4]
    classes = semantic[:, ::4]

    # On a horizontal plane, the inverse depth is linear in the row, and reaches 0 at the horizon.
    step_above = inverse_depth[1:-1] - inverse_depth[:-2]
    step_below = inverse_depth[2:] - inverse_depth[1:-1]
    is_linear = jnp.abs(step_below - step_above) < 0.01 * jnp.abs(step_below)
    is_horizontal = _is_in(classes[1:-1], (Semantic.FLOOR, Semantic.CEILING)) & is_linear
    horizons = clip(rows[1:-1] - safe_divide(inverse_depth[1:-1], step_below), -num_rows, 2 * num_rows)
    horizon = _weighted_mean(horizons, is_horizontal, default=(num_rows - 1) / 2)
    height = (horizon - rows) * depth / (FOCAL_RATIOS[0] * num_rows) + _EYE_HEIGHT

    # The nearest floor at about the level of the feet should have the height 0. Any offset is the bobbing of the eye.
    is_own_floor = (classes == Semantic.FLOOR) & (jnp.abs(height[:, ::4]) < _MAX_BOB)
    return height - _weighted_mean(height[:, ::4], is_own_floor * (inverse_depth * _LENGTH_SCALE) ** 4, default=0.0)


def _weighted_mean(values: Float[Array, "*n"], weights: Array, default: float) -> Float[Array, ""]:
    """Returns the weighted mean, or `default` if all the weights are zero."""
    return (jnp.sum(values * weights) + _PRIOR_WEIGHT * default) / (jnp.sum(weights) + _PRIOR_WEIGHT)


def _height_codes(
    tiling: Tiling, height: Float[Array, "tokens pixels"], semantic: UInt8[Array, "tokens pixels"]
) -> Float[Array, "tokens bins"]:
    """Marks the floor and ceiling heights that occur in each patch, in its column of patches, and in the frame."""
    # The bins are bits of 32-bit words until the last step, so that pooling is a bitwise OR.
    words = []
    for surface, lowest in _LOWEST_BIN.items():
        scaled = (height - lowest) / _HEIGHT_BIN_SIZE + 0.5
        bins = floor_to_int(clip(scaled, 0, _NUM_HEIGHT_BINS - 1)).astype(jnp.uint32)
        for word in range(_NUM_HEIGHT_BINS // 32):
            bits = jnp.where((semantic == surface) & (bins >> 5 == word), jnp.uint32(1) << (bins & 31), 0)
            words.append(jnp.bitwise_or.reduce(bits, axis=1))
    in_patch = jnp.stack(words, axis=1).reshape(*tiling.grid, -1)

    def pool(axes: tuple[int, ...]) -> Array:
        return jnp.broadcast_to(jnp.expand_dims(lax.reduce_or(in_patch, axes), axes), in_patch.shape)

    packed = jnp.concatenate([in_patch, pool((0,)), pool((0, 1))], axis=2).reshape(tiling.tokens, -1, 1)
    unpacked = (packed >> np.arange(32, dtype=np.uint32)[None, None]) & 1
    return unpacked.astype(jnp.float32).reshape(tiling.tokens, -1)
