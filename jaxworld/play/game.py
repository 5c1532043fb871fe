"""The state of play: the present, the recent past that it can be wound back to, and what is being recorded."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxworld.backend.resources import tree_bytes
from jaxworld.core.action import Action
from jaxworld.core.frame import Frame
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.play.programs import Programs
from jaxworld.play.recorder import Tape

MOST_MOMENTS, MOST_HISTORY_BYTES = 60 * TICKS_A_SECOND, 2**28
_REWARD_TICKS, _MAX_REWARDS = 2 * TICKS_A_SECOND, 5  # for how long a reward is shown, and how many are


class Moment(NamedTuple):
    state: State
    returns: Float[np.ndarray, " players"]
    rewards: tuple[tuple[int, Float[np.ndarray, " players"]], ...] = ()  # recent ones, by tick, less living_reward

    @property
    def ended(self) -> bool:
        return bool(self.state.terminated) or bool(self.state.truncated)


class Game:
    def __init__(self, programs: Programs, seed: int) -> None:
        self.programs, self.seed = programs, seed
        self.tape: Tape | None = None
        self.played = 0  # ticks in all
        self.jumps = 0  # changes of the present that were not a tick; whatever has a memory starts again
        self.ahead = 0  # moments that were rewound, and stay until something else happens
        self.now = self._beginning()
        most = min(MOST_HISTORY_BYTES // tree_bytes(self.now.state), MOST_MOMENTS)
        self._history = collections.deque([self.now], most + 1)
        self._frames: dict[int, Frame] = {}

    @property
    def behind(self) -> int:
        return len(self._history) - 1 - self.ahead

    def frame(self, player: int) -> Frame:
        if player not in self._frames:
            self._frames[player] = self.programs.render(self.now.state, player)
        return self._frames[player]

    def advance(self, action: Action) -> None:
        before = self.now
        state = self.programs.step(before.state, action)
        reward, tick = np.asarray(state.reward), int(state.tick)
        earned = np.where(reward != 0, reward - self.programs.living_reward, 0)
        rewards = [(when, amount) for when, amount in before.rewards if tick - when < _REWARD_TICKS]
        rewards += [(tick, earned)] * bool(np.any(earned))
        self._push(Moment(state, before.returns + reward, tuple(rewards[-_MAX_REWARDS:])))
        self.played += 1
        if self.tape and not state.overflow:
            self.tape.add(before.state, action, state)
            if self.now.ended:
                self.tape.cut()

    def seek(self, ticks: int) -> None:
        if (ahead := min(max(self.ahead - ticks, 0), len(self._history) - 1)) != self.ahead:
            self.ahead = ahead
            self._revisit()

    def edit(self, state: State) -> None:
        self._jump()
        self._push(self.now._replace(state=state))

    def load(self, state: State, returns: Sequence[float] | None = None) -> None:
        self._jump()
        self._push(Moment(state, np.zeros_like(self.now.returns) + (returns or 0)))

    def restart(self) -> None:
        self.seed = (self.seed + 1) % 2**32
        self.load(self._beginning().state)

    def restage(self, programs: Programs) -> None:
        self.programs = programs
        self._revisit()

    def stop_tape(self) -> None:
        if self.tape:
            self.tape.cut()
        self.tape = None

    def sequel(self, programs: Programs) -> "Game":
        """The same episode from its start, in a changed world. Players stay where they are if there is still room."""
        game, old = Game(programs, self.seed), self.now.state
        state, players = game.now.state, programs.world.players
        if not self.now.ended and players == len(old.reward) and int(old.level) == int(state.level):
            positions, yaws = np.asarray(old.entities.position), np.asarray(old.entities.yaw)
            for player in range(players):
                x, y, _ = positions[player]
                state = programs.move(state, player, x, y, None, yaws[player]) or state
            game.edit(state)
        game.played, game.jumps = self.played, self.jumps + 1
        return game

    def _beginning(self) -> Moment:
        return Moment(self.programs.reset(self.seed), np.zeros(self.programs.world.players))

    def _revisit(self) -> None:
        self._jump()
        moment = self._history[self.behind]
        self.now, self._frames = moment._replace(state=self.programs.adopt(moment.state)), {}

    def _push(self, moment: Moment) -> None:
        for _ in range(self.ahead):
            self._history.pop()
        self._history.append(moment)
        self.now, self.ahead, self._frames = moment, 0, {}

    def _jump(self) -> None:
        self.jumps += 1
        if self.tape:
            self.tape.cut()
