"""Measures an agent's returns, in jaxworld or in ViZDoom."""

import dataclasses
import json
import math
import os
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.special import stdtrit

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.stage import RULE_BASED
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.envs.env import require_one_player
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.evaluate.agents import has_user_observer, match_buttons, observation_type, open_agent
from jaxworld.evaluate.comparison import MAX_EPISODES, MAX_REPEAT
from jaxworld.evaluate.episodes import EpisodeConfig, play_jaxworld, play_vizdoom
from jaxworld.evaluate.references import WorldSource, find_task
from jaxworld.storage.atomic import as_path
from jaxworld.train.code_names import PASSED_IN_PYTHON, is_file_code_name
from jaxworld.train.config import read_config
from jaxworld.train.function_loader import forget_changed_files
from jaxworld.train.trained_agents import read_run_config
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.map_settings import MAP_OPTIONS
from jaxworld.vizdoom.tasks import TaskSettings
from jaxworld.worlds.catalogue import resolve_source
from jaxworld.worlds.make import make
from jaxworld.worlds.task_files import source_played_by_vizdoom

ENGINES = ("jaxworld", "vizdoom")
DEFAULT_CAP = 10_500  # ticks, which is five minutes

_CONFIDENCE = 0.95
_VIDEO_STEPS = 525  # a minute, at four ticks a step
_VIDEO_RESOLUTION = (240, 320)
_SEED_SALT = zlib.crc32(b"score")  # keeps the episodes apart from those of a training run with the same seed
VIZDOOM_OPTIONS = (*MAP_OPTIONS, "status_bar", "ignore_scripts")


