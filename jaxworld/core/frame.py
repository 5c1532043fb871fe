"""What a player sees."""

import enum
from collections.abc import Sequence

import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, UInt8

from jaxworld.core.display import Shown

FAR = 65536.0  # the depth of the sky


def centres_of(resolution: Sequence[int], among: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The index that picks, from a frame of the size `among`, the pixel at the centre of each of `resolution`."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(resolution, among, strict=True))
    return rows[:, None], columns[None]


class Semantic(enum.IntEnum):
    """The classes of the semantic channel. An id means the same in every world and every release."""

    SKY = 0
    WALL = 1
    FLOOR = 2
    CEILING = 3
    PLAYER = 4
    MONSTER = 5
    CORPSE = 6
    PROJECTILE = 7
    WEAPON = 8
    AMMO = 9
    HEALTH = 10
    ARMOUR = 11
    KEY = 12
    POWERUP = 13
    OBSTACLE = 14
    DECORATION = 15
    GOAL = 16
    EFFECT = 17
    HELD_WEAPON = 18
    STATUS_BAR = 19


class Frame(struct.PyTreeNode, Shown):
    """One view. Under `jit`, a channel that is not used is not computed."""

    rgb: UInt8[Array, "height width 3"] | Float[Array, "height width 3"]  # a smooth frame's lies from 0 to 1
    depth: Float[Array, "height width"]  # along the view axis, in world units
    semantic: UInt8[Array, "height width"]  # Semantic ids
    instance: Int[Array, "height width"]  # entity ids; 0 for terrain
