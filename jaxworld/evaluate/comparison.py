"""Tests whether a world plays like a ViZDoom task, by comparing the returns and lengths of many episodes."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

import jax
import numpy as np
from jaxtyping import Array, UInt8

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import BUTTONS, action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.evaluate.episodes import BuiltInPlayer, EpisodeConfig, play_jaxworld, play_vizdoom
from jaxworld.rollouts.transition import transition
from jaxworld.storage.media import tile
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.process import RESOLUTION
from jaxworld.vizdoom.tasks import TaskSettings, open_task, read_settings

DEFAULT_CAP = 2100  # ticks after which an episode is truncated, if the task has no timeout
MAX_EPISODES = 10_000
MAX_REPEAT = 1000
PLAYERS = get_args(BuiltInPlayer)

# Two means agree if their difference is within either of these.
_RELATIVE_TOLERANCE = 0.1
_STANDARD_ERRORS = 3.0

_PICTURE_EPISODES = 2
_PICTURE_STEPS = (0, 2, 5, 10, 20, 35)  # one for each column
_PICTURE_HOLD_STEPS = 3  # for which each random button is held


class Statistic(NamedTuple):
    """The mean of a sample, and its spread.

    Attributes:
        mean: The sample mean.
        deviation: The sample standard deviation.
        error: The standard error of the mean.
    """

    mean: float
    deviation: float
    error: float

    @classmethod
    def from_samples(cls, values: np.ndarray) -> "Statistic":
        """Summarises two or more values."""
        deviation = float(np.std(values, ddof=1))
        return cls(float(np.mean(values)), deviation, deviation / math.sqrt(len(values)))

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {self.error:.2g} (sd {self.deviation:.3g})"


class StatisticPair(NamedTuple):
    """One quantity, measured in both simulators.

    Attributes:
        ours: Its statistic in jaxworld.
        engine: Its statistic in ViZDoom.
    """

    ours: Statistic
    engine: Statistic

    @property
    def agrees(self) -> bool:
        """Whether the means differ by at most 10% of ViZDoom's, or by three standard errors of the difference."""
        standard_error = math.hypot(self.ours.error, self.engine.error)
        tolerance = max(_RELATIVE_TOLERANCE * abs(self.engine.mean), _STANDARD_ERRORS * standard_error)
        return abs(self.ours.mean - self.engine.mean) <= tolerance

    def summary(self) -> dict[str, Any]:
        """Returns both statistics and the verdict, as values that JSON can hold."""
        return {"ours": self.ours._asdict(), "engine": self.engine._asdict(), "agrees": self.agrees}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        world: The world's name.
        against: The ViZDoom config, as it was given.
        player: "random" or "scripted".
        episodes: The number of episodes that each simulator played.
        returns: The episodes' returns in both simulators.
        lengths: The episodes' lengths in both simulators, in ticks.
        notes: Caveats, such as that the world and the config have different buttons.
        picture: A uint8 `[height, width, 3]` sheet of frames under the same buttons, or None. Each row of jaxworld's
            frames lies above a row of ViZDoom's. The two have different random numbers, so their monsters differ.
    """

    world: str
    against: str
    player: BuiltInPlayer
    episodes: int
    returns: StatisticPair
    lengths: StatisticPair
    notes: tuple[str, ...]
    picture: UInt8[np.ndarray, "height width 3"] | None = dataclasses.field(repr=False)

    @property
    def agrees(self) -> bool:
        """Whether both the mean return and the mean length agree."""
        return self.returns.agrees and self.lengths.agrees

    def summary(self) -> dict[str, Any]:
        """Returns everything but the picture, as `jaxworld compare --json` prints it."""
        fields = {name: value for name, value in vars(self).items() if name != "picture"}
        return fields | {"returns": self.returns.summary(), "lengths": self.lengths.summary(), "agrees": self.agrees}


@standard_promotion()
def compare(
    world: World,
    config: str | Path,
    episodes: int = 200,
    player: str = "random",
    seed: int = 0,
    repeat: int = 4,
    *,
    cap: int = DEFAULT_CAP,
    picture: bool = True,
    advance: Callable[[int], None] = lambda _: None,
) -> Comparison:
    """Plays a ViZDoom task and a world with the same player, and compares their returns and episode lengths.

    Both are played with the buttons of the ViZDoom config. Two means agree if they are within 10% or three standard
    errors of each other.

    Args:
        world: A world with one player.
        config: The path of a ViZDoom .cfg, or a name such as "vizdoom:basic.cfg".
        episodes: The number of episodes in each simulator, from 2 to 10,000.
        player: "random" holds one random button in each step. "scripted" aims, dodges and collects items.
        seed: The seed of all randomness.
        repeat: The action repeat, in ticks.
        cap: The ticks after which an episode is truncated, if the config has no timeout.
        picture: Whether to also draw frames of both simulators side by side.
        advance: A progress callback, given the number of newly finished episodes. These add up to twice `episodes`.

    Returns:
        The statistics of both simulators, and whether they agree.

    Raises:
        JaxworldValueError: If an argument is out of range, the world has several players, or the config has a button
            that jaxworld lacks.
        JaxworldFileNotFoundError: If the config does not exist.
        JaxworldError: If ViZDoom is not installed, or fails.
    """
    episodes = as_count(episodes, "episodes", 2, MAX_EPISODES)
    repeat = as_count(repeat, "repeat", most=MAX_REPEAT)
    cap = as_count(cap, "cap")
    seed = as_seed(seed)
    player = cast(BuiltInPlayer, match_name(player, PLAYERS, "player"))
    if world.players != 1:
        raise JaxworldValueError(f"{world.name} has {world.players} players; only a world with one can be compared.")
    settings = read_settings(config)._replace(resolution=RESOLUTION)
    if unknown := [button.upper() for button in settings.buttons if button not in BUTTONS]:
        raise JaxworldValueError(
            f"{settings.path}: the players cannot press {join_names(unknown)}. Compare a copy without."
        )

    notes = []
    if set(world.buttons) != set(settings.buttons):
        notes.append(
            f"The world's buttons ({join_names(world.buttons)}) differ from the .cfg's "
            f"({join_names(settings.buttons)}). "
            "Both played the .cfg's."
        )
    if not settings.timeout:
        notes.append(f"The .cfg has no timeout, so episodes are cut off after {cap:,} ticks in both.")

    world = at_resolution(world, RESOLUTION)
    # Allow twice the timeout, so that a world whose own timeout is longer or missing shows as a difference.
    max_ticks = 2 * settings.timeout if settings.timeout else cap
    episode_config = EpisodeConfig(player, settings.buttons, episodes, math.ceil(max_ticks / repeat), repeat, seed)
    reference = play_vizdoom(settings, episode_config, advance)
    ours = play_jaxworld(world, episode_config, advance)
    return Comparison(
        world=world.name,
        against=str(config),
        player=player,
        episodes=episodes,
        returns=StatisticPair(Statistic.from_samples(ours.returns), Statistic.from_samples(reference.returns)),
        lengths=StatisticPair(Statistic.from_samples(ours.lengths), Statistic.from_samples(reference.lengths)),
        notes=tuple(notes),
        picture=_draw_side_by_side(world, settings, seed, repeat) if picture else None,
    )


def _draw_side_by_side(
    world: World, settings: TaskSettings, seed: int, repeat: int
) -> UInt8[np.ndarray, "height width 3"]:
    """Tiles frames from both simulators, under the same random buttons."""
    rng = np.random.default_rng(seed)
    steps = _PICTURE_STEPS[-1]
    frames = []
    with open_task(settings) as task:
        for episode_seed in rng.integers(2**31, size=_PICTURE_EPISODES).tolist():
            choices = rng.integers(len(settings.buttons), size=steps).repeat(_PICTURE_HOLD_STEPS)[:steps]
            pressed = np.eye(len(settings.buttons), dtype=bool)[choices]
            states = [world.reset(jax.random.key(episode_seed))]
            for row in pressed:
                states.append(_step(world, states[-1], row, settings.buttons, repeat))
            frames += [np.asarray(world.render(states[step]).rgb) for step in _PICTURE_STEPS]
            frames += list(task.record_frames(pressed, seed=episode_seed, repeat=repeat)[list(_PICTURE_STEPS)])
    return tile(np.stack(frames), columns=len(_PICTURE_STEPS))


@jax.jit(static_argnames=("buttons", "repeat"))
def _step(world: World, state: State, pressed: Array, buttons: tuple[str, ...], repeat: int) -> State:
    return transition(world, state, action_from_buttons(buttons, pressed), repeat).state
