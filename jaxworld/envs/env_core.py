"""What the Gymnasium and PettingZoo environments share: their options, spaces, actions and seeding."""

import copy
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool

from jaxworld.backend.forking import is_forked, require_threads
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.core.world import World
from jaxworld.envs.env import require_one_player
from jaxworld.envs.game_variables import match_variables
from jaxworld.envs.world_batch import BatchInput, BatchOutput, WorldBatch
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.validation import as_count
from jaxworld.worlds.formats.cfg import read_game_variables
from jaxworld.worlds.make import make
from jaxworld.worlds.task_files import find_vizdoom_config

T = TypeVar("T")
Observation = dict[str, np.ndarray]

_MAX_DISCRETE_ACTIONS = 2**16

# The spaces of the last single environment that was made, by its options. See `make_single_core`.
_last_single_core: dict[str, "EnvCore"] = {}


class EnvCore:
    """A batch of worlds with the action and observation spaces of ViZDoom's own Gymnasium wrapper.

    Args:
        num_worlds: The size of the batch.
        multiplayer: Whether a world may have several players.
        source: A world, or a name or a file for `jw.make`.
        frame_skip: The number of ticks in a step.
        max_buttons_pressed: The actions are `Discrete`, over the sets of at most this many buttons. With 0 they are
            `MultiBinary`.
        game_variables: The names of the game variables to observe. By default they are those that the .cfg lists.
        render_mode: None or "rgb_array".
        **make_options: The options of `jw.make`.
    """

    def __init__(
        self,
        num_worlds: int,
        multiplayer: bool = False,
        /,
        source: World | str | os.PathLike[str] | None = None,
        frame_skip: int = 1,
        max_buttons_pressed: int = 1,
        game_variables: Sequence[str] | None = None,
        render_mode: str | None = None,
        **make_options: Any,
    ) -> None:
        frame_skip = as_count(frame_skip, "frame_skip")
        max_buttons_pressed = as_count(max_buttons_pressed, "max_buttons_pressed", least=0)
        self.num_worlds = num_worlds
        self.render_mode = None if render_mode is None else match_name(str(render_mode), ["rgb_array"], "render_mode")
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": TICKS_PER_SECOND / frame_skip}
        self.world = _make_world(source, make_options)
        if not multiplayer:
            require_one_player(self.world, "Gymnasium")
        self.game_variables = _select_game_variables(self.world, source, game_variables)

        num_buttons = len(self.world.buttons)
        self.action_space: spaces.Space[Any]
        self._action_table: Bool[np.ndarray, "actions buttons"] | None
        if max_buttons_pressed == 0 and num_buttons > 0:  # Gymnasium has no empty MultiBinary
            self._action_table = None
            self.action_space = spaces.MultiBinary(num_buttons)
        else:
            self._action_table = _make_action_table(num_buttons, max_buttons_pressed)
            self.action_space = spaces.Discrete(len(self._action_table))
        self.observation_space = _make_observation_space(self.world, self.game_variables)
        self._batch = WorldBatch(self.world, num_worlds, frame_skip, self.game_variables)

    def without_world(self) -> "EnvCore":
        """Returns a copy that has the spaces but cannot be stepped, and so keeps no world in memory."""
        stub = copy.copy(self)
        vars(stub).update(world=None, _batch=None)
        return stub

    def decode_actions(self, actions: Any, batch_shape: tuple[int, ...]) -> Bool[np.ndarray, "*batch buttons"]:
        """Checks actions against the action space, and returns the buttons that they press.

        `batch_shape` is empty for a single action.
        """
        array = np.asarray(actions)
        expected_shape = (*batch_shape, *(self.action_space.shape or ()))
        limit = 2 if self._action_table is None else len(self._action_table)
        if not _is_integral(array) or array.shape != expected_shape or array.min() < 0 or array.max() >= limit:
            expected = f"{self.num_worlds} actions, each" if batch_shape else "an action"
            raise JaxworldValueError(f"step takes {expected} in {self.action_space}, not {actions!r:.120}")
        return array.astype(bool) if self._action_table is None else self._action_table[array.astype(int)]

    def parse_level(self, options: Mapping[str, Any] | None, other_options: tuple[str, ...] = ()) -> int | None:
        """Checks the `options` of a reset, and returns the level that they ask for, if any.

        Args:
            options: The argument of `reset`.
            other_options: The names that are allowed besides "level".
        """
        require_threads()  # every reset starts here, so a forked worker fails before it reads its missing world
        allowed = ("level", *other_options)
        by_name = {match_name(str(name), allowed, "reset option"): value for name, value in (options or {}).items()}
        level = by_name.get("level")
        if level is not None and (np.ndim(level) or level not in self.world.levels):
            raise JaxworldValueError(
                f"{self.world.name} has no level {level!r}. It has {join_names(self.world.levels)}."
            )
        return level

    def advance(
        self,
        pressed: Bool[np.ndarray, "*batch buttons"] | None,
        reset_rngs: Mapping[int, np.random.Generator],
        level: int | None = None,
    ) -> BatchOutput:
        """Steps every world, and then resets some of them.

        Args:
            pressed: The buttons of every player of every world. With None, no world takes a step.
            reset_rngs: For each world to reset, its index and the generator that draws its seed and level.
            level: The level for those worlds. By default, each draws its own.
        """
        reset_mask = np.zeros(self.num_worlds, bool)
        seeds = np.zeros(self.num_worlds, np.uint32)
        levels = np.zeros(self.num_worlds, np.int32)
        for index, rng in reset_rngs.items():
            reset_mask[index] = True
            seeds[index] = rng.integers(2**32)
            levels[index] = self.world.levels[rng.integers(len(self.world.levels))] if level is None else level
        if pressed is not None:
            pressed = pressed.reshape(self.num_worlds, self.world.players, len(self.world.buttons))
        return self._batch.advance(BatchInput(pressed, reset_mask, seeds, levels))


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


