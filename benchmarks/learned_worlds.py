"""The learned entities, the learned take_cover and the agent trained in it, beside ViZDoom and the written rules."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.core.world import at_resolution
from jaxworld.evaluate import score
from jaxworld.evaluate.comparison import COMPARED_TICKS, PLAYERS, Statistic
from jaxworld.evaluate.episodes import Play, play_engine, play_world
from jaxworld.storage.pretrained import open_model
from jaxworld.vizdoom.process import RESOLUTION
from jaxworld.vizdoom.tasks import read_settings
from measures.chases import open_chaser
from measures.pursuit import draw_trials, engine_path, pursue
from published import read_published

PUBLISHED = read_published("learned_worlds")
_REPEAT = 4
_PACE = 8 / 3  # units a tick: an imp's


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/learned_worlds.toml. A model is a shipped name or a path."""

    parts: tuple[Literal["pursuit", "lengths", "agent"], ...] = ("pursuit", "lengths", "agent")
    seed: int = PUBLISHED["seed"]
    entities: str = PUBLISHED["entities"]
    maps: tuple[str, ...] = tuple(PUBLISHED["maps"])
    trials: int = PUBLISHED["trials"]
    world: str = PUBLISHED["world"]
    episodes: int = PUBLISHED["episodes"]
    agent: str = PUBLISHED["agent"]
    agent_episodes: int = PUBLISHED["agent_episodes"]


@jax.tree_util.register_static
class Beeline:
    """Every actor walks straight at the player, and ignores walls."""

    writes = ("entities.position",)

    def __call__(self, world: jw.World, state: jw.State, action: jw.Action, key: jax.Array) -> jw.State:
        actors = state.entities.head(world.kinds.pool_ends[1])
        away = (actors.position[:1] - actors.position).at[:, 2].set(0)
        hunts = actors.active & (world.kinds.semantic[actors.kind] == jw.Semantic.MONSTER)
        step = _PACE * away * hunts[:, None] / jax.numpy.linalg.norm(away, axis=1, keepdims=True).clip(_PACE)
        return state.replace(entities=state.entities.with_head(position=actors.position + step))


def _share(flags: np.ndarray) -> str:
    share = float(np.mean(flags))
    return f"{share:.1%} ± {100 * math.sqrt(share * (1 - share) / len(flags)):.1f}"


def pursuit(options: Options) -> None:
    world = jw.make("freedoom2/MAP01", map=list(options.maps), specials=False)
    random, trials, again = np.random.default_rng(options.seed), [], []
    for name, level in zip(options.maps, world.levels, strict=True):
        with open_chaser("freedoom2", name) as chaser:
            for trial in draw_trials(world, level, options.trials, random):
                first, second = random.integers(2**31, size=2).tolist()
                if engine_path(world, chaser, trial, first)[0]:
                    trials.append(trial)
                    again.append(engine_path(world, chaser, trial, second)[0])
    print(f"The engine's monster arrives in {len(trials)} of {options.trials * len(options.maps)} trials. Of those:\n")
    print("| Monster | Arrives, crossing no wall | Crosses a wall | Fails, of each kind's trials |\n|", "--- |" * 4)
    print(f"| ViZDoom, with another seed | {_share(np.array(again))} | | |", flush=True)
    for name in set(world.stages) - {"behaviour", "charges"}:  # the written lost soul needs both
        world = world.without_stage(name)
    kinds = np.array([world.kinds.names[trial.kind] for trial in trials])
    stages = {"learned": open_model(options.entities), "written": world.stages["behaviour"], "ignores walls": Beeline()}
    for label, stage in stages.items():
        found = pursue(world.with_stage("behaviour", stage), trials, jax.random.key(options.seed))
        arrives = found.arrives & ~found.crosses
        fails = [f"{kind} {count} of {np.sum(kinds == kind)}" for kind, count in Counter(kinds[~arrives]).most_common()]
        print(f"| {label} | {_share(arrives)} | {_share(found.crosses)} | {', '.join(fails)} |", flush=True)


def lengths(options: Options) -> None:
    worlds = [at_resolution(world, RESOLUTION) for world in (open_model(options.world), jw.make("doom/take_cover"))]
    settings = read_settings("vizdoom:take_cover.cfg")._replace(resolution=RESOLUTION)
    print(f"Ticks in an episode: means of {options.episodes} ± standard errors.\n")
    print("| Player | ViZDoom | Learned | Written |\n|", "--- |" * 4)
    for player in PLAYERS:
        play = Play(player, settings.buttons, options.episodes, COMPARED_TICKS // _REPEAT, _REPEAT, options.seed)
        real = Statistic.of(play_engine(settings, play).lengths)
        ours = [Statistic.of(play_world(world, play).lengths) for world in worlds]
        cells = [f"{one.mean:.0f} ± {one.error:.0f} ({one.mean / real.mean - 1:+.0%})" for one in ours]
        print(f"| {player} | {real.mean:.0f} ± {real.error:.0f} | {' | '.join(cells)} |", flush=True)


def agent(options: Options) -> None:
    player = open_model(options.agent)
    places = {
        "ViZDoom": ("doom/take_cover", "vizdoom"),
        "the learned world": (at_resolution(open_model(options.world), player.resolution), "jaxworld"),
        "the written world": ("doom/take_cover", "jaxworld"),
    }
    print(f"The agent over {options.agent_episodes} episodes of at most {COMPARED_TICKS:,} ticks.\n")
    print("| Played in | Mean ± 95% confidence | Standard deviation |\n|", "--- |" * 3)
    for label, (world, engine) in places.items():
        found = score(
            player, world, engine=engine, episodes=options.agent_episodes, seed=options.seed, cap=COMPARED_TICKS
        )
        margin = found.interval[1] - found.mean_return if found.interval else math.nan
        print(f"| {label} | {found.mean_return:.0f} ± {margin:.0f} | {found.returns.std():.0f} |", flush=True)


def main(options: Options) -> None:
    for part in options.parts:
        {"pursuit": pursuit, "lengths": lengths, "agent": agent}[part](options)
        print()


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
