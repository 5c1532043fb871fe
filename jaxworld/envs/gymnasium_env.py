"""What `gymnasium.make` and `gymnasium.make_vec` return."""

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

from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.envs.task import GymnasiumTask, Observation, as_seed, require_reset, row_of, single_task
from jaxworld.envs.vector import Report
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.validation import as_count

Flags = Bool[np.ndarray, " worlds"]


class SingleEnv(gymnasium.Env[Observation, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": TICKS_A_SECOND}  # noqa: RUF012 (Gymnasium's own declaration)

    def __init__(self, **options: Any) -> None:
        self._task = task = single_task(options)
        self.world, self.game_variables = task.world, task.variables
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.metadata, self.render_mode = task.metadata, task.render_mode
        self._screen: UInt8[np.ndarray, "height width 3"] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        level = self._task.level(options)
        super().reset(seed=as_seed(seed))
        return self._take(self._task.run(None, {0: self.np_random}, level))

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        require_reset(self._screen)
        report = self._task.run(self._task.held(action, ()), {})
        observation, info = self._take(report)
        return observation, float(report.reward[0]), bool(report.terminated[0]), bool(report.truncated[0]), info

    def render(self) -> Any:
        return None if self.render_mode is None else require_reset(self._screen).copy()

    def _take(self, report: Report) -> tuple[Observation, dict[str, Any]]:
        self._screen = report.observation["screen"][0].copy()
        return row_of(report.observation, 0), {"level": int(report.level[0])}


class BatchedEnv(VectorEnv):
    """Behaves as a `SyncVectorEnv` of single ones does, seeds included."""

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        self.num_envs, self._mode = as_count(num_envs, "num_envs"), _as_mode(autoreset_mode)
        self._task = task = GymnasiumTask(self.num_envs, **options)
        self.world, self.game_variables = task.world, task.variables
        self.single_observation_space, self.single_action_space = task.observation_space, task.action_space
        self.observation_space = batch_space(task.observation_space, self.num_envs)
        self.action_space = batch_space(task.action_space, self.num_envs)
        self.metadata, self.render_mode = task.metadata | {"autoreset_mode": self._mode}, task.render_mode
        self._randoms = [seeding.np_random()[0] for _ in range(self.num_envs)]
        self._last: Report | None = None
        self._max_steps = math.inf if max_episode_steps is None else as_count(max_episode_steps, "max_episode_steps")
        self._steps = np.zeros(self.num_envs, int)  # of each world's episode

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        level, seeds = self._task.level(options, ("reset_mask",)), self._seeds(seed)
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise JaxworldValueError(f"reset_mask must be bool[{self.num_envs}], not {mask.dtype}{list(mask.shape)}")
        if not mask.all():
            require_reset(self._last)
        super().reset(seed=seeds[0])
        for index in np.flatnonzero(mask):
            if seeds[index] is not None:
                self._randoms[index] = seeding.np_random(seeds[index])[0]
        self._last = report = self._run(None, mask, level)
        return self._observation(), _info(report, mask)

    def step(self, actions: Any) -> tuple[Observation, Float[np.ndarray, " worlds"], Flags, Flags, dict[str, Any]]:
        last, held = require_reset(self._last), self._task.held(actions, (self.num_envs,))
        waiting = last.terminated | last.truncated
        if self._mode == AutoresetMode.DISABLED and waiting.any():
            raise JaxworldValueError(
                f"world {waiting.argmax()} has ended. Reset it with options={{'reset_mask': ...}}."
            )
        self._last = report = self._run(held, waiting)
        ended, extra = report.terminated | report.truncated, {}
        if self._mode == AutoresetMode.SAME_STEP and ended.any():
            finals = np.full(self.num_envs, None, object)
            finals[ended] = [row_of(report.observation, index) for index in np.flatnonzero(ended).tolist()]
            extra = {"final_obs": finals, "_final_obs": ended, "final_info": _info(report, ended), "_final_info": ended}
            self._last = self._run(None, ended)
        info = _info(self._last, np.ones(self.num_envs, bool)) | extra
        return self._observation(), report.reward.astype(float), report.terminated.copy(), report.truncated.copy(), info

    def render(self) -> Any:
        return None if self.render_mode is None else tuple(require_reset(self._last).observation["screen"].copy())

    def _observation(self) -> Observation:
        """A copy, which the caller may change."""
        return {name: field.copy() for name, field in require_reset(self._last).observation.items()}

    def _run(
        self, held: Bool[np.ndarray, "worlds buttons"] | None, restarts: Flags, level: int | None = None
    ) -> Report:
        generators = {int(index): self._randoms[index] for index in np.flatnonzero(restarts)}
        report = self._task.run(held, generators, level)
        self._steps = np.where(restarts, 0, self._steps + (held is not None))
        return report._replace(truncated=report.truncated | (self._steps >= self._max_steps))

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None or isinstance(seed, numbers.Number):
            first = as_seed(seed)
            return [None if first is None else first + index for index in range(self.num_envs)]
        if np.shape(seed) != (self.num_envs,):
            raise JaxworldValueError(f"seed must be one whole number or a list of {self.num_envs}, not {seed!r:.80}")
        return [as_seed(one) for one in seed]


def _as_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """Takes "SameStep" and "same_step" alike."""
    name = mode.value if isinstance(mode, AutoresetMode) else str(mode).replace("_", "").replace("-", "")
    return AutoresetMode(match_name(name, [known.value for known in AutoresetMode], "autoreset_mode"))


def _info(report: Report, mask: Flags) -> dict[str, Any]:
    return {"level": np.where(mask, report.level, 0).astype(int), "_level": mask.copy()}
