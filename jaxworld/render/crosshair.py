"""The crosshair: a plain white one, or ViZDoom's."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float

from jaxworld.core.frame import resample_indices
from jaxworld.render.camera import Camera
from jaxworld.render.hud import StatusBar

# Measured in ViZDoom's frames: red, yellow and two greens, and the health at which each shows
HEALTH_COLOURS = np.array([[215, 0, 0], [255, 255, 0], [91, 191, 79], [75, 159, 63]])
_HEALTHS = np.array([28, 52, 68, 84], np.float32)
_LARGE_SCREEN = 480  # rows, from which the arms are twice as long


class DoomCrosshair(struct.PyTreeNode):
    """ViZDoom's crosshair. It is one pixel wide on ViZDoom's screen, so a smaller frame may sample none of it.

    Attributes:
        colours: `HEALTH_COLOURS`, or their greys.
        screen: The height and the width of ViZDoom's screen.
    """

    colours: Float[Array, "4 3"]
    screen: tuple[int, int] = struct.field(pytree_node=False)

    def mask(self, resolution: tuple[int, int], status_bar: StatusBar | None) -> Bool[np.ndarray, "height width"]:
        """Marks the pixels of a frame that show it."""
        arm_length = 4 if self.screen[0] >= _LARGE_SCREEN else 2
        view_shift = status_bar.view_shift(*self.screen) if status_bar else 0.0
        return _cross(self.screen, view_shift, arm_length)[resample_indices(resolution, self.screen)]

    def colour(self, health: Float[Array, ""]) -> Float[Array, "3"]:
        """Returns its RGB, from 0 to 255."""
        shares = jnp.clip((health - _HEALTHS[:-1]) / np.diff(_HEALTHS), 0, 1)
        return self.colours[0] + jnp.sum(shares[:, None] * (self.colours[1:] - self.colours[:-1]), axis=0)


def plain_mask(camera: Camera) -> Bool[np.ndarray, "height width"]:
    """Marks the pixels of the white crosshair, which shows in a frame of any size."""
    return _cross((camera.height, camera.width), camera.view_shift, max(camera.height // 60, 1))


def _cross(size: tuple[int, int], view_shift: float, arm_length: int) -> Bool[np.ndarray, "height width"]:
    middle = np.array([int(size[0] * (0.5 - view_shift) + 1e-6), size[1] // 2])
    dy, dx = np.abs(np.indices(size) - middle[:, None, None])
    return ((dy == 0) | (dx == 0)) & (dy + dx <= arm_length)
