"""Actions as the video model reads them: in groups of one latent's frames, through a sliding window."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxworld.core.action import Action

KEYS = ("forward", "strafe", "turn", "jump", "crouch", "sprint", "attack", "use")
MOUSE = ("yaw", "pitch")
GROUPS = 3  # that a latent sees: its own, and two before
_BRISK = 0.04  # radians a tick

Controls = Float[Array, "*frames keys+mouse"]


def controls_of(actions: Action, frames: int, xp: Any = jnp) -> Controls:
    """Each field is None, a scalar, or has a row for each frame, of which the first player's is read."""
    columns = [xp.asarray(0 if (value := getattr(actions, name)) is None else value) for name in (*KEYS, *MOUSE)]
    columns = [xp.broadcast_to(column[:, 0] if column.ndim == 2 else column, (frames,)) for column in columns]
    scales = np.array([[1] * len(KEYS) + [1 / _BRISK] * len(MOUSE)], np.float32)
    return xp.stack(columns, axis=1).astype(np.float32) * scales


def windows_of(
    controls: Float[Array, "batch latents frames keys+mouse"],
) -> tuple[Float[Array, "batch latents groups*frames keys"], Float[Array, "batch latents groups*frames mouse"]]:
    """Before the first latent, nothing is pressed."""
    padded, latents = jnp.pad(controls, ((0, 0), (GROUPS - 1, 0), (0, 0), (0, 0))), controls.shape[1]
    windows = jnp.concatenate([padded[:, age : age + latents] for age in range(GROUPS)], axis=2)
    return windows[..., : len(KEYS)], windows[..., len(KEYS) :]
