"""Derives the channels that follow from an episode's states: the camera, jaxworld's frames and the captions."""

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxworld.core.attributes import VIEW_HEIGHT
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.record.captions import make_captions, visible_entities
from jaxworld.record.config import FRAME_CHANNELS
from jaxworld.render.renderer import MIN_EYE_HEIGHT
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.recorded import map_recorded_states, render_recorded_states


def add_channels(world: World, template: State, episode: Fields, channels: tuple[str, ...]) -> Fields:
    """Returns the episode with the channels that it lacks, all from the first player's point of view.

    Args:
        world: The world that was played.
        template: Any state of that world, for the leaves that the episode does not hold.
        episode: The episode's fields, with its states. Frames that it already has are kept.
        channels: The channels to store. The states are dropped unless "state" is among them.
    """
    states = {name: values for name, values in episode.items() if name.startswith("state/")}
    result = {name: values for name, values in episode.items() if "state" in channels or name not in states}
    if "camera" in channels:
        result["camera"] = _camera_poses(world, states)
    if missing_frames := tuple(name for name in channels if name in FRAME_CHANNELS and name not in episode):
        result |= render_recorded_states(world, template, states, missing_frames)
    if "caption" in channels:
        visible = map_recorded_states(_visibility, world, template, states)["visible"]
        result["caption"] = make_captions(world, states, visible)
    return result


def _camera_poses(world: World, states: Fields) -> Float[np.ndarray, "rows 5"]:
    """Returns the x, y and z of the first player's eye, and its yaw and pitch."""
    position = states["state/entities/position"][:, 0]
    yaw = states["state/entities/yaw"][:, 0]
    pitch = states["state/entities/pitch"][:, 0]
    eye_offset = states["state/entities/attributes/eye_offset"][:, 0]
    view_height = states.get(f"state/entities/attributes/{VIEW_HEIGHT.name}")
    if view_height is None:
        eye_z = position[:, 2] + (eye_offset + np.asarray(world.params["renderer/eye_height"]))
    else:
        lowest = states["state/entities/floor"][:, 0] + MIN_EYE_HEIGHT
        eye_z = np.maximum(position[:, 2] + view_height[:, 0] + eye_offset, lowest)
    return np.column_stack([position[:, :2], eye_z, yaw, pitch])


@jax.jit
def _visibility(world: World, template: State, fields: Fields) -> dict[str, Array]:
    return {"visible": lax.map(lambda state: visible_entities(world, state), states_of(fields, template))}
