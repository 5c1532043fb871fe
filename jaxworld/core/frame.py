"""What a player sees."""

import enum

from flax import struct
from jaxtyping import Array, Float, Int, UInt8

from jaxworld.core.showing import Shown

FAR = 65536.0  # the depth of the sky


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
