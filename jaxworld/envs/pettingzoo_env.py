"""A multiplayer world behind PettingZoo's parallel API."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, install_advice, join_names, warn

try:
    from gymnasium import Space
    from gymnasium.utils import seeding
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise ImportError(f"this adapter needs {error.name}. {install_advice('envs')}.", name=error.name) from error

from jaxworld.envs.env_core import EnvCore, Observation, check_seed, require_reset, screen_to_rgb, select_observation
from jaxworld.envs.world_batch import BatchOutput

Infos = dict[str, dict[str, Any]]


def parallel_env(source: World | str | os.PathLike[str], **options: Any) -> "PettingZooEnv":
    """Makes a PettingZoo parallel environment, in which each of a world's players is an agent.

    Args:
        source: A `jw.World`, or a name or a file for `jw.make`.
        **options: The options of the Gymnasium environments (such as `frame_skip`, `max_buttons_pressed` and
            `game_variables`), those of `jw.make`, and the keys of a .cfg.

    Returns:
        An environment whose agents are "player_0", "player_1" and so on. Each has the spaces of the Gymnasium
        environment. Bots are not agents.

    Raises:
        JaxworldError: If the source cannot be found, or an option is wrong.
    """
    return PettingZooEnv(source, **options)


class PettingZooEnv(ParallelEnv):
    """The environment that `parallel_env` returns.

    A dead player stays among the `agents`, as it may respawn. All agents leave together when the episode ends.

    Attributes:
        world: The `jw.World`.
        game_variables: The names of the entries of the "gamevariables" observation.
        possible_agents: The names of the players.
        agents: The same names during an episode, and an empty list otherwise.
    """

    def __init__(self, source: World | str | os.PathLike[str], **options: Any) -> None:
        self._core = EnvCore(1, True, source, **options)
        self.world = self._core.world
        self.game_variables = self._core.game_variables
        self.metadata = self._core.metadata | {"name": self.world.name, "is_parallelizable": True}
        self.render_mode = self._core.render_mode
        self.possible_agents = [f"player_{index}" for index in range(self.world.players)]
        self.agents: list[str] = []
        # A space holds a random generator, so each agent needs its own copy to seed.
        self.observation_spaces = {agent: copy.deepcopy(self._core.observation_space) for agent in self.possible_agents}
        self.action_spaces = {agent: copy.deepcopy(self._core.actions.space) for agent in self.possible_agents}
        self._rng = seeding.np_random()[0]
        self._latest: BatchOutput | None = None

    def observation_space(self, agent: str) -> Space[Any]:
        """Returns an agent's observation space."""
        self._check_agent(agent)
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        """Returns an agent's action space."""
        self._check_agent(agent)
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Observation], Infos]:
        """Starts an episode.

        Args:
            seed: Seeds the generator from which this and later episodes are drawn.
            options: "level" picks the level. Any other option is ignored with a warning, since PettingZoo's API test
                requires that unknown options are accepted.

        Returns:
            The observations and the infos, each by agent.
        """
        ignored = tuple(str(name) for name in options or {} if str(name).strip().casefold() != "level")
        if ignored:
            warn(f"reset ignores {join_names(ignored)}. Its only option is level.")
        levels = self._core.parse_levels(options, ignored)
        if seed is not None:
            self._rng = seeding.np_random(check_seed(seed))[0]
        self.agents = list(self.possible_agents)
        return self._observe(self._core.advance(None, {0: self._rng}, levels))

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Observation], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Repeats the agents' actions for `frame_skip` ticks.

        Args:
            actions: An action for every agent, by name.

        Returns:
            The observations, rewards, terminations, truncations and infos, each by agent.

        Raises:
            JaxworldValueError: If an action is missing or outside its space, or no episode is in progress.
        """
        require_reset(self._latest)
        if not self.agents:
            if actions:
                raise JaxworldValueError("the episode has ended. Call reset.")
            return {}, {}, {}, {}, {}
        agents = self.possible_agents
        if not isinstance(actions, Mapping) or set(actions) != set(agents):
            raise JaxworldValueError(
                f"step takes a dict with an action for each of {join_names(agents)}, not {actions!r:.120}"
            )
        buttons = np.stack([self._decode_action(agent, actions[agent]) for agent in agents])
        output = self._core.advance(buttons, {})

        terminated = bool(output.terminated[0])
        truncated = bool(output.truncated[0])
        if terminated or truncated:
            self.agents = []
        observations, infos = self._observe(output)
        rewards = dict(zip(agents, output.reward.tolist(), strict=True))
        return observations, rewards, dict.fromkeys(agents, terminated), dict.fromkeys(agents, truncated), infos

    def render(self) -> np.ndarray | None:
        """Returns the players' latest frames side by side, or None if there is no `render_mode`."""
        if self.render_mode is None:
            return None
        return np.concatenate(screen_to_rgb(require_reset(self._latest).observation["screen"]), axis=1)

    def _check_agent(self, agent: str) -> None:
        if agent not in self.possible_agents:
            raise JaxworldValueError(
                f"{self.world.name} has no player {agent!r}. It has {join_names(self.possible_agents)}."
            )

    def _decode_action(self, agent: str, action: Any) -> Float[np.ndarray, " buttons"]:
        try:
            return self._core.actions.decode(action)
        except JaxworldError as error:
            raise error.with_prefix(agent) from None

    def _observe(self, output: BatchOutput) -> tuple[dict[str, Observation], Infos]:
        """Keeps the output for `render`, and returns the observations and the infos."""
        self._latest = output
        agents = self.possible_agents
        observations = {agent: select_observation(output.observation, index) for index, agent in enumerate(agents)}
        infos = {agent: {"level": int(output.level[0])} for agent in agents}
        return observations, infos
