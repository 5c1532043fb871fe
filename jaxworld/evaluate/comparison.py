"""Tests whether a world plays like a ViZDoom task, by the returns, lengths and game variables of many episodes."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

import jax
import numpy as np
from jaxtyping import Array, UInt8
from scipy.special import ndtr, stdtrit

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.envs.game_variables import match_variables, with_game_variables
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.evaluate.episodes import BuiltInPlayer, EpisodeConfig, VariableSummary, play_jaxworld, play_vizdoom
from jaxworld.evaluate.reference_cache import play_vizdoom_cached
from jaxworld.evaluate.references import open_world_and_task
from jaxworld.rollouts.scripted import random_player
from jaxworld.rollouts.transition import transition
from jaxworld.storage.media import tile
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.process import RESOLUTION, import_vizdoom
from jaxworld.vizdoom.tasks import TaskSettings, open_task

DEFAULT_CAP = 2100  # ticks after which an episode is truncated, if the task has no timeout
MAX_EPISODES = 10_000
MAX_REPEAT = 1000
PLAYERS = get_args(BuiltInPlayer)

# Two means agree if their difference is within either of these.
_RELATIVE_TOLERANCE = 0.1
_STANDARD_ERRORS = 3.0

_ALWAYS_COMPARED = ("HEALTH", "KILLCOUNT")
_ROUNDING_TOLERANCE = 0.01  # of a game variable; ViZDoom computes in fixed point, and jaxworld in floats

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
        tolerance: The largest difference between the two means at which they agree.
    """

    ours: Statistic
    engine: Statistic
    tolerance: float

    @classmethod
    def of_outcomes(cls, ours: Statistic, engine: Statistic) -> "StatisticPair":
        """Allows 10% of ViZDoom's mean, or three standard errors of the difference."""
        standard_error = math.hypot(ours.error, engine.error)
        return cls(ours, engine, max(_RELATIVE_TOLERANCE * abs(engine.mean), _STANDARD_ERRORS * standard_error))

    @property
    def agrees(self) -> bool:
        """Whether the means differ by at most the tolerance."""
        return abs(self.ours.mean - self.engine.mean) <= self.tolerance

    def summary(self) -> dict[str, Any]:
        """Returns both statistics and the verdict, as values that JSON can hold."""
        statistics = {"ours": self.ours._asdict(), "engine": self.engine._asdict()}
        return statistics | {"tolerance": self.tolerance, "agrees": self.agrees}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        world: The world's name.
        against: The ViZDoom config, as it was given or found.
        player: "random" or "scripted".
        episodes: The number of episodes that each simulator played.
        returns: The episodes' returns in both simulators.
        lengths: The episodes' lengths in both simulators, in ticks.
        variables: By names such as "mean HEALTH" and "final HEALTH", each game variable's mean over an episode's
            steps, and its value after the last step.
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
    variables: dict[str, StatisticPair]
    notes: tuple[str, ...]
    picture: UInt8[np.ndarray, "height width 3"] | None = dataclasses.field(repr=False)

    @property
    def differences(self) -> dict[str, StatisticPair]:
        """The quantities that do not agree, by name."""
        pairs = {"return": self.returns, "length": self.lengths, **self.variables}
        return {name: pair for name, pair in pairs.items() if not pair.agrees}

    @property
    def agrees(self) -> bool:
        """Whether the return, the length and every game variable agree."""
        return not self.differences

    def summary(self) -> dict[str, Any]:
        """Returns everything but the picture, as `jaxworld compare --json` prints it."""
        fields = {name: value for name, value in vars(self).items() if name != "picture"}
        return fields | {
            "returns": self.returns.summary(),
            "lengths": self.lengths.summary(),
            "variables": {name: pair.summary() for name, pair in self.variables.items()},
            "agrees": self.agrees,
        }


