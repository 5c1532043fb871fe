"""A frame's depth and semantic channels, as features of each pixel."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxworld.core.frame import Semantic

_NEAREST, _USUAL, _FARTHEST = 8.0, 128.0, 2048.0  # units
_SLOPE_GAIN = 0.25  # of a change in log depth, as a share of the frame's side
# Each group is a feature, and one more tells apart the classes of the last two.
_GROUPS = (
    (Semantic.SKY,),
    (Semantic.WALL,),
    (Semantic.FLOOR,),
    (Semantic.CEILING,),
    (Semantic.PLAYER, Semantic.MONSTER),
    (Semantic.CORPSE,),
    (Semantic.HELD_WEAPON, Semantic.STATUS_BAR),
    (Semantic.PROJECTILE, Semantic.EFFECT),
    (Semantic.OBSTACLE, Semantic.DECORATION),
    (
        *(Semantic.WEAPON, Semantic.AMMO, Semantic.HEALTH, Semantic.ARMOUR),
        *(Semantic.KEY, Semantic.POWERUP, Semantic.GOAL),
    ),
)


def pixel_features(
    depth: Float[Array, "*n height width"], semantic: UInt8[Array, "*n height width"]
) -> Float[Array, "*n height width 15"]:
    height, width = depth.shape[-2:]
    # What is drawn on the screen and not in the world has no depth that two engines would agree on.
    on_screen = jnp.isin(semantic, np.array(_GROUPS[6], np.uint8))
    depth = jnp.where(on_screen, _NEAREST, jnp.clip(depth.astype(jnp.float32), _NEAREST, _FARTHEST))
    far = jnp.log(depth / _USUAL)
    slopes = [
        jnp.tanh(_SLOPE_GAIN * size * jnp.diff(far, axis=axis, append=jnp.take(far, np.array([size - 1]), axis)))
        for axis, size in ((-2, height), (-1, width))
    ]
    # For a level view this is the height over the eye, by which the floors and ceilings of a place can be known.
    above = jnp.broadcast_to(np.linspace(1, -1, height, dtype=np.float32)[:, None], depth.shape) * depth
    codes = np.zeros((256, len(_GROUPS) + 1), np.float32)
    for number, classes in enumerate(_GROUPS):
        codes[list(classes), number] = 1
        codes[list(classes), -1] = np.linspace(-1, 1, len(classes)) * (number >= len(_GROUPS) - 2)
    geometry = jnp.stack([far / 2, *slopes, jnp.arcsinh(above / _USUAL)], axis=-1)
    return jnp.concatenate([geometry, jnp.asarray(codes)[semantic]], axis=-1)
