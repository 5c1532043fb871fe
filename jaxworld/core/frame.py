"""What a player sees: colour, depth and segmentation."""

import enum
from collections.abc import Sequence

import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, UInt8

from jaxworld.core.display import Shown

FAR = 65536.0  # the depth of the sky, in world units


class Semantic(enum.IntEnum):
    """The classes of the semantic segmentation in `Frame.semantic`.

    An id means the same in every world and every release. A living entity has the class that its kind's `category`
    names.

    Attributes:
        SKY: Open sky.
        WALL: A vertical surface of the terrain.
        FLOOR: A surface of the terrain that faces up.
        CEILING: A surface of the terrain that faces down.
        PLAYER: Another player, or a bot.
        MONSTER: A living monster.
        CORPSE: A dead monster or player.
        PROJECTILE: A rocket, a fireball or the like.
        WEAPON: A weapon that lies in the level.
        AMMO: An ammunition pickup.
        HEALTH: A health pickup.
        ARMOUR: An armour pickup.
        KEY: A key that opens locks.
        POWERUP: A pickup such as invulnerability.
        OBSTACLE: A solid object, such as a barrel or a pillar.
        DECORATION: Any other object. This is the default for a kind.
        GOAL: An object that a task marks as its goal.
        EFFECT: A visual effect.
        HELD_WEAPON: The weapon in the viewer's own hand.
        STATUS_BAR: The status bar under the view.
    """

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
    """One player's view, as `World.render` returns it.

    Under `jit`, a channel that is not used is not computed.

    Attributes:
        rgb: The colour image, uint8 `[height, width, 3]`. In a smooth frame it is a float from 0 to 1.
        depth: The distance along the view axis in world units, float `[height, width]`. It is 65,536 for the sky, 1
            for the held weapon and 0 outside the level.
        semantic: The semantic segmentation, uint8 `[height, width]`. Its values are those of `Semantic`.
        instance: The instance segmentation, int32 `[height, width]`: an entity's `id`, or 0 for the terrain.
    """

    rgb: UInt8[Array, "height width 3"] | Float[Array, "height width 3"]
    depth: Float[Array, "height width"]
    semantic: UInt8[Array, "height width"]
    instance: Int[Array, "height width"]


def resample_indices(resolution: Sequence[int], among: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row and column indices that resample an image by nearest neighbour.

    Args:
        resolution: The height and width of the result.
        among: The height and width of the image that is indexed.
    """
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(resolution, among, strict=True))
    return rows[:, None], columns[None]
