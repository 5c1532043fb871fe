"""What the Gymnasium and PettingZoo environments share: the options, the spaces and the draws for a reset."""

import copy
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool

from jaxworld.backend.forking import is_forked, require_threads
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.core.world import World
from jaxworld.envs.env import require_one_player
from jaxworld.envs.game_variables import match_variables
from jaxworld.envs.vector import Fleet, Orders, Report
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.validation import as_count
from jaxworld.worlds.formats.cfg import listed_variables
from jaxworld.worlds.make import make
from jaxworld.worlds.task_files import find_config

_MOST_COMBINATIONS = 2**16
_LAST_SINGLE: dict[str, "GymnasiumTask"] = {}  # by its options

Observation = dict[str, np.ndarray]


class GymnasiumTask:
    """`size` worlds with the spaces of ViZDoom's own wrapper. Unless they are `shared`, each has one player."""

    def __init__(
        self,
        size: int,
        shared: bool = False,
        /,
        source: World | str | os.PathLike[str] | None = None,
        frame_skip: int = 1,
        max_buttons_pressed: int = 1,
        game_variables: Sequence[str] | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.size, repeat = size, as_count(frame_skip, "frame_skip")
        most_pressed = as_count(max_buttons_pressed, "max_buttons_pressed", least=0)
        self.render_mode = None if render_mode is None else match_name(str(render_mode), ["rgb_array"], "render_mode")
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": TICKS_A_SECOND / repeat}
        self.world = world = _open_world(source, options)
        if not shared:
            require_one_player(world, "Gymnasium")
        self.variables = _choose_variables(world, source, game_variables)

        buttons = len(world.buttons)
        self._combinations = _combinations(buttons, most_pressed) if most_pressed or not buttons else None
        self.action_space: spaces.Space[Any] = (
            spaces.MultiBinary(buttons) if self._combinations is None else spaces.Discrete(len(self._combinations))
        )
        boxes: dict[str, spaces.Space[Any]] = {"screen": spaces.Box(0, 255, (*world.resolution, 3), np.uint8)}
        if self.variables:
            limit = float(np.finfo(np.float32).max)
            boxes["gamevariables"] = spaces.Box(-limit, limit, (len(self.variables),), np.float32)
        self.observation_space: spaces.Space[Any] = spaces.Dict(boxes)
        self.fleet = Fleet(world, size, repeat, self.variables)

    def without_world(self) -> "GymnasiumTask":
        hollow = copy.copy(self)
        vars(hollow).update(world=None, fleet=None)
        return hollow

    def held(self, actions: Any, lead: tuple[int, ...]) -> Bool[np.ndarray, "*lead buttons"]:
        """The buttons of one action, or of a batch of shape `lead`."""
        table, shape = self._combinations, (*lead, *(self.action_space.shape or ()))
        array = np.asarray(actions)
        whole = array.dtype.kind in "biu" or (array.dtype.kind == "f" and bool(np.all(array == np.floor(array))))
        if not whole or array.shape != shape or array.min() < 0 or array.max() >= (2 if table is None else len(table)):
            wanted = f"{self.size} actions, each" if lead else "an action"
            raise JaxworldValueError(f"step takes {wanted} in {self.action_space}, not {actions!r:.120}")
        return array.astype(bool) if table is None else table[array.astype(int)]

    def level(self, options: Mapping[str, Any] | None, others: tuple[str, ...] = ()) -> int | None:
        """The level that the options of a reset ask for."""
        require_threads()
        given = {match_name(str(name), ("level", *others), "reset option"): v for name, v in (options or {}).items()}
        if (level := given.get("level")) is not None and (np.ndim(level) or level not in self.world.levels):
            raise JaxworldValueError(f"{self.world.name} has no level {level!r}. It has {listing(self.world.levels)}.")
        return level

    def run(
        self,
        held: Bool[np.ndarray, "*lead buttons"] | None,
        restarts: Mapping[int, np.random.Generator],
        level: int | None = None,
    ) -> Report:
        """Restarts some worlds, each from its own generator. The others step if there are buttons, and else rest."""
        shape = (self.size, self.world.players, len(self.world.buttons))
        orders = Orders(
            held=None if held is None else held.reshape(shape),
            restarts=np.zeros(self.size, bool),
            seed=np.zeros(self.size, np.uint32),
            level=np.zeros(self.size, np.int32),
        )
        for index, random in restarts.items():
            orders.restarts[index], orders.seed[index] = True, random.integers(2**32)
            orders.level[index] = self.world.levels[random.integers(len(self.world.levels))] if level is None else level
        return self.fleet.run(orders)


def single_task(options: dict[str, Any]) -> GymnasiumTask:
    """One world, or in a forked process a task that has the right spaces and refuses to run.

    Gymnasium hears nothing of an error that a worker meets as it builds its env, but passes on that of a reset. It
    builds one env in the parent first, whose spaces the workers inherit.
    """
    name = repr(sorted(options.items()))
    if is_forked() and name in _LAST_SINGLE:
        return _LAST_SINGLE[name]
    task = GymnasiumTask(1, **options)
    _LAST_SINGLE.clear()
    _LAST_SINGLE[name] = task.without_world()
    return task


def as_seed(seed: Any) -> int | None:
    return None if seed is None else as_count(seed, "seed", least=0)


def require_reset(value: Any) -> Any:
    if value is None:
        raise JaxworldValueError("call reset first")
    return value


def row_of(observation: Observation, index: int) -> Observation:
    return {name: field[index].copy() for name, field in observation.items()}


def _open_world(source: Any, options: dict[str, Any]) -> World:
    if source is None:
        raise JaxworldValueError(
            'this id needs a source, as in gymnasium.make("jaxworld/World-v0", source="game.toml")'
        )
    if isinstance(source, World) and options:
        raise JaxworldValueError(f"{source.name} is already made, so pass {listing(options)} to jw.make instead.")
    return source if isinstance(source, World) else make(source, **options)


def _choose_variables(world: World, source: Any, given: Any) -> tuple[str, ...]:
    if given is None:
        config = None if isinstance(source, World) else find_config(source)
        return match_variables(world, listed_variables(config), str(config)) if config else ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise JaxworldValueError(f'game_variables must be a list such as ["HEALTH", "AMMO2"], not {given!r}')
    return match_variables(world, given, "game_variables")


def _combinations(buttons: int, most: int) -> Bool[np.ndarray, "actions buttons"]:
    """In ViZDoom's order, which counts in binary: no button, then the last one alone, and so on."""
    counts = range(min(most, buttons) + 1)
    if (total := sum(math.comb(buttons, count) for count in counts)) > _MOST_COMBINATIONS:
        raise JaxworldValueError(f"max_buttons_pressed={most} would make {total:,} actions. Pass 0, for MultiBinary.")
    chosen = (some for count in counts for some in itertools.combinations(range(buttons), count))
    return np.array(sorted([button in some for button in range(buttons)] for some in chosen), bool)
