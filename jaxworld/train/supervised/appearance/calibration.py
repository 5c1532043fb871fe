"""Fits, in closed form, how a trained memory draws the places that it does not know."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxworld.learned.appearance.anchors import Anchors
from jaxworld.learned.appearance.memory import TERRAIN_CLASSES, AppearanceMemory

_REWEIGHTINGS = 4
_ERROR_FLOOR = 1e-3  # of a frame's mean squared error
_PRIOR_ALBEDO = 0.25  # for a class that no frame shows


def calibrate(
    memory: AppearanceMemory, anchors: Anchors, rgb: UInt8[np.ndarray, "frames pixels 3"]
) -> AppearanceMemory:
    """Sets a memory's `spread` and `typical` from pixels of frames among which every place is equally common.

    Training counts frames, so one long recording of one room would decide the colours of every unknown place.
    """
    is_class = np.asarray(anchors.semantic)[..., None] == np.arange(TERRAIN_CLASSES)
    light = is_class * np.asarray(anchors.light)[..., None]  # [frames, pixels, classes]
    colours = rgb / 255 * is_class.any(axis=-1, keepdims=True)

    # Least squares, reweighted so that it minimises the frames' errors in decibels.
    typical = np.full((TERRAIN_CLASSES, 3), _PRIOR_ALBEDO)
    for _ in range(_REWEIGHTINGS):
        weights = 1 / (np.square(colours - light @ typical).mean(axis=(1, 2)) + _ERROR_FLOOR)
        totals = np.einsum("f,fpk,fpc->kc", weights, light, colours) + _PRIOR_ALBEDO
        typical = totals / (np.einsum("f,fpk->k", weights, light**2)[:, None] + 1)
    return memory.replace(spread=_measure_spread(memory, anchors), typical=jnp.asarray(typical, jnp.float32))


@jax.jit
def _measure_spread(memory: AppearanceMemory, anchors: Anchors) -> Float[Array, "levels features"]:
    is_place = (memory.knows(anchors) & ~anchors.is_sprite)[..., None]
    return jnp.nan_to_num(jnp.stack([level.std(axis=(0, 1), where=is_place) for level in memory.look_up(anchors)]))