@dataclasses.dataclass(frozen=True)
class Score:
    """The result of `score`.

    Attributes:
        agent: The agent's name.
        world: The name of the world whose rules were played.
        dynamics: That world's `dynamics`, such as "rule-based" or "learned".
        engine: "jaxworld" or "vizdoom".
        seed: The seed that was given.
        repeat: The agent's action repeat, in ticks.
        resolution: The height and width of the frames that the agent was given.
        returns: float `[episodes]`: each episode's undiscounted return.
        lengths: int `[episodes]`: each episode's length, in ticks.
        mean_return: The mean of `returns`.
        interval: The 95% confidence interval of that mean, by Student's t. It is None for a single episode.
        mean_length: The mean of `lengths`.
        cut_off: The number of episodes that were truncated at the cap.
        notes: Caveats, such as that ViZDoom played a task without the additions of a world file.
        video: uint8 `[steps, height, width, 3]`: the first episodes, one after another. It is None unless asked for.
    """

    agent: str
    world: str
    dynamics: str
    engine: str
    seed: int
    repeat: int
    resolution: tuple[int, int]
    returns: Float[np.ndarray, " episodes"] = dataclasses.field(repr=False)
    lengths: Int[np.ndarray, " episodes"] = dataclasses.field(repr=False)
    mean_return: float
    interval: tuple[float, float] | None
    mean_length: float
    cut_off: int
    notes: tuple[str, ...]
    video: UInt8[np.ndarray, "steps height width 3"] | None = dataclasses.field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Returns everything but the video, as `jaxworld evaluate --json` prints it."""
        fields = {name: value for name, value in vars(self).items() if name != "video"}
        lists = {"returns": self.returns.tolist(), "lengths": self.lengths.tolist()}
        return fields | lists | {"episodes": len(self.returns)}


@standard_promotion()
def score(
    agent: Any,
    world: World | WorldSource | None = None,
    *,
    engine: str = "jaxworld",
    episodes: int = 100,
    seed: int = 0,
    cap: int = DEFAULT_CAP,
    video: bool = False,
    trust_code: bool = False,
    advance: Callable[[int], None] = lambda _: None,
    **options: Any,
) -> Score:
    """Plays fresh episodes to their ends with an agent, and reports its returns.

    Args:
        agent: An agent, its checkpoint, the folder of its training run, a name such as "agents/basic", or "random".
        world: A world with one player, a source for `jw.make`, or "file.py:name" for a function that returns a world.
            ViZDoom needs a source that is or extends a .cfg. For a run's folder, the default is its training world.
        engine: The simulator to play in: "jaxworld" or "vizdoom".
        episodes: The number of episodes, at most 10,000.
        seed: The seed of all randomness. The episodes differ from those of training with the same seed.
        cap: The ticks after which an episode is truncated, if the task has no timeout.
        video: Whether to keep frames of the first episodes, up to 525 steps in all.
        trust_code: Whether to import the Python code that the run's config names, which runs that code.
        advance: A progress callback, given the number of newly finished episodes. It is first called with 0, once the
            arguments have been accepted.
        **options: Options for `jw.make`. The default resolution is the agent's own. ViZDoom takes `wad`, `iwad`,
            `map`, `skill`, `monsters` and `status_bar`.

    Returns:
        The returns and lengths of the episodes, and their statistics.

    Raises:
        JaxworldValueError: If an argument is wrong, the agent presses a button that the task lacks, or ViZDoom cannot
            play this agent or this world.
        JaxworldError: If ViZDoom is not installed, or fails.
    """
    engine = match_name(str(engine), ENGINES, "engine")
    episodes = as_count(episodes, "episodes", most=MAX_EPISODES)
    cap = as_count(cap, "cap")
    seed = as_seed(seed)
    if not isinstance(world, World | str | os.PathLike | None):
        raise JaxworldValueError(f'world must be a jw.World or a name such as "doom/basic", not {type(world).__name__}')
    run = agent
    agent, agent_name = open_agent(agent, trust_code)
    repeat = as_count(getattr(agent, "repeat", 1), f"the repeat of {agent_name}", most=MAX_REPEAT)
    options = {option: value for option, value in options.items() if value is not None}
    notes = []
    if world is None:
        world, options = _find_training_world(run, agent, engine, options, trust_code)
        notes.append("This is the world of the run's config, with the same levels.")
    elif isinstance(world, str) and is_file_code_name(world) and engine == "jaxworld":
        world, options = _call_world_function(world, agent, options), {}
    world_name = world.name if isinstance(world, World) else os.fsdecode(world)

    task: World | TaskSettings
    if engine == "vizdoom":
        task = _read_vizdoom_task(agent, agent_name, world, options)
        timeout = task.timeout
        label = source_played_by_vizdoom(world_name)
        if label != resolve_source(world_name).name:
            notes.append(f"ViZDoom played {label}, without what {world_name} adds to it besides its map and skill.")
    else:
        task = _make_world(agent, world, options)
        timeout = math.ceil(task.params.get("outcome/timeout", 0))
        label = _world_label(task)
    config = EpisodeConfig(
        player=match_buttons(agent, agent_name, task.buttons, world_name),
        buttons=task.buttons,
        episodes=episodes,
        max_steps=math.ceil(timeout / repeat) + 1 if timeout > 0 else math.ceil(cap / repeat),
        repeat=repeat,
        seed=int(np.random.SeedSequence([_SEED_SALT, seed]).generate_state(1)[0]),
        video_steps=_VIDEO_STEPS if video else 0,
    )

    advance(0)
    if isinstance(task, World):
        results = play_jaxworld(task, config, advance)
        frames = _render_video(task, results.snapshots)
    else:
        results = play_vizdoom(task, config, advance)
        frames = list(results.snapshots)
    cut_off = 0 if timeout > 0 else int(np.sum(results.lengths >= config.max_steps * repeat))
    if cut_off:
        notes.append(f"The task has no timeout, so {cut_off:,} of the episodes were cut off after {cap:,} ticks.")
    return Score(
        agent=agent_name,
        world=label,
        dynamics=task.dynamics if isinstance(task, World) else RULE_BASED,
        engine=engine,
        seed=seed,
        repeat=repeat,
        resolution=task.resolution,
        returns=results.returns,
        lengths=results.lengths,
        mean_return=float(results.returns.mean()),
        interval=confidence_interval(results.returns),
        mean_length=float(results.lengths.mean()),
        cut_off=cut_off,
        notes=tuple(notes),
        video=np.stack(frames) if frames else None,
    )


def confidence_interval(values: Float[np.ndarray, " n"]) -> tuple[float, float] | None:
    """Returns the 95% confidence interval of the mean by Student's t, or None for fewer than two values."""
    if len(values) < 2:
        return None
    t_quantile = stdtrit(len(values) - 1, (1 + _CONFIDENCE) / 2)
    half_width = t_quantile * values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean() - half_width), float(values.mean() + half_width)


