"""The environments that `gymnasium.make` and `gymnasium.make_vec` return for jaxworld's ids."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jaxtyping import Bool, Float, UInt8

from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.envs.env_core import (
    EnvCore,
    Observation,
    check_seed,
    make_single_core,
    require_reset,
    screen_to_rgb,
    select_observation,
)
from jaxworld.envs.world_batch import BatchOutput
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.validation import as_count

EnvMask = Bool[np.ndarray, " envs"]


class GymnasiumEnv(gymnasium.Env[Observation, Any]):
    """A single-player world as a Gymnasium environment, with the spaces of ViZDoom's own wrapper.

    Args:
        **options: `source`, the arguments of ViZDoom's wrapper, `game_variables`, `endings`, the options of `jw.make`
            and the keys of a .cfg.

    Attributes:
        world: The `jw.World`.
        game_variables: The names of the entries of the "gamevariables" observation.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": TICKS_PER_SECOND}  # noqa: RUF012 (as Gymnasium declares it)

    def __init__(self, **options: Any) -> None:
        self._core = make_single_core(options)
        self.world = self._core.world
        self.game_variables = self._core.game_variables
        self.observation_space = self._core.observation_space
        self.action_space = self._core.actions.space
        self.metadata = self._core.metadata
        self.render_mode = self._core.render_mode
        self._screen: UInt8[np.ndarray, "height width channels"] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Starts an episode, on the level `options["level"]` or else a random one. Returns `observation, info`."""
        levels = self._core.parse_levels(options)
        super().reset(seed=check_seed(seed))
        return self._observe(self._core.advance(None, {0: self.np_random}, levels))

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Repeats an action for `frame_skip` ticks. Returns `observation, reward, terminated, truncated, info`."""
        require_reset(self._screen)
        output = self._core.advance(self._core.actions.decode(action), {})
        observation, info = self._observe(output)
        return observation, float(output.reward[0]), bool(output.terminated[0]), bool(output.truncated[0]), info

    def render(self) -> Any:
        """Returns the latest frame, or None if there is no `render_mode`."""
        return None if self.render_mode is None else screen_to_rgb(require_reset(self._screen))

    def _observe(self, output: BatchOutput) -> tuple[Observation, dict[str, Any]]:
        """Keeps the frame for `render`, and returns the observation and the info."""
        self._screen = output.observation["screen"][0].copy()
        return select_observation(output.observation, 0), {"level": int(output.level[0])}


