"""The state of play: the current state, the history that it can be rewound through, and its recorder."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxworld.backend.resources import tree_bytes
from jaxworld.core.action import Action
from jaxworld.core.frame import Frame
from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.play.compiled_world import CompiledWorld
from jaxworld.play.recorder import PlayRecorder

MAX_HISTORY_TICKS = 60 * TICKS_PER_SECOND
MAX_HISTORY_BYTES = 2**28
_REWARD_DISPLAY_TICKS = 2 * TICKS_PER_SECOND
_MAX_DISPLAYED_REWARDS = 5


class Snapshot(NamedTuple):
    """One entry of the history."""

    state: State
    returns: Float[np.ndarray, " players"]  # of the episode so far
    # The rewards that the page still shows, each with its tick. They leave out the living reward.
    recent_rewards: tuple[tuple[int, Float[np.ndarray, " players"]], ...] = ()

    @property
    def ended(self) -> bool:
        """Whether the episode is terminated or truncated."""
        return bool(self.state.terminated) or bool(self.state.truncated)


class Game:
    """Steps one compiled world, and keeps recent snapshots for rewinding.

    Attributes:
        current: The snapshot that is shown.
        ticks_played: All ticks that were simulated, over all episodes. Rewinding does not lower it.
        jumps: How often the state has changed other than by a tick, as by a rewind, an edit or a load. Whatever keeps a
            recurrent state resets that when this count changes.
        ticks_ahead: The snapshots after the current one. They are dropped when the game goes on from here.
    """

    def __init__(self, compiled: CompiledWorld, seed: int) -> None:
        self.compiled = compiled
        self.seed = seed
        self.recorder: PlayRecorder | None = None
        self.ticks_played = 0
        self.jumps = 0
        self.ticks_ahead = 0
        self.current = Snapshot(compiled.reset(seed), np.zeros(compiled.world.players))
        history_ticks = min(MAX_HISTORY_BYTES // tree_bytes(self.current.state), MAX_HISTORY_TICKS)
        self._history = collections.deque([self.current], maxlen=history_ticks + 1)
        self._frame_cache: dict[int, Frame] = {}  # of the current state, by player

    @property
    def ticks_behind(self) -> int:
        """The number of snapshots before the current one."""
        return len(self._history) - 1 - self.ticks_ahead

    def frame(self, player: int) -> Frame:
        """Returns what a player sees now. Tabs and agents share one rendering."""
        if player not in self._frame_cache:
            self._frame_cache[player] = self.compiled.render(self.current.state, player)
        return self._frame_cache[player]

    def step(self, action: Action) -> None:
        """Simulates one tick."""
        previous = self.current
        state = self.compiled.step(previous.state, action)
        reward = np.asarray(state.reward)
        tick = int(state.tick)
        recent = [(when, amount) for when, amount in previous.recent_rewards if tick - when < _REWARD_DISPLAY_TICKS]
        event_reward = np.where(reward != 0, reward - self.compiled.living_reward, 0)
        if np.any(event_reward):
            recent.append((tick, event_reward))
        self._push(Snapshot(state, previous.returns + reward, tuple(recent[-_MAX_DISPLAYED_REWARDS:])))
        self.ticks_played += 1
        if self.recorder and not state.overflow:
            self.recorder.add(previous.state, action, state)
            if self.current.ended:
                self.recorder.end_episode()

    def seek(self, ticks: int) -> None:
        """Moves through the history, backwards for negative `ticks`, and stops at either end."""
        ticks_ahead = min(max(self.ticks_ahead - ticks, 0), len(self._history) - 1)
        if ticks_ahead != self.ticks_ahead:
            self.ticks_ahead = ticks_ahead
            self._restore_from_history()

    def set_state(self, state: State) -> None:
        """Goes on from an edited state, with the same returns."""
        self._note_jump()
        self._push(self.current._replace(state=state))

    def load(self, state: State, returns: Sequence[float] | None = None) -> None:
        """Goes on from another episode's state. Without `returns`, they start at 0."""
        self._note_jump()
        self._push(Snapshot(state, np.zeros_like(self.current.returns) + (returns or 0)))

    def restart(self) -> None:
        """Starts a new episode with the next seed."""
        self.seed = (self.seed + 1) % 2**32
        self.load(self.compiled.reset(self.seed))

    def change_stages(self, compiled: CompiledWorld) -> None:
        """Goes on from the same state, in the same world with other stages."""
        self.compiled = compiled
        self._restore_from_history()

    def stop_recording(self) -> None:
        """Writes what has been recorded, if anything, and records no more."""
        if self.recorder:
            self.recorder.end_episode()
        self.recorder = None

    def restart_in(self, compiled: CompiledWorld) -> "Game":
        """Returns a new game with the same seed in a changed world. Players keep their places where there is room."""
        game = Game(compiled, self.seed)
        old_state = self.current.state
        state = game.current.state
        players = compiled.world.players
        if not self.current.ended and players == len(old_state.reward) and int(old_state.level) == int(state.level):
            positions = np.asarray(old_state.entities.position)
            yaws = np.asarray(old_state.entities.yaw)
            for player in range(players):
                x, y, _ = positions[player]
                state = compiled.place(state, player, x, y, None, yaws[player]) or state
            game.set_state(state)
        game.ticks_played = self.ticks_played
        game.jumps = self.jumps + 1
        return game

    def _restore_from_history(self) -> None:
        self._note_jump()
        snapshot = self._history[self.ticks_behind]
        self.current = snapshot._replace(state=self.compiled.adopt(snapshot.state))  # it may be from other stages
        self._frame_cache = {}

    def _push(self, snapshot: Snapshot) -> None:
        for _ in range(self.ticks_ahead):
            self._history.pop()
        self._history.append(snapshot)
        self.current = snapshot
        self.ticks_ahead = 0
        self._frame_cache = {}

    def _note_jump(self) -> None:
        self.jumps += 1
        if self.recorder:
            self.recorder.end_episode()
