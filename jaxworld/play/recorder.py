"""Keeps what is played as a recording. Each unbroken stretch of ticks is an episode."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.core.action import Action
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.core.world import at_resolution
from jaxworld.play.programs import Programs
from jaxworld.record.channels import with_channels
from jaxworld.record.config import FRAMES
from jaxworld.record.provenance import params_about
from jaxworld.storage.recordings.states import fields_of
from jaxworld.storage.recordings.writer import Recorder
from jaxworld.worlds.options import USUAL_RESOLUTION

MOST_TICKS = 120 * TICKS_A_SECOND  # of an episode, which waits in memory


class Tape:
    """`later` is given each episode's write, to call in order and off the game's thread."""

    def __init__(
        self,
        path: Path,
        programs: Programs,
        about: dict[str, Any],
        channels: tuple[str, ...],
        later: Callable[[Callable[[], int]], None],
    ) -> None:
        self.path, self.ticks = path, 0
        self._like, self._channels, self._later = programs.like, channels, later
        self._scenery, world = at_resolution(programs.scenery, USUAL_RESOLUTION), programs.world
        self._about = about | {"fingerprint": world.fingerprint, "kinds": world.kinds.names, "engine": "jaxworld"}
        self._about |= {
            "params": params_about(world),
            "channels": channels,
            "repeat": 1,
            "options": about["options"] | {"resolution": USUAL_RESOLUTION},
        }
        self._about |= {"resolution": USUAL_RESOLUTION} if set(channels) & set(FRAMES) else {}
        self._states: list[State] = []
        self._actions: list[Action] = []

    def add(self, before: State, action: Action, after: State) -> None:
        self._states += [after] if self._states else [before, after]
        self._actions.append(action)
        self.ticks += 1
        if len(self._actions) == MOST_TICKS:
            self.cut()

    def cut(self) -> None:
        """Ends the episode, on whose last row no action is taken."""
        if self._actions:
            actions = [*self._actions, jax.tree.map(np.zeros_like, self._actions[0])]
            self._later(functools.partial(self._write, self._states, actions))
            self._states, self._actions = [], []

    def _write(self, states: list[State], actions: list[Action]) -> int:
        """Returns how many episodes the recording then has."""
        keys = jax.random.wrap_key_data(_stack([jax.random.key_data(state.key) for state in states]))
        episode = fields_of(_stack([state.replace(key=None) for state in states]).replace(key=keys), _stack(actions))
        recorder = Recorder(self.path, self._about)
        recorder.add(with_channels(self._scenery, self._like, episode, self._channels))
        return len(recorder)


def _stack(trees: list[Any]) -> Any:
    """On the host, since JAX would compile for each length."""
    return jax.tree.map(lambda *leaves: np.stack([np.asarray(leaf) for leaf in leaves]), *trees)
