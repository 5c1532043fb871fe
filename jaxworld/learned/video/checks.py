"""Checks the frames that a user gives to a renderer or a video model."""

from typing import Any

import numpy as np

from jaxworld.core.frame import Frame
from jaxworld.errors import JaxworldValueError


def check_frame(frame: Any, resolution: tuple[int, int], method: str) -> None:
    """Raises a `JaxworldValueError` unless `frame` is one `Frame` of that size. `method` is what it was given to."""
    if not isinstance(frame, Frame):
        raise JaxworldValueError(f"{method} takes a Frame from world.render, not {type(frame).__name__}")
    shape = np.shape(frame.depth)
    if shape != resolution or np.shape(frame.semantic) != shape:
        raise JaxworldValueError(
            f"this renderer draws one frame of {resolution} pixels, not shape {shape}. "
            f"Make the world with resolution={resolution}, and use jax.vmap for a batch."
        )


def check_frames(frames: Any, resolution: tuple[int, int], min_frames: int = 0) -> None:
    """Raises a `JaxworldValueError` unless `frames` holds at least `min_frames` uint8 RGB frames of that size."""
    shape = np.shape(frames)
    dtype = getattr(frames, "dtype", type(frames).__name__)
    if shape[1:] != (*resolution, 3) or dtype != np.uint8 or shape[0] < min_frames:
        at_least = f"at least {min_frames} " if min_frames else ""
        raise JaxworldValueError(
            f"expected {at_least}uint8 frames of shape [frames, {resolution[0]}, {resolution[1]}, 3], "
            f"not {dtype} of shape {shape}"
        )
