"""A frame's depth and semantic channels, as the renderer reads them."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, UInt8

from jaxworld.core.frame import Semantic
from jaxworld.learned.video.tokenizer import Patches, Tiling
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.render.camera import FOCAL

_NEAREST, _USUAL, _FARTHEST = 8.0, 128.0, 2048.0  # units
_SLOPE_GAIN = 0.25  # of a change in log depth, as a share of the frame's side
_EYE, _BOB = 41.0, 9.0  # units: the usual height of the eye, and the most by which it strays
_STEP, _STEPS = 8.0, 64  # the heights that have marks are so far apart, and so many
_LOWEST = {Semantic.FLOOR: -256.0, Semantic.CEILING: -32.0}
_LEAST_WEIGHT = 1e-6
_ON_SCREEN = (Semantic.HELD_WEAPON, Semantic.STATUS_BAR)
# Each group is a feature, and one more tells apart the classes of the last two.
_GROUPS = (
    (Semantic.SKY,),
    (Semantic.WALL,),
    (Semantic.FLOOR,),
    (Semantic.CEILING,),
    (Semantic.PLAYER, Semantic.MONSTER),
    (Semantic.CORPSE,),
    _ON_SCREEN,
    (Semantic.PROJECTILE, Semantic.EFFECT),
    (Semantic.OBSTACLE, Semantic.DECORATION),
    (
        *(Semantic.WEAPON, Semantic.AMMO, Semantic.HEALTH, Semantic.ARMOUR),
        *(Semantic.KEY, Semantic.POWERUP, Semantic.GOAL),
    ),
)


def describe(
    tiling: Tiling, depth: Float[Array, "height width"], semantic: UInt8[Array, "height width"]
) -> tuple[Patches, Float[Array, "tokens marks"]]:
    """Features of each pixel, and marks of the floors' and ceilings' heights, by which a place can be known."""
    # What is drawn on the screen and not in the world has no depth that two engines would agree on.
    depth = jnp.where(_among(semantic, _ON_SCREEN), _NEAREST, clip(depth.astype(jnp.float32), _NEAREST, _FARTHEST))
    far, height = jnp.log(depth / _USUAL), _heights(depth, semantic)
    slopes = [
        jnp.tanh(_SLOPE_GAIN * size * jnp.diff(far, axis=axis, append=lax.slice_in_dim(far, size - 1, size, 1, axis)))
        for axis, size in enumerate(depth.shape)
    ]
    far, down, across, height, semantic = [
        tiling.cut(plane[None, :, :, None]) for plane in (far, *slopes, height, semantic)
    ]
    # Most walls' pictures are a storey high, and have bands.
    bands = [(semantic == Semantic.WALL) * (4 * jnp.abs((height / _USUAL + lag) % 1 - 0.5) - 1) for lag in (0, 0.25)]
    geometry = [far / 2, down, across, 2 * height / (jnp.abs(height) + 2 * _USUAL), *bands]
    groups = [_among(semantic, classes).astype(jnp.float32) for classes in _GROUPS]
    apart = sum(
        (semantic == one) * code
        for classes in _GROUPS[-2:]
        for one, code in zip(classes, np.linspace(-1, 1, len(classes), dtype=np.float32), strict=True)
    )
    return jnp.concatenate([*geometry, *groups, apart], axis=-2), _marks(tiling, height[:, 0, 0], semantic[:, 0, 0])


def _among(semantic: UInt8[Array, "*n"], classes: tuple[Semantic, ...]) -> Bool[Array, "*n"]:
    return functools.reduce(jnp.logical_or, [semantic == one for one in classes])


def _heights(
    depth: Float[Array, "height width"], semantic: UInt8[Array, "height width"]
) -> Float[Array, "height width"]:
    """Over the viewer's feet. The picture gives away the pitch, and the bobbing of the eye."""
    count = len(depth)
    rows, near, classes = jnp.arange(count, dtype=jnp.float32)[:, None], 1 / depth[:, ::4], semantic[:, ::4]
    # Down a level plane, one over the depth changes evenly, and it is 0 at the horizon.
    before, after = near[1:-1] - near[:-2], near[2:] - near[1:-1]
    level = _among(classes[1:-1], (Semantic.FLOOR, Semantic.CEILING)) & (
        jnp.abs(after - before) < 0.01 * jnp.abs(after)
    )
    horizons = clip(rows[1:-1] - safe_divide(near[1:-1], after), -count, 2 * count)
    horizon = _mean(horizons, level, otherwise=(count - 1) / 2)
    height = (horizon - rows) * depth / (FOCAL[0] * count) + _EYE
    underfoot = (classes == Semantic.FLOOR) & (jnp.abs(height[:, ::4]) < _BOB)
    return height - _mean(height[:, ::4], underfoot * (near * _USUAL) ** 4, otherwise=0.0)


def _mean(values: Float[Array, "*n"], weights: Array, otherwise: float) -> Float[Array, ""]:
    return (jnp.sum(values * weights) + _LEAST_WEIGHT * otherwise) / (jnp.sum(weights) + _LEAST_WEIGHT)


def _marks(
    tiling: Tiling, height: Float[Array, "tokens pixels"], semantic: UInt8[Array, "tokens pixels"]
) -> Float[Array, "tokens marks"]:
    """Which heights of floor and of ceiling are in each patch, in its column of patches, and in the frame."""
    words = []
    for kind, lowest in _LOWEST.items():
        step = floor_to_int(clip((height - lowest) / _STEP + 0.5, 0, _STEPS - 1)).astype(jnp.uint32)
        for word in range(_STEPS // 32):
            bits = jnp.where((semantic == kind) & (step >> 5 == word), jnp.uint32(1) << (step & 31), 0)
            words.append(jnp.bitwise_or.reduce(bits, axis=1))
    own = jnp.stack(words, axis=1).reshape(*tiling.grid, -1)
    pooled = [jnp.broadcast_to(jnp.expand_dims(lax.reduce_or(own, axes), axes), own.shape) for axes in ((0,), (0, 1))]
    bits = jnp.concatenate([own, *pooled], axis=2).reshape(tiling.tokens, -1, 1)
    return (bits >> np.arange(32, dtype=np.uint32)[None, None] & 1).astype(jnp.float32).reshape(tiling.tokens, -1)
