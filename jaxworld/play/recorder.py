"""Records what is played. Each unbroken run of ticks becomes one episode of the recording."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.core.action import Action
from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.play.compiled_world import CompiledWorld
from jaxworld.record.channels import add_channels
from jaxworld.record.config import FRAME_CHANNELS
from jaxworld.record.provenance import describe_params
from jaxworld.storage.recordings.states import fields_of
from jaxworld.storage.recordings.writer import Recorder
from jaxworld.worlds.make import DEFAULT_RESOLUTION

MAX_EPISODE_TICKS = 120 * TICKS_PER_SECOND  # an episode is buffered in memory, so a longer one is split


class PlayRecorder:
    """Buffers the current episode's states and actions. Its frames are rendered when it is written.

    Args:
        path: The recording's folder.
        compiled: The world that is played.
        about: The recording's `about`, to which the world's and the frames' details are added.
        channels: What to keep besides actions, rewards and endings.
        submit_write: Runs a function off the game thread, in order. That writes an episode, and returns their count.
    """

    def __init__(
        self,
        path: Path,
        compiled: CompiledWorld,
        about: dict[str, Any],
        channels: tuple[str, ...],
        submit_write: Callable[[Callable[[], int]], None],
    ) -> None:
        self.path = path
        self.ticks = 0  # recorded so far, in all episodes
        self._example_state = compiled.example_state
        self._channels = channels
        self._submit_write = submit_write
        self._render_world = compiled.stageless_world.with_resolution(DEFAULT_RESOLUTION)
        world = compiled.world
        self._about = about | {
            "fingerprint": world.fingerprint,
            "kinds": world.kinds.names,
            "engine": "jaxworld",
            "dynamics": world.dynamics,
            "params": describe_params(world),
            "channels": channels,
            "repeat": 1,
            "options": about["options"] | {"resolution": DEFAULT_RESOLUTION},
        }
        if set(channels) & set(FRAME_CHANNELS):
            self._about["resolution"] = DEFAULT_RESOLUTION
        self._states: list[State] = []
        self._actions: list[Action] = []

    def add(self, state: State, action: Action, next_state: State) -> None:
        """Adds one transition."""
        if not self._states:
            self._states.append(state)
        self._states.append(next_state)
        self._actions.append(action)
        self.ticks += 1
        if len(self._actions) == MAX_EPISODE_TICKS:
            self.end_episode()

    def end_episode(self) -> None:
        """Submits the buffered episode, if there is one, to be written."""
        if not self._actions:
            return
        last_action = jax.tree.map(np.zeros_like, self._actions[0])  # none is taken in the last state
        self._submit_write(functools.partial(self._write, self._states, [*self._actions, last_action]))
        self._states = []
        self._actions = []

    def _write(self, states: list[State], actions: list[Action]) -> int:
        """Writes an episode, and returns how many the recording then has."""
        # NumPy cannot stack PRNG keys, so they are stacked as raw data.
        keys = jax.random.wrap_key_data(_stack([jax.random.key_data(state.key) for state in states]))
        trajectory = _stack([state.replace(key=None) for state in states]).replace(key=keys)
        episode = fields_of(trajectory, _stack(actions))
        recorder = Recorder(self.path, self._about)
        recorder.add(add_channels(self._render_world, self._example_state, episode, self._channels))
        return len(recorder)


def _stack(trees: list[Any]) -> Any:
    """Stacks with NumPy, since JAX would compile once for each length."""
    return jax.tree.map(lambda *leaves: np.stack([np.asarray(leaf) for leaf in leaves]), *trees)