@standard_promotion()
def compare(
    world: World | str | os.PathLike[str],
    config: str | Path | None = None,
    episodes: int = 200,
    player: str = "random",
    seed: int = 0,
    repeat: int = 4,
    *,
    variables: str | Iterable[str] = (),
    cap: int = DEFAULT_CAP,
    picture: bool = True,
    cache: str | Path | None = None,
    advance: Callable[[int], None] = lambda _: None,
    **options: Any,
) -> Comparison:
    """Plays a ViZDoom task and a world with the same player, and compares their returns, lengths and game variables.

    Both are played with the buttons of the ViZDoom config. Two mean returns or lengths agree if they are within 10% or
    three standard errors of each other. `compare_variables` has the test for game variables.

    Args:
        world: A world with one player, or a source for `jw.make`.
        config: The path of a ViZDoom .cfg, or a name such as "vizdoom:basic.cfg". The default is the .cfg that the
            world is or extends, on the world's own WAD, map and skill.
        episodes: The number of episodes in each simulator, from 2 to 10,000.
        player: "random" holds one random button in each step. "scripted" aims, dodges and collects items.
        seed: The seed of all randomness.
        repeat: The action repeat, in ticks.
        variables: Game variables to compare besides the config's own, HEALTH, KILLCOUNT and the world's USER variables.
            They may be a list, or separated by commas.
        cap: The ticks after which an episode is truncated, if the config has no timeout.
        picture: Whether to also draw frames of both simulators side by side.
        cache: A folder that keeps ViZDoom's episodes, for the next comparison with the same task and arguments.
        advance: A progress callback, given the number of newly finished episodes. These add up to twice `episodes`.
        **options: Options for `jw.make`. ViZDoom is given `wad`, `iwad`, `map`, `skill` and `monsters` too.

    Returns:
        The statistics of both simulators, and whether they agree.

    Raises:
        JaxworldValueError: If an argument is wrong, the world has several players, or there is no config.
        JaxworldFileNotFoundError: If the config does not exist.
        JaxworldError: If ViZDoom is not installed, or fails.
    """
    episodes = as_count(episodes, "episodes", 2, MAX_EPISODES)
    repeat = as_count(repeat, "repeat", most=MAX_REPEAT)
    cap = as_count(cap, "cap")
    seed = as_seed(seed)
    player = cast(BuiltInPlayer, match_name(player, PLAYERS, "player"))
    requested = _parse_variables(variables)
    world, settings = open_world_and_task(world, config, options)
    if world.players != 1:
        raise JaxworldValueError(f"{world.name} has {world.players} players; only a world with one can be compared.")
    settings = settings._replace(resolution=RESOLUTION)
    world = world.with_resolution(RESOLUTION)
    renderer = cast(Any, world.renderer).replace(widening=1.0)  # as ViZDoom's is at that size
    world = world.replace(renderer=renderer.with_screen(RESOLUTION))
    names = _choose_variables(world, settings, requested)
    notes = _describe_caveats(world, settings, names, cap)
    world = with_game_variables(world, names)

    # Allow twice the timeout, so that a world whose own timeout is longer or missing shows as a difference.
    max_steps = math.ceil((2 * settings.timeout if settings.timeout else cap) / repeat)
    engine_config = EpisodeConfig(player, settings.buttons, episodes, max_steps, repeat, seed, variables=names)
    our_config = dataclasses.replace(engine_config, variables=match_variables(world, names, "variables"))
    if cache is None:
        reference = play_vizdoom(settings, engine_config, advance, world.kinds)
    else:
        reference = play_vizdoom_cached(Path(cache).expanduser(), settings, engine_config, advance, world.kinds)
    ours = play_jaxworld(world, our_config, advance)
    return Comparison(
        world=world.name,
        against=str(config or settings.path),
        player=player,
        episodes=episodes,
        returns=StatisticPair.of_outcomes(*map(Statistic.from_samples, (ours.returns, reference.returns))),
        lengths=StatisticPair.of_outcomes(*map(Statistic.from_samples, (ours.lengths, reference.lengths))),
        variables=compare_variables(names, ours.variables, reference.variables),
        notes=notes,
        picture=_draw_side_by_side(world, settings, seed, repeat) if picture else None,
    )


