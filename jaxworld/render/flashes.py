"""Tints a whole frame, status bar included, after its player was hurt or picked something up."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from jaxworld.core.attributes import DAMAGE_FLASH, PICKUP_FLASH
from jaxworld.core.state import State
from jaxworld.ops.masks import if_any_in_batch

FLASH_COLOURS = np.array([[215, 186, 69], [255, 0, 0]], np.uint8)  # for a pickup, and for damage

_PICKUP_OPACITY = 8 / 255  # for each tick that is left
# A fit to ViZDoom's opacity of the red, as a function of the ticks that are left: scale * log(1 + ticks / knee)
_DAMAGE_SCALE = 88 / 255
_DAMAGE_KNEE = 9.3


def draw_flashes(
    rgb: Shaped[Array, "height width 3"], colours: Float[Array, "2 3"], state: State, player: Int[Array, ""] | int
) -> Shaped[Array, "height width 3"]:
    """Blends the gold and then the red over a frame. A smooth frame's colours are from 0 to 1."""
    pickup = _PICKUP_OPACITY * PICKUP_FLASH.read(state.entities)[player]
    damage = _DAMAGE_SCALE * jnp.log1p(DAMAGE_FLASH.read(state.entities)[player] / _DAMAGE_KNEE)
    kept = (1 - pickup) * (1 - damage)
    added = colours[0] * pickup * (1 - damage) + colours[1] * damage
    if rgb.dtype != jnp.uint8:
        return rgb * kept + added[None, None] / 255
    return if_any_in_batch(kept < 1, lambda rgb: (rgb * kept + added[None, None]).astype(jnp.uint8), rgb)