class GymnasiumVectorEnv(VectorEnv):
    """A vector env that steps all its worlds in one compiled program.

    It behaves as a `SyncVectorEnv` of single environments does, and gives the same episodes for the same seeds.

    Args:
        num_envs: The number of worlds.
        autoreset_mode: Gymnasium's "NextStep", "SameStep" or "Disabled".
        max_episode_steps: The number of steps after which an episode is truncated.
        **options: The options of a single environment.

    Attributes:
        world: The `jw.World`.
        game_variables: The names of the entries of the "gamevariables" observation.
    """

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        self.num_envs = as_count(num_envs, "num_envs")
        self._autoreset_mode = _parse_autoreset_mode(autoreset_mode)
        self._core = EnvCore(self.num_envs, **options)
        self.world = self._core.world
        self.game_variables = self._core.game_variables
        self.single_observation_space = self._core.observation_space
        self.single_action_space = self._core.actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = self._core.metadata | {"autoreset_mode": self._autoreset_mode}
        self.render_mode = self._core.render_mode

        self._rngs = [seeding.np_random()[0] for _ in range(self.num_envs)]
        self._latest: BatchOutput | None = None
        self._max_steps = math.inf if max_episode_steps is None else as_count(max_episode_steps, "max_episode_steps")
        self._episode_steps = np.zeros(self.num_envs, int)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Starts new episodes, and returns `observations, infos`.

        Args:
            seed: A seed for each world, or one number, to which each world adds its index.
            options: "level" is the level of these episodes: one for all worlds, or one for each. "reset_mask", a bool
                [num_envs] array, resets only some of the worlds.
        """
        levels = self._core.parse_levels(options, ("reset_mask",))
        seeds = self._expand_seed(seed)
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise JaxworldValueError(f"reset_mask must be bool[{self.num_envs}], not {mask.dtype}{list(mask.shape)}")
        if not mask.all():
            require_reset(self._latest)

        super().reset(seed=seeds[0])
        for index in np.flatnonzero(mask):
            if seeds[index] is not None:
                self._rngs[index] = seeding.np_random(seeds[index])[0]
        output = self._advance(None, mask, levels)
        return self._copy_observations(), _make_info(output, mask)

    def step(self, actions: Any) -> tuple[Observation, Float[np.ndarray, " envs"], EnvMask, EnvMask, dict[str, Any]]:
        """Steps every world. Returns `observations, rewards, terminations, truncations, infos`."""
        previous = require_reset(self._latest)
        buttons = self._core.actions.decode(actions, (self.num_envs,))
        needs_reset = previous.terminated | previous.truncated
        if self._autoreset_mode == AutoresetMode.DISABLED and needs_reset.any():
            raise JaxworldValueError(
                f"world {needs_reset.argmax()} has ended. Reset it with options={{'reset_mask': ...}}."
            )
        output = self._advance(buttons, needs_reset)

        done = output.terminated | output.truncated
        final_info = {}
        if self._autoreset_mode == AutoresetMode.SAME_STEP and done.any():
            final_info = _make_final_info(output, done)
            self._advance(None, done)
        info = _make_info(require_reset(self._latest), np.ones(self.num_envs, bool)) | final_info
        rewards = output.reward.astype(float)
        return self._copy_observations(), rewards, output.terminated.copy(), output.truncated.copy(), info

    def render(self) -> Any:
        """Returns a tuple of each world's latest frame, or None if there is no `render_mode`."""
        if self.render_mode is None:
            return None
        return tuple(screen_to_rgb(require_reset(self._latest).observation["screen"]))

    def _copy_observations(self) -> Observation:
        """Returns a copy of the latest observations, which the caller may change."""
        return {name: array.copy() for name, array in require_reset(self._latest).observation.items()}

    def _advance(
        self, buttons: Float[np.ndarray, "envs buttons"] | None, reset_mask: EnvMask, levels: list[Any] | None = None
    ) -> BatchOutput:
        """Steps the worlds unless `buttons` is None, resets some, applies the step limit, and keeps the result."""
        reset_rngs = {int(index): self._rngs[index] for index in np.flatnonzero(reset_mask)}
        output = self._core.advance(buttons, reset_rngs, levels)
        if buttons is not None:
            self._episode_steps += 1
        self._episode_steps[reset_mask] = 0
        self._latest = output._replace(truncated=output.truncated | (self._episode_steps >= self._max_steps))
        return self._latest

    def _expand_seed(self, seed: Any) -> list[int | None]:
        """Returns a seed for each world."""
        if seed is None or isinstance(seed, numbers.Number):
            first = check_seed(seed)
            return [None if first is None else first + index for index in range(self.num_envs)]
        if np.shape(seed) != (self.num_envs,):
            raise JaxworldValueError(f"seed must be one whole number or a list of {self.num_envs}, not {seed!r:.80}")
        return [check_seed(env_seed) for env_seed in seed]


def _parse_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """Accepts the enum, or its name in any spelling, such as "SameStep" or "same_step"."""
    name = mode.value if isinstance(mode, AutoresetMode) else str(mode).replace("_", "").replace("-", "")
    return AutoresetMode(match_name(name, [known.value for known in AutoresetMode], "autoreset_mode"))


def _make_info(output: BatchOutput, mask: EnvMask) -> dict[str, Any]:
    """Builds a vector env's info. By Gymnasium's convention, "_level" says which worlds have a "level"."""
    return {"level": np.where(mask, output.level, 0).astype(int), "_level": mask.copy()}


def _make_final_info(output: BatchOutput, done: EnvMask) -> dict[str, Any]:
    """Builds the entries of info in which same-step autoreset reports on the episodes that ended."""
    final_observations = np.full(len(done), None, object)
    for index in np.flatnonzero(done).tolist():
        final_observations[index] = select_observation(output.observation, index)
    return {
        "final_obs": final_observations,
        "_final_obs": done,
        "final_info": _make_info(output, done),
        "_final_info": done,
    }