def compare_variables(
    names: tuple[str, ...], ours: VariableSummary, engine: VariableSummary
) -> dict[str, StatisticPair]:
    """Compares each game variable's mean over an episode, and its final value.

    A variable's zero is arbitrary, as for a position. So the 10% that two means may differ by are of how far the
    variable gets from its first value in ViZDoom: of the health that is lost, or the distance that is walked. The
    allowed number of standard errors grows with the number of tests (Bonferroni's correction). So all of them
    together fail by chance no more often than one test at three standard errors does.
    """
    episodes = len(engine.first)
    tail_probability = ndtr(-_STANDARD_ERRORS) / (2 * len(names))
    standard_errors = -float(stdtrit(2 * episodes - 2, tail_probability))
    pairs = {}
    for column, name in enumerate(names):
        for summary in ("mean", "final"):
            our_values = getattr(ours, summary)[:, column]
            engine_values = getattr(engine, summary)[:, column]
            change = float(np.mean(np.abs(engine_values - engine.first[:, column])))
            our_statistic = Statistic.from_samples(our_values)
            engine_statistic = Statistic.from_samples(engine_values)
            noise = standard_errors * math.hypot(our_statistic.error, engine_statistic.error)
            tolerance = max(_RELATIVE_TOLERANCE * change, noise, _ROUNDING_TOLERANCE)
            pairs[f"{summary} {name}"] = StatisticPair(our_statistic, engine_statistic, tolerance)
    return pairs


def _parse_variables(names: str | Iterable[str]) -> list[str]:
    words = names.replace(",", " ").split() if isinstance(names, str) else names
    return [match_name(str(word), import_vizdoom().GameVariable.__members__, "game variable") for word in words]


def _choose_variables(world: World, settings: TaskSettings, requested: list[str]) -> tuple[str, ...]:
    """Returns ViZDoom's names for the variables to compare. A USER variable that the world lacks must be requested."""
    world_variables = jax.eval_shape(World.reset, world, jax.random.key(0)).variables
    user_variables = [name for name in import_vizdoom().GameVariable.__members__ if name.startswith("USER")]
    listed = [name for name in settings.variables if name not in user_variables]
    present = [name for name in user_variables if name.lower() in world_variables]
    return tuple(dict.fromkeys([*listed, *_ALWAYS_COMPARED, *present, *requested]))


def _describe_caveats(world: World, settings: TaskSettings, variables: tuple[str, ...], cap: int) -> tuple[str, ...]:
    notes = []
    if set(world.buttons) != set(settings.buttons):
        notes.append(
            f"The world's buttons ({join_names(world.buttons)}) differ from the .cfg's "
            f"({join_names(settings.buttons)}). Both played the .cfg's."
        )
    if not settings.timeout:
        notes.append(f"The .cfg has no timeout, so episodes are cut off after {cap:,} ticks in both.")
    if lacking := [name for name in settings.variables if name not in variables]:
        notes.append(f"The world has no {join_names(lacking)}, so that is not compared.")
    return tuple(notes)


def _draw_side_by_side(
    world: World, settings: TaskSettings, seed: int, repeat: int
) -> UInt8[np.ndarray, "height width 3"]:
    """Tiles frames from both simulators, under the same random buttons."""
    rng = np.random.default_rng(seed)
    steps = _PICTURE_STEPS[-1]
    frames = []
    with open_task(settings) as task:
        for episode_seed in rng.integers(2**31, size=_PICTURE_EPISODES).tolist():
            uniforms = rng.random(steps).repeat(_PICTURE_HOLD_STEPS)[:steps]
            pressed = np.stack([random_player(np, settings.buttons, uniform) for uniform in uniforms])
            states = [world.reset(jax.random.key(episode_seed))]
            for row in pressed:
                states.append(_step(world, states[-1], row, settings.buttons, repeat))
            frames += [np.asarray(world.render(states[step]).rgb) for step in _PICTURE_STEPS]
            frames += list(task.record_frames(pressed, seed=episode_seed, repeat=repeat)[list(_PICTURE_STEPS)])
    return tile(np.stack(frames), columns=len(_PICTURE_STEPS))


@jax.jit(static_argnames=("buttons", "repeat"))
def _step(world: World, state: State, pressed: Array, buttons: tuple[str, ...], repeat: int) -> State:
    return transition(world, state, action_from_buttons(buttons, pressed), repeat).state