def _make_world(source: Any, make_options: dict[str, Any]) -> World:
    if source is None:
        raise JaxworldValueError(
            'this id needs a source, as in gymnasium.make("jaxworld/World-v0", source="game.toml")'
        )
    if not isinstance(source, World):
        return make(source, **make_options)
    if make_options:
        raise JaxworldValueError(
            f"{source.name} is already made, so pass {join_names(make_options)} to jw.make instead."
        )
    return source


def _select_game_variables(world: World, source: Any, names: Any) -> tuple[str, ...]:
    """Returns the game variables that the user named, or else those of the source's .cfg, if it has one."""
    if names is None:
        cfg_path = None if isinstance(source, World) else find_vizdoom_config(source)
        return match_variables(world, read_game_variables(cfg_path), str(cfg_path)) if cfg_path else ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise JaxworldValueError(f'game_variables must be a list such as ["HEALTH", "AMMO2"], not {names!r}')
    return match_variables(world, names, "game_variables")


def _make_observation_space(world: World, game_variables: tuple[str, ...]) -> spaces.Space[Any]:
    boxes: dict[str, spaces.Space[Any]] = {"screen": spaces.Box(0, 255, (*world.resolution, 3), np.uint8)}
    if game_variables:
        limit = float(np.finfo(np.float32).max)
        boxes["gamevariables"] = spaces.Box(-limit, limit, (len(game_variables),), np.float32)
    return spaces.Dict(boxes)


def _make_action_table(num_buttons: int, max_pressed: int) -> Bool[np.ndarray, "actions buttons"]:
    """Lists every set of at most `max_pressed` buttons.

    The order is ViZDoom's, which counts in binary: no button, then the last button alone, and so on.
    """
    set_sizes = range(min(max_pressed, num_buttons) + 1)
    num_actions = sum(math.comb(num_buttons, size) for size in set_sizes)
    if num_actions > _MAX_DISCRETE_ACTIONS:
        raise JaxworldValueError(
            f"max_buttons_pressed={max_pressed} would make {num_actions:,} actions. Pass 0, for MultiBinary."
        )
    rows = []
    for size in set_sizes:
        for pressed in itertools.combinations(range(num_buttons), size):
            rows.append([button in pressed for button in range(num_buttons)])
    return np.array(sorted(rows), bool)


def _is_integral(array: np.ndarray) -> bool:
    """Returns whether an array holds booleans, integers, or floats with no fractional part."""
    if array.dtype.kind == "f":
        return bool(np.all(array == np.floor(array)))
    return array.dtype.kind in "biu"
