"""What a player sees: colour, depth, segmentation and light, and the view from which it is seen."""

import enum
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, UInt8, UInt32

from jaxworld.core.display import Shown
from jaxworld.errors import JaxworldValueError

FAR = 65536.0  # the depth of the sky, in world units
CHANNELS = ("rgb", "depth", "semantic", "instance", "light", "position")  # the members of a `Frame` that are images

# What `SpriteBoxes.instance` has for the held weapon and for its muzzle flash
WEAPON_INSTANCE = -1
FLASH_INSTANCE = -2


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


class SpriteBoxes(struct.PyTreeNode):
    """Which sprites are in view, and where: up to 62 entities, the held weapon and its flash. It holds no pictures.

    Attributes:
        instance: The entity's id as in `Frame.instance`, -1 for the weapon, -2 for its flash, or 0 in an unused row.
        kind: A hash of the name of the entity's kind.
        pose: A hash of the sprite's size and origin, which stands for an animation frame and a viewing direction. It is
            the same in every world that has that sprite.
        corner: The sprite's top left corner, as fractions of the frame's width and height.
        scale: The sprite's texels that would span the frame's width and its height.
    """

    instance: Int[Array, " sprites"]
    kind: UInt32[Array, " sprites"]
    pose: UInt32[Array, " sprites"]
    corner: Float[Array, "sprites 2"]
    scale: Float[Array, "sprites 2"]


class View(struct.PyTreeNode):
    """From where a frame is seen, and in which place. None of it depends on the resolution.

    Attributes:
        eye: The camera's position, in world units.
        rays: The matrix from `(x, y, 1)` to a ray's direction in the world, per unit of depth. x and y go from 0 at the
            frame's top left corner to 1 at its bottom right.
        place: A hash of the level's geometry and the names of its textures. It is the same in every world that has
            that level, and changes when the level's textures do.
        sprites: The sprites in view.
    """

    eye: Float[Array, "3"]
    rays: Float[Array, "3 3"]
    place: UInt32[Array, ""]
    sprites: SpriteBoxes


class Frame(struct.PyTreeNode, Shown):
    """One player's view, as `World.render` returns it.

    Under `jit`, a channel that is not used is not computed.

    Attributes:
        rgb: The colour image, uint8 `[height, width, 3]`. In a smooth frame it is a float from 0 to 1.
        depth: The distance along the view axis in world units, float `[height, width]`. It is 65,536 for the sky, 1
            for the held weapon and 0 outside the level.
        semantic: The semantic segmentation, uint8 `[height, width]`. Its values are those of `Semantic`.
        instance: The instance segmentation, int32 `[height, width]`: an entity's `id`, or 0 for the terrain.
        light: How brightly each pixel is lit at its distance, uint8 `[height, width]`. 255 is full brightness.
        view: The camera, the place and the sprites' boxes, which a learned renderer needs. It is not an image.
    """

    rgb: UInt8[Array, "height width 3"] | Float[Array, "height width 3"]
    depth: Float[Array, "height width"]
    semantic: UInt8[Array, "height width"]
    instance: Int[Array, "height width"]
    light: UInt8[Array, "height width"] | None = None
    view: View | None = None

    @property
    def position(self) -> Float[Array, "height width 3"]:
        """Where in the world each pixel lies, float `[height, width, 3]`. It is computed from `depth` and `view`."""
        if self.view is None:
            raise JaxworldValueError("this Frame has no `view`, so it has no positions. Get it from world.render.")
        depth = jnp.asarray(self.depth)
        x, y = (
            jnp.expand_dims(fractions.astype(depth.dtype), (*range(depth.ndim - 2), -1))
            for fractions in pixel_centres(depth.shape[-2:])
        )
        rays = self.view.rays[..., None, None, :, :]
        directions = rays[..., 0] * x + rays[..., 1] * y + rays[..., 2]
        return self.view.eye[..., None, None, :] + depth[..., None] * directions


def pixel_centres(resolution: Sequence[int]) -> tuple[Float[np.ndarray, "height width"], ...]:
    """Returns the x and the y of each pixel's centre, as fractions of the frame's width and height."""
    height, width = resolution
    rows, columns = np.indices((height, width), np.float32)
    return (columns + 0.5) / width, (rows + 0.5) / height


def resample_indices(resolution: Sequence[int], among: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row and column indices that resample an image by nearest neighbour.

    Args:
        resolution: The height and width of the result.
        among: The height and width of the image that is indexed.
    """
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(resolution, among, strict=True))
    return rows[:, None], columns[None]
