"""Trains `LearnedControl` on the first player's recorded turns."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.control import MAX_HELD_TICKS, TURN_SCALE, LearnedControl
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset, concatenate_rows, sample_batches, take_rows
from jaxworld.train.supervised.model import BatchMetrics

_ACTION_FIELDS = ("turn", "sprint", "yaw", "pitch")
_YAW = "state/entities/yaw"
_PITCH = "state/entities/pitch"
_FIELDS = (_YAW, _PITCH, *(f"action/{name}" for name in _ACTION_FIELDS))


class Turns(NamedTuple):
    """Ticks in which the player turns or tilts."""

    action: Action
    held: Int[Any, " n"]  # the ticks for which the turn key had been held before
    yaw_change: Float[Any, " n"]  # radians
    pitch_change: Float[Any, " n"]
    pitch: Float[Any, " n"]  # after the tick


class ControlSettings(ModelSettings):
    """`LearnedControl` is a few tables, so it has no width or depth to set."""

    synonyms: ClassVar[dict[str, str]] = {}


class ControlModel:
    """Trains `LearnedControl`. It implements `Model`."""

    Settings = ControlSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"small": {}, "full": {}}

    def __init__(self, settings: ControlSettings, data: Dataset) -> None:
        self._turns = functools.cache(_load_turns)
        pitch = self._turns(data).pitch
        self._pitch_range = jnp.array([pitch.min(initial=0), pitch.max(initial=0)], jnp.float32)

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[Turns]:
        """Yields batches of ticks."""
        return sample_batches(self._turns(data), batch_size, seed, start)

    def init(self, key: PRNGKeyArray) -> dict[str, Array]:
        """Returns weights with which the keys do nothing."""
        table = jnp.zeros(MAX_HELD_TICKS + 1, jnp.float32)
        return {"speed": jnp.float32(0), "walking": table, "running": table, "mouse": jnp.ones(2, jnp.float32)}

    def loss(self, weights: Any, batch: Turns, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the absolute error. It fits the median, which a frozen player or a teleport does not sway."""
        yaw_change, pitch_change = self.export(weights).predict(batch.action, batch.held)
        error = jnp.mean(abs(yaw_change - batch.yaw_change) + abs(pitch_change - batch.pitch_change))
        return error / TURN_SCALE, {"degrees": jnp.degrees(error)}

    def export(self, weights: Any) -> LearnedControl:
        """Returns the stage."""
        return LearnedControl(weights, self._pitch_range)


def _load_turns(data: Dataset) -> Turns:
    data.require(_FIELDS, repeat=1)
    parts = [
        _episode_turns(recording.episode(episode, list(_FIELDS)))
        for recording in data.recordings
        for episode in range(len(recording))
    ]
    turns = concatenate_rows(parts)
    if not len(turns.held):
        raise JaxworldValueError(f"{data.where}: in these recordings the player never turns")
    return turns


def _episode_turns(episode: Fields) -> Turns:
    actions = {name: episode[f"action/{name}"][:-1, 0] for name in _ACTION_FIELDS}
    yaw = episode[_YAW][:, 0]
    pitch = episode[_PITCH][:, 0]
    ticks = np.arange(len(yaw) - 1)
    is_held = actions["turn"] != 0
    held_after = ticks - np.maximum.accumulate(np.where(is_held, -1, ticks))
    held = np.minimum(np.append(0, held_after)[:-1], MAX_HELD_TICKS).astype(np.int32)
    yaw_change = (np.diff(yaw) + np.pi) % (2 * np.pi) - np.pi
    turns = Turns(Action(**actions), held, yaw_change, np.diff(pitch), pitch[1:])
    return take_rows(turns, is_held | (actions["yaw"] != 0) | (actions["pitch"] != 0))
