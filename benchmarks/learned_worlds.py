"""Compares the learned entities, the learned take_cover and its agent with ViZDoom and the rule-based worlds."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.evaluate import score
from jaxworld.evaluate.comparison import DEFAULT_CAP, PLAYERS, Statistic
from jaxworld.evaluate.episodes import EpisodeConfig, play_jaxworld, play_vizdoom
from jaxworld.storage.pretrained import open_model
from jaxworld.vizdoom.process import RESOLUTION
from jaxworld.vizdoom.tasks import read_settings
from measures.pursuit import open_chaser, pursue_in_jaxworld, pursue_in_vizdoom, sample_trials
from published import read_experiment

CONFIG = read_experiment("learned_worlds")
_REPEAT = 4
_IMP_SPEED = 8 / 3  # map units a tick


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/learned_worlds.toml. A model is a pretrained name or a path."""

    parts: tuple[Literal["pursuit", "lengths", "agent"], ...] = ("pursuit", "lengths", "agent")
    seed: int = CONFIG["seed"]
    entities: str = CONFIG["entities"]
    maps: tuple[str, ...] = tuple(CONFIG["maps"])
    trials: int = CONFIG["trials"]
    world: str = CONFIG["world"]
    episodes: int = CONFIG["episodes"]
    agent: str = CONFIG["agent"]
    agent_episodes: int = CONFIG["agent_episodes"]


@jax.tree_util.register_static
class StraightLineChase:
    """A baseline stage in which every monster walks straight at the player, through walls."""

    writes = ("entities.position",)

    def __call__(self, world: jw.World, state: jw.State, action: jw.Action, key: jax.Array) -> jw.State:
        actors = state.entities.head(world.kinds.pool_ends[1])
        to_player = (actors.position[:1] - actors.position).at[:, 2].set(0)
        is_monster = actors.active & (world.kinds.semantic[actors.kind] == jw.Semantic.MONSTER)
        distance = jax.numpy.linalg.norm(to_player, axis=1, keepdims=True)
        step = _IMP_SPEED * to_player * is_monster[:, None] / distance.clip(_IMP_SPEED)
        return state.replace(entities=state.entities.with_head(position=actors.position + step))


def _format_share(flags: np.ndarray) -> str:
    """Formats a proportion with its standard error."""
    share = float(np.mean(flags))
    return f"{share:.1%} ± {100 * math.sqrt(share * (1 - share) / len(flags)):.1f}"


def report_pursuit(options: Options) -> None:
    """Prints how often each sort of monster reaches the player, in the trials in which ViZDoom's does."""
    world = jw.make("freedoom2/MAP01", map=list(options.maps), specials=False)
    rng = np.random.default_rng(options.seed)
    trials = []
    arrives_again = []
    for name, level in zip(options.maps, world.levels, strict=True):
        with open_chaser("freedoom2", name) as chaser:
            for trial in sample_trials(world, level, options.trials, rng):
                seed, other_seed = rng.integers(2**31, size=2).tolist()
                if pursue_in_vizdoom(world, chaser, trial, seed)[0]:
                    trials.append(trial)
                    arrives_again.append(pursue_in_vizdoom(world, chaser, trial, other_seed)[0])
    print(f"ViZDoom's monster arrives in {len(trials)} of {options.trials * len(options.maps)} trials. Of those:\n")
    print("| Monster | Arrives, crossing no wall | Crosses a wall | Fails, of each kind's trials |\n|", "--- |" * 4)
    print(f"| ViZDoom, with another seed | {_format_share(np.array(arrives_again))} | | |", flush=True)

    for name in set(world.stages) - {"behaviour", "charges"}:  # the rule-based lost soul needs both
        world = world.without_stage(name)
    kinds = np.array([world.kinds.names[trial.kind] for trial in trials])
    stages = {
        "learned": open_model(options.entities),
        "written": world.stages["behaviour"],
        "ignores walls": StraightLineChase(),
    }
    for label, stage in stages.items():
        result = pursue_in_jaxworld(world.with_stage("behaviour", stage), trials, jax.random.key(options.seed))
        crosses = np.asarray(result.crosses_wall)
        succeeds = np.asarray(result.arrives) & ~crosses
        failures = ", ".join(
            f"{kind} {count} of {np.sum(kinds == kind)}" for kind, count in Counter(kinds[~succeeds]).most_common()
        )
        print(f"| {label} | {_format_share(succeeds)} | {_format_share(crosses)} | {failures} |", flush=True)


def report_lengths(options: Options) -> None:
    """Prints the episode lengths of the built-in players in each version of take_cover."""
    worlds = [world.with_resolution(RESOLUTION) for world in (open_model(options.world), jw.make("doom/take_cover"))]
    settings = read_settings("vizdoom:take_cover.cfg")._replace(resolution=RESOLUTION)
    max_steps = DEFAULT_CAP // _REPEAT
    print(f"Ticks in an episode: means of {options.episodes} ± standard errors.\n")
    print("| Player | ViZDoom | Learned | Written |\n|", "--- |" * 4)
    for player in PLAYERS:
        config = EpisodeConfig(player, settings.buttons, options.episodes, max_steps, _REPEAT, options.seed)
        reference = Statistic.from_samples(play_vizdoom(settings, config).lengths)
        cells = [f"{reference.mean:.0f} ± {reference.error:.0f}"]
        for world in worlds:
            lengths = Statistic.from_samples(play_jaxworld(world, config).lengths)
            cells.append(f"{lengths.mean:.0f} ± {lengths.error:.0f} ({lengths.mean / reference.mean - 1:+.0%})")
        print(f"| {player} | {' | '.join(cells)} |", flush=True)


def report_agent(options: Options) -> None:
    """Prints the returns of the agent that was trained in the learned world, in each version of take_cover."""
    agent = open_model(options.agent)
    versions = {
        "ViZDoom": ("doom/take_cover", "vizdoom"),
        "the learned world": (open_model(options.world).with_resolution(agent.resolution), "jaxworld"),
        "the written world": ("doom/take_cover", "jaxworld"),
    }
    print(f"The agent over {options.agent_episodes} episodes of at most {DEFAULT_CAP:,} ticks.\n")
    print("| Played in | Mean ± 95% confidence | Standard deviation |\n|", "--- |" * 3)
    for label, (world, engine) in versions.items():
        result = score(agent, world, engine=engine, episodes=options.agent_episodes, seed=options.seed, cap=DEFAULT_CAP)
        margin = result.interval[1] - result.mean_return if result.interval else math.nan
        print(f"| {label} | {result.mean_return:.0f} ± {margin:.0f} | {result.returns.std():.0f} |", flush=True)


def main(options: Options) -> None:
    """Prints a table for each part."""
    reports = {"pursuit": report_pursuit, "lengths": report_lengths, "agent": report_agent}
    for part in options.parts:
        reports[part](options)
        print()


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
