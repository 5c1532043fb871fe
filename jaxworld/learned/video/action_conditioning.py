"""Encodes actions for the video model.

Each frame's action becomes a vector of *controls*. A latent is conditioned on the controls of its own frames and on
those of the two latents before it.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxworld.core.action import Action

# The fields of an `Action` that make up the controls, in order
KEYS = ("forward", "strafe", "turn", "jump", "crouch", "sprint", "attack", "use")
MOUSE = ("yaw", "pitch")
NUM_CONTROLS = len(KEYS) + len(MOUSE)

CONTROL_PREFIX = "control"  # begins the names of the layers that make up a network's action module

_WINDOW = 3  # latents
_MOUSE_SCALE = 0.04  # radians a tick, which is a fast turn

Controls = Float[Array, "*frames keys+mouse"]


def encode_actions(actions: Action, num_frames: int, xp: Any = jnp) -> Controls:
    """Converts actions to a row of controls for each frame.

    Args:
        actions: Each field is None, a scalar, or has a row for each frame. Only the first player's is read.
        num_frames: The number of rows.
        xp: `jax.numpy` or `numpy`.
    """
    columns = []
    for name in (*KEYS, *MOUSE):
        value = getattr(actions, name)
        column = xp.asarray(0 if value is None else value)
        if column.ndim == 2:
            column = column[:, 0]
        columns.append(xp.broadcast_to(column, (num_frames,)))
    scales = np.array([[1] * len(KEYS) + [1 / _MOUSE_SCALE] * len(MOUSE)], np.float32)
    return xp.stack(columns, axis=1).astype(np.float32) * scales


def action_windows(
    controls: Float[Array, "batch latents frames keys+mouse"],
) -> tuple[Float[Array, "batch latents window*frames keys"], Float[Array, "batch latents window*frames mouse"]]:
    """Returns the keys and the mouse movements that each latent sees. Before the first latent, they are zero."""
    num_latents = controls.shape[1]
    padded = jnp.pad(controls, ((0, 0), (_WINDOW - 1, 0), (0, 0), (0, 0)))
    windows = jnp.concatenate([padded[:, start : start + num_latents] for start in range(_WINDOW)], axis=2)
    return windows[..., : len(KEYS)], windows[..., len(KEYS) :]
