"""All the players of a world behind PettingZoo's parallel API."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, install_advice, listing, warn

try:
    from gymnasium import Space
    from gymnasium.utils import seeding
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise ImportError(f"this adapter needs {error.name}. {install_advice('envs')}.", name=error.name) from error

from jaxworld.envs.task import GymnasiumTask, Observation, as_seed, require_reset, row_of
from jaxworld.envs.vector import Report

Infos = dict[str, dict[str, Any]]


def parallel_env(source: World | str | os.PathLike[str], **options: Any) -> "PlayersEnv":
    """The players are "player_0", "player_1" and so on. The options are those of the Gymnasium ids and `jw.make`."""
    return PlayersEnv(source, **options)


class PlayersEnv(ParallelEnv):
    """A dead player stays among the `agents`, as it may come back. All leave together when the episode ends."""

    def __init__(self, source: World | str | os.PathLike[str], **options: Any) -> None:
        self._task = task = GymnasiumTask(1, True, source, **options)
        self.world, self.game_variables = task.world, task.variables
        self.metadata = task.metadata | {"name": task.world.name, "is_parallelizable": True}
        self.render_mode = task.render_mode
        self.possible_agents = [f"player_{number}" for number in range(task.world.players)]
        self.agents: list[str] = []
        # A space holds a generator, so each player has its own to seed.
        self.observation_spaces = {name: copy.deepcopy(task.observation_space) for name in self.possible_agents}
        self.action_spaces = {name: copy.deepcopy(task.action_space) for name in self.possible_agents}
        self._random = seeding.np_random()[0]
        self._last: Report | None = None

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[self._known(agent)]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Observation], Infos]:
        others = tuple(str(name) for name in options or {} if str(name).strip().casefold() != "level")
        if others:  # PettingZoo's contract lets any option through
            warn(f"reset ignores {listing(others)}. Its only option is level.")
        level = self._task.level(options, others)
        if seed is not None:
            self._random = seeding.np_random(as_seed(seed))[0]
        self.agents = list(self.possible_agents)
        return self._take(self._task.run(None, {0: self._random}, level))

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Observation], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        require_reset(self._last)
        if not self.agents:
            if actions:
                raise JaxworldValueError("the episode has ended. Call reset.")
            return {}, {}, {}, {}, {}
        names = self.possible_agents
        if not isinstance(actions, Mapping) or set(actions) != set(names):
            raise JaxworldValueError(
                f"step takes a dict with an action for each of {listing(names)}, not {actions!r:.120}"
            )
        report = self._task.run(np.stack([self._held(name, actions[name]) for name in names]), {})
        terminated, truncated = bool(report.terminated[0]), bool(report.truncated[0])
        if terminated or truncated:
            self.agents = []
        observations, infos = self._take(report)
        rewards = dict(zip(names, report.reward.tolist(), strict=True))
        return observations, rewards, dict.fromkeys(names, terminated), dict.fromkeys(names, truncated), infos

    def render(self) -> np.ndarray | None:
        """The players' screens, side by side."""
        if self.render_mode is None:
            return None
        return np.concatenate(require_reset(self._last).observation["screen"], axis=1)

    def _known(self, agent: str) -> str:
        if agent not in self.possible_agents:
            raise JaxworldValueError(
                f"{self.world.name} has no player {agent!r}. It has {listing(self.possible_agents)}."
            )
        return agent

    def _held(self, agent: str, action: Any) -> np.ndarray:
        try:
            return self._task.held(action, ())
        except JaxworldError as error:
            raise JaxworldValueError(f"{agent}: {error}") from None

    def _take(self, report: Report) -> tuple[dict[str, Observation], Infos]:
        self._last, names = report, self.possible_agents
        observations = {name: row_of(report.observation, number) for number, name in enumerate(names)}
        return observations, {name: {"level": int(report.level[0])} for name in names}
