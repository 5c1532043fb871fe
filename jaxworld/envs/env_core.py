"""What the Gymnasium and PettingZoo environments share: their options, spaces, endings and seeding."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, UInt8

from jaxworld.backend.forking import is_forked, require_threads
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.core.world import World
from jaxworld.envs.actions import ActionDecoder
from jaxworld.envs.env import check_level, require_one_player
from jaxworld.envs.game_variables import match_variables, with_game_variables
from jaxworld.envs.settings import EnvSettings, read_env_settings
from jaxworld.envs.world_batch import BatchInput, BatchOutput, WorldBatch
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.render.renderer import BaseRenderer
from jaxworld.render.sectors.renderer import SectorRenderer
from jaxworld.validation import as_count
from jaxworld.worlds.build.assemble import assemble

T = TypeVar("T")
Observation = dict[str, np.ndarray]

_ENDINGS = ("vizdoom", "gymnasium")

# The spaces of the last single environment that was made, by its options. See `make_single_core`.
_last_single_core: dict[str, "EnvCore"] = {}


class EnvCore:
    """A batch of worlds with the action and observation spaces of ViZDoom's own Gymnasium wrapper.

    Args:
        num_worlds: The size of the batch.
        multiplayer: Whether a world may have several players.
        source: A world, or a name or a file for `jw.make`.
        frame_skip: The number of ticks in a step.
        max_buttons_pressed: The binary actions are `Discrete`, over the sets of at most this many buttons. With 0 they
            are `MultiBinary`.
        use_multi_binary_action_space: If False, `MultiDiscrete` takes the place of `MultiBinary`.
        game_variables: The names of the game variables to observe. By default they are those that the .cfg lists.
        render_mode: None or "rgb_array".
        endings: With "gymnasium", a timeout only truncates an episode, and the last observation is real. With
            "vizdoom", a timeout also terminates it, and the last observation is all zeros, as in ViZDoom's wrapper.
        treat_episode_timeout_as_truncation: If False, a timeout terminates an episode and does not truncate it.
        **options: The options of `jw.make`, and keys of a .cfg.
    """

    def __init__(
        self,
        num_worlds: int,
        multiplayer: bool = False,
        /,
        source: World | str | os.PathLike[str] | None = None,
        frame_skip: int = 1,
        max_buttons_pressed: int = 1,
        use_multi_binary_action_space: bool = True,
        game_variables: Sequence[str] | None = None,
        render_mode: str | None = None,
        endings: str = "gymnasium",
        treat_episode_timeout_as_truncation: bool = True,
        **options: Any,
    ) -> None:
        frame_skip = as_count(frame_skip, "frame_skip")
        self.num_worlds = num_worlds
        self.render_mode = None if render_mode is None else match_name(str(render_mode), ["rgb_array"], "render_mode")
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": TICKS_PER_SECOND / frame_skip}
        settings = read_env_settings(source, game_variables, options)
        self._ends_like_vizdoom = match_name(str(endings), _ENDINGS, "endings") == "vizdoom"
        self._timeout_truncates = bool(treat_episode_timeout_as_truncation)

        world = _make_world(settings)
        if not multiplayer:
            require_one_player(world, "Gymnasium")
        names = settings.observations.game_variables
        self.game_variables = match_variables(world, names, settings.variables_place) if names else ()
        self.world = with_game_variables(world, self.game_variables)

        observations = settings.observations._replace(game_variables=self.game_variables)
        self.observation_space = observations.make_space()
        self.actions = ActionDecoder(self.world.buttons, max_buttons_pressed, use_multi_binary_action_space)
        self._batch = WorldBatch(self.world, num_worlds, frame_skip, observations)

    def without_world(self) -> "EnvCore":
        """Returns a copy that has the spaces but cannot be stepped, and so keeps no world in memory."""
        stub = copy.copy(self)
        vars(stub).update(world=None, _batch=None)
        return stub

    def parse_levels(self, options: Mapping[str, Any] | None, other_options: tuple[str, ...] = ()) -> list[Any] | None:
        """Checks the `options` of a reset, and returns the level that they ask for in each world, if any.

        Args:
            options: The argument of `reset`. Its "level" is one for all worlds, or one for each.
            other_options: The names that are allowed besides "level".
        """
        require_threads()  # every reset starts here, so a forked worker fails before it reads its missing world
        allowed = ("level", *other_options)
        by_name = {match_name(str(name), allowed, "reset option"): value for name, value in (options or {}).items()}
        if by_name.get("level") is None:
            return None
        levels = np.asarray(by_name["level"])
        if levels.ndim == 0:
            return [check_level(self.world, levels.item())] * self.num_worlds
        if levels.shape != (self.num_worlds,):
            raise JaxworldValueError(
                f"level must be one number or a list of {self.num_worlds}, not shape {levels.shape}"
            )
        return [check_level(self.world, level) for level in levels.tolist()]

    def advance(
        self,
        buttons: Float[np.ndarray, "*batch buttons"] | None,
        reset_rngs: Mapping[int, np.random.Generator],
        chosen_levels: Sequence[int | None] | None = None,
    ) -> BatchOutput:
        """Steps every world, and then resets some of them.

        Args:
            buttons: The value of each button of every player of every world. With None, no world takes a step.
            reset_rngs: For each world to reset, its index and the generator that draws its seed and level.
            chosen_levels: The level of each world, if it is reset. Where there is none, the world draws its own.
        """
        reset_mask = np.zeros(self.num_worlds, bool)
        seeds = np.zeros(self.num_worlds, np.uint32)
        levels = np.zeros(self.num_worlds, np.int32)
        for index, rng in reset_rngs.items():
            reset_mask[index] = True
            seeds[index] = rng.integers(2**32)
            level = None if chosen_levels is None else chosen_levels[index]
            levels[index] = self.world.levels[rng.integers(len(self.world.levels))] if level is None else level
        if buttons is not None:
            buttons = buttons.reshape(self.num_worlds, self.world.players, len(self.world.buttons))
        output = self._batch.advance(BatchInput(buttons, reset_mask, seeds, levels))
        return self._report_endings(output)

    def _report_endings(self, output: BatchOutput) -> BatchOutput:
        """Applies `endings` and `treat_episode_timeout_as_truncation` to the episodes that have ended."""
        has_ended = output.terminated | output.truncated
        if not has_ended.any():
            return output
        if not self._timeout_truncates:
            output = output._replace(terminated=has_ended, truncated=np.zeros_like(has_ended))
        if not self._ends_like_vizdoom:
            return output
        observation = {name: array.copy() for name, array in output.observation.items()}
        for array in observation.values():
            array[has_ended.repeat(self.world.players)] = 0
        return output._replace(observation=observation, terminated=has_ended)


def make_single_core(options: dict[str, Any]) -> EnvCore:
    """Makes the core of a single environment. In a forked process, returns a stub whose reset raises.

    JAX cannot run in a forked process, such as a worker of `AsyncVectorEnv`. Gymnasium loses an error that a worker
    raises while it builds its environment, but passes on one from `reset`. It builds one environment in the parent
    first, so the workers can inherit that one's spaces and fail later, where the user sees why.
    """
    cache_key = repr(sorted(options.items()))
    if is_forked() and cache_key in _last_single_core:
        return _last_single_core[cache_key]
    core = EnvCore(1, **options)
    _last_single_core.clear()
    _last_single_core[cache_key] = core.without_world()
    return core


def check_seed(seed: Any) -> int | None:
    """Returns the seed of a reset as a non-negative integer, or None if there is none."""
    return None if seed is None else as_count(seed, "seed", least=0)


def require_reset(value: T | None) -> T:
    """Returns a value that `reset` sets, or raises if it is still None."""
    if value is None:
        raise JaxworldValueError("call reset first")
    return value


def select_observation(observations: Observation, index: int) -> Observation:
    """Returns a copy of one observation from a batch."""
    return {name: array[index].copy() for name, array in observations.items()}


def screen_to_rgb(
    screen: UInt8[np.ndarray, "*batch height width channels"],
) -> UInt8[np.ndarray, "*batch height width 3"]:
    """Returns a copy of a screen for `render`, with three channels even if it is greyscale."""
    return screen.repeat(3, axis=-1) if screen.shape[-1] == 1 else screen.copy()


def _make_world(settings: EnvSettings) -> World:
    source = settings.source
    world = source if isinstance(source, World) else assemble(source, settings.observations.resolution).world
    observations = settings.observations
    if (observations.has_depth or observations.has_labels) and not isinstance(world.renderer, BaseRenderer):
        raise JaxworldValueError(f"{world.name} has a learned renderer, which draws no depth buffer and no labels.")
    if observations.automap and not isinstance(world.renderer, SectorRenderer):
        raise JaxworldValueError(f"{world.name} has no automap, which needs a terrain of sectors and its renderer.")
    return world
