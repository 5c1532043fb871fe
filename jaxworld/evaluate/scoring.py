"""How well an agent plays, here or in the real engine."""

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
from jaxworld.core.world import World, at_resolution
from jaxworld.envs.env import require_one_player
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.evaluate.agents import fit_buttons, open_agent, sees
from jaxworld.evaluate.comparison import MOST_EPISODES, MOST_REPEAT
from jaxworld.evaluate.episodes import Play, play_engine, play_world
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.tasks import Settings, read_settings
from jaxworld.worlds.catalogue import find_entry
from jaxworld.worlds.make import make
from jaxworld.worlds.task_files import find_config, played_source

ENGINES = ("jaxworld", "vizdoom")
USUAL_CAP = 10_500  # ticks, which is five minutes
_CONFIDENCE = 0.95
_FILMED_STEPS, _FILM_RESOLUTION = 525, (240, 320)  # a minute, at four ticks a step
_OWN_SEEDS = zlib.crc32(b"score")  # so that no episode is one that training with the same seed has seen

Source = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Score:
    agent: str
    world: str  # the one whose rules were played
    engine: str
    seed: int
    repeat: int
    resolution: tuple[int, int]  # of the frames that the agent was given
    returns: Float[np.ndarray, " episodes"] = dataclasses.field(repr=False)
    lengths: Int[np.ndarray, " episodes"] = dataclasses.field(repr=False)  # ticks
    mean_return: float
    interval: tuple[float, float] | None  # 95% confidence, by Student's t; None for one episode
    mean_length: float
    cut_off: int  # episodes that reached the cap
    notes: tuple[str, ...]
    video: UInt8[np.ndarray, "steps height width 3"] | None = dataclasses.field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Everything but the video, fit for JSON."""
        plain = {name: value for name, value in vars(self).items() if name != "video"}
        each = {"returns": self.returns.tolist(), "lengths": self.lengths.tolist()}
        return plain | each | {"episodes": len(self.returns)}


@standard_promotion()
def score(
    agent: Any,
    world: World | Source,
    *,
    engine: str = "jaxworld",
    episodes: int = 100,
    seed: int = 0,
    cap: int = USUAL_CAP,
    video: bool = False,
    advance: Callable[[int], None] = lambda _: None,
    **options: Any,
) -> Score:
    """Plays each of some fresh episodes to its end.

    Args:
        agent: an agent, its checkpoint, the folder of its training run, a name such as "agents/basic", or "random".
        world: a world, or a source for `jw.make`. For ViZDoom, a source that is or extends a .cfg.
        engine: "jaxworld" or "vizdoom".
        cap: the ticks after which an episode is cut off, if the task has no timeout.
        video: keep frames of the first episodes, one after another.
        advance: called with a number of finished episodes, first with 0 once the input is accepted.
        options: for `jw.make`. The resolution is the agent's own by default.
    """
    engine, episodes = match_name(str(engine), ENGINES, "engine"), as_count(episodes, "episodes", most=MOST_EPISODES)
    cap, seed = as_count(cap, "cap"), as_seed(seed)
    if not isinstance(world, World | str | os.PathLike):
        raise JaxworldValueError(f'world must be a jw.World or a name such as "doom/basic", not {type(world).__name__}')
    agent, name = open_agent(agent)
    repeat = as_count(getattr(agent, "repeat", 1), f"the repeat of {name}", most=MOST_REPEAT)
    options = {option: value for option, value in options.items() if value is not None}
    world_name = world.name if isinstance(world, World) else os.fsdecode(world)

    task: World | Settings
    if engine == "vizdoom":
        task = _engine_task(agent, name, world, options)
        timeout, label = task.timeout, played_source(world_name)
        notes = [f"ViZDoom played {label}, without what {world_name} adds to it."] * (
            label != find_entry(world_name).name
        )
    else:
        task, notes = _own_task(agent, world, options), []
        timeout, label = math.ceil(task.params.get("outcome/timeout", 0)), _label_of(task)
    play = Play(
        player=fit_buttons(agent, name, task.buttons, world_name),
        buttons=task.buttons,
        episodes=episodes,
        steps=math.ceil(timeout / repeat) + 1 if timeout > 0 else math.ceil(cap / repeat),
        repeat=repeat,
        seed=int(np.random.SeedSequence([_OWN_SEEDS, seed]).generate_state(1)[0]),
        filmed=_FILMED_STEPS if video else 0,
    )
    advance(0)
    if isinstance(task, World):
        played = play_world(task, play, advance)
        frames = _draw(task, played.shots)
    else:
        played = play_engine(task, play, advance)
        frames = list(played.shots)
    if cut_off := 0 if timeout > 0 else int(np.sum(played.lengths >= play.steps * repeat)):
        notes.append(f"The task has no timeout, so {cut_off:,} of the episodes were cut off after {cap:,} ticks.")
    return Score(
        agent=name,
        world=label,
        engine=engine,
        seed=seed,
        repeat=repeat,
        resolution=task.resolution,
        returns=played.returns,
        lengths=played.lengths,
        mean_return=float(played.returns.mean()),
        interval=confidence_interval(played.returns),
        mean_length=float(played.lengths.mean()),
        cut_off=cut_off,
        notes=tuple(notes),
        video=np.stack(frames) if frames else None,
    )


def _own_task(agent: Any, world: World | Source, options: dict[str, Any]) -> World:
    if not isinstance(world, World):
        world = make(world, **{"resolution": getattr(agent, "resolution", None), **options})
    elif options:
        raise JaxworldValueError(f"{world.name} is already made, so pass {listing(options)} to jw.make instead.")
    require_one_player(world, "scoring")
    return world


def _engine_task(agent: Any, name: str, world: World | Source, options: dict[str, Any]) -> Settings:
    if sees(agent) == "state":
        raise JaxworldValueError(
            f"{name} sees jaxworld's state, and ViZDoom gives only frames. Use an agent that sees pixels; "
            'one of your own that has observe() says so with sees = "pixels".'
        )
    if isinstance(world, World):
        raise JaxworldValueError(f"ViZDoom cannot play a jw.World. Pass its source instead, as in {world.name!r}.")
    if options:
        raise JaxworldValueError(f"ViZDoom plays the .cfg as it is, so leave out {listing(options)}.")
    if (config := find_config(world)) is None:
        raise JaxworldValueError(
            f"{os.fsdecode(world)}: ViZDoom needs a .cfg. Pass one, a world file that extends one, or a name such as "
            "doom/basic."
        )
    return read_settings(config)


def _label_of(world: World) -> str:
    is_partial = json.loads(world.options).get("ignore_scripts", False)
    return world.name + " without its scripts" * is_partial + " with other stages" * world.restaged


def confidence_interval(returns: Float[np.ndarray, " episodes"]) -> tuple[float, float] | None:
    if len(returns) < 2:
        return None
    half = stdtrit(len(returns) - 1, (1 + _CONFIDENCE) / 2) * returns.std(ddof=1) / math.sqrt(len(returns))
    return float(returns.mean() - half), float(returns.mean() + half)


def _draw(world: World, states: tuple[Any, ...]) -> list[UInt8[np.ndarray, "height width 3"]]:
    """The same episodes, at a size for people."""
    large = at_resolution(world, _FILM_RESOLUTION)
    return [np.asarray(_rgb(large, state)) for state in states]


_rgb = jax.jit(lambda world, state: world.render(state).rgb)
