"""The channels that follow from an episode's states: the camera, our frames and the captions."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxworld.core.spreading import compiler_options, frames_in_chunk
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.record.captions import captions_of, in_view
from jaxworld.record.plan import FRAMES
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of

_ROWS = 64  # in one call


def with_channels(world: World, like: State, episode: Fields, channels: tuple[str, ...]) -> Fields:
    """Adds those that are missing, all of them the first player's, and drops the state unless it is one."""
    states = {name: field for name, field in episode.items() if name.startswith("state/")}
    made: Fields = {}
    if "camera" in channels:
        position, yaw, pitch = (states[f"state/entities/{name}"][:, 0] for name in ("position", "yaw", "pitch"))
        lift = states["state/entities/attributes/eye_offset"][:, 0] + np.asarray(world.params["renderer/eye_height"])
        made["camera"] = np.column_stack([position[:, :2], position[:, 2] + lift, yaw, pitch])
    if frames := tuple(name for name in channels if name in FRAMES and name not in episode):
        made |= _for_rows(_drawing(frames), world, like, states)
    if "caption" in channels:
        made["caption"] = captions_of(world, states, _for_rows(_viewing, world, like, states)["visible"])
    return {name: field for name, field in episode.items() if "state" in channels or name not in states} | made


def _for_rows(program: Callable[..., dict[str, Array]], world: World, like: State, states: Fields) -> Fields:
    """Calls of one shape serve episodes of any length."""
    rows, made = len(states["state/tick"]), {}
    for start in range(0, rows, _ROWS):
        some = np.minimum(np.arange(start, start + _ROWS), rows - 1)
        for name, field in program(world, like, {name: field[some] for name, field in states.items()}).items():
            if name not in made:
                made[name] = np.empty((rows, *field.shape[1:]), field.dtype)
            made[name][start : start + _ROWS] = np.asarray(field)[: rows - start]
    return made


@functools.cache
def _drawing(names: tuple[str, ...]) -> Any:
    def draw(world: World, like: State, fields: Fields) -> dict[str, Array]:
        def channels(state: State) -> dict[str, Array]:
            frame = world.render(state)
            return {name: getattr(frame, name) for name in names}

        chunk = 1 << (min(frames_in_chunk(world.resolution), _ROWS).bit_length() - 1)
        return lax.map(channels, states_of(fields, like), batch_size=chunk)

    return jax.jit(draw, compiler_options=compiler_options())


@jax.jit
def _viewing(world: World, like: State, fields: Fields) -> dict[str, Array]:
    return {"visible": lax.map(lambda state: in_view(world, state), states_of(fields, like))}
