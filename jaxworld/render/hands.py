"""The weapon that a player holds."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxworld.core.arrays import take
from jaxworld.core.state import State
from jaxworld.render.atlas import shade_of
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import HELD, Strips
from jaxworld.render.sprites import GLOWING, VIEWS, Placed, Sprites

SCREEN = (200, 320)  # a held picture's origin is measured on a screen of this size
REST = (0.0, 31.7)  # where on it the origin lies
_FLASH_LIGHT = 16.0


class Hands(struct.PyTreeNode):
    sprites: Sprites  # for the rows of the weapons' clips

    def glare(self, state: State, player: Int[Array, ""] | int) -> Float[Array, ""]:
        """What a muzzle flash adds to every light."""
        return _FLASH_LIGHT * (state.entities.attributes["flash_row"][player] >= 0)

    def place(self, state: State, player: Int[Array, ""] | int, light: Array, camera: Camera) -> Placed:
        """The weapon, and its flash before it."""
        attributes, sprites = state.entities.attributes, self.sprites
        rows = jnp.stack([attributes["weapon_row"][player], attributes["flash_row"][player]]).astype(jnp.int32)
        pose = take(sprites.pose, jnp.maximum(rows, 0))
        view, depth = pose * VIEWS, jnp.array([1.01, 1.0])
        down, across = SCREEN[0] / camera.height, SCREEN[1] / camera.width
        top = (REST[1] + attributes["weapon_y"][player] - take(sprites.above, view)) / down - 0.5
        top -= camera.lift * camera.height
        rate, height = down * take(sprites.scale_v, view), take(sprites.height, view)
        light = jnp.where(take(sprites.bright, pose), GLOWING, light)
        shade, owner = shade_of(light, depth), jnp.full(2, HELD)
        return Placed(
            left=(REST[0] + attributes["weapon_x"][player] - take(sprites.left, view)) / across - 0.5,
            rate=across * take(sprites.scale_u, view),
            width=jnp.where(rows >= 0, take(sprites.width, view), 0),
            light=light,
            strips=Strips(depth, top, top + height / rate, top, rate, take(sprites.start, view), height, shade, owner),
        )
