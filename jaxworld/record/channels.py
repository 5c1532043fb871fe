"""The channels that follow from an episode's states: the camera, our frames and the captions."""

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.record.captions import captions_of, in_view
from jaxworld.record.config import FRAMES
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.recorded import drawn_channels, for_rows


def with_channels(world: World, like: State, episode: Fields, channels: tuple[str, ...]) -> Fields:
    """Adds those that are missing, all of them the first player's, and drops the state unless it is one."""
    states = {name: field for name, field in episode.items() if name.startswith("state/")}
    made: Fields = {}
    if "camera" in channels:
        position, yaw, pitch = (states[f"state/entities/{name}"][:, 0] for name in ("position", "yaw", "pitch"))
        lift = states["state/entities/attributes/eye_offset"][:, 0] + np.asarray(world.params["renderer/eye_height"])
        made["camera"] = np.column_stack([position[:, :2], position[:, 2] + lift, yaw, pitch])
    if frames := tuple(name for name in channels if name in FRAMES and name not in episode):
        made |= drawn_channels(world, like, states, frames)
    if "caption" in channels:
        made["caption"] = captions_of(world, states, for_rows(_viewing, world, like, states)["visible"])
    return {name: field for name, field in episode.items() if "state" in channels or name not in states} | made


@jax.jit
def _viewing(world: World, like: State, fields: Fields) -> dict[str, Array]:
    return {"visible": lax.map(lambda state: in_view(world, state), states_of(fields, like))}