def _find_training_world(
    run: Any, agent: Any, engine: str, options: dict[str, Any], trust_code: bool
) -> tuple[World | str, dict[str, Any]]:
    """Returns the world of a run's config, or for ViZDoom its source, and the options that are still to be applied."""
    config = read_run_config(as_path(run)) if isinstance(run, str | os.PathLike) else None
    if config is None or config.world.source == PASSED_IN_PYTHON:
        cause = "only a run's folder has a default" if config is None else "this run's was passed to train() in Python"
        raise JaxworldValueError(f"name the world to play, with --world or the argument `world`: {cause}.")
    if engine == "vizdoom":
        if config.has_user_world or config.world.model:
            raise JaxworldValueError(
                "ViZDoom cannot play the world of this run. Name a task, with --world or the argument `world`."
            )
        return config.world.source, config.world.model_dump(include=set(VIZDOOM_OPTIONS), exclude_none=True) | options
    if config.has_user_world and not trust_code:
        raise JaxworldValueError(
            f"{os.fsdecode(run)}: its world is made by Python code, which is imported only on request. If you trust "
            "the run, pass --trust-code or trust_code=True. Or name another world."
        )
    overrides = {f"world.{option}": value for option, value in _with_agent_resolution(agent, options).items()}
    return config.with_overrides(overrides, "the options").make_world(), {}


def _call_world_function(name: str, agent: Any, options: dict[str, Any]) -> World:
    """Makes a world as a training config would whose source is "file.py:name"."""
    forget_changed_files()
    return read_config({"steps": 1, "world": {"source": name} | _with_agent_resolution(agent, options)}).make_world()


def _with_agent_resolution(agent: Any, options: dict[str, Any]) -> dict[str, Any]:
    return {"resolution": getattr(agent, "resolution", None)} | options


def _make_world(agent: Any, world: World | WorldSource, options: dict[str, Any]) -> World:
    if not isinstance(world, World):
        world = make(world, **_with_agent_resolution(agent, options))
    elif options:
        raise JaxworldValueError(f"{world.name} is already made, so pass {join_names(options)} to jw.make instead.")
    require_one_player(world, "scoring")
    return world


def _read_vizdoom_task(agent: Any, name: str, world: World | WorldSource, options: dict[str, Any]) -> TaskSettings:
    """Returns the settings of the world's .cfg, after checking that ViZDoom can play this agent in it."""
    if observation_type(agent) == "state" and not has_user_observer(agent):
        raise JaxworldValueError(
            f"{name} sees jaxworld's state, and ViZDoom gives only frames. Use an agent that sees pixels; "
            'one of your own that has observe() says so with sees = "pixels".'
        )
    if isinstance(world, World):
        raise JaxworldValueError(f"ViZDoom cannot play a jw.World. Pass its source instead, as in {world.name!r}.")
    if unsupported := [option for option in options if option not in VIZDOOM_OPTIONS]:
        raise JaxworldValueError(f"ViZDoom plays the .cfg as it is, so leave out {join_names(unsupported)}.")
    return find_task(world, options)


def _world_label(world: World) -> str:
    """Returns the world's name, qualified if its rules are not those that the name stands for."""
    label = world.label
    if json.loads(world.options).get("ignore_scripts", False):
        label += " without its scripts"
    if world.restaged and world.dynamics == RULE_BASED:
        label += " with other stages"
    return label


def _render_video(world: World, states: tuple[State, ...]) -> list[UInt8[np.ndarray, "height width 3"]]:
    """Renders the states again, at a size that people can watch."""
    enlarged = world.with_resolution(_VIDEO_RESOLUTION)
    return [np.asarray(_render_rgb(enlarged, state)) for state in states]


@jax.jit
def _render_rgb(world: World, state: State) -> jax.Array:
    return world.render(state).rgb
