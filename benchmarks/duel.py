"""Plays agents against the bot in doom/duel, and counts both sides' frags."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.evaluate.agents import fit_buttons, open_agent
from jaxworld.evaluate.scoring import confidence_interval
from published import read_published

PUBLISHED = read_published("duel")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/duel.toml."""

    agents: tuple[str, ...] = tuple(PUBLISHED["agents"])
    as_trained: bool = PUBLISHED["as_trained"]  # also play agents/duel with the repeat and temperature of training
    episodes: int = PUBLISHED["episodes"]
    seed: int = PUBLISHED["seed"]


def contenders(options: Options) -> Iterator[tuple[Any, str]]:
    yield from map(open_agent, options.agents)
    if options.as_trained:
        table = read_published("agents/duel")["agent"]
        agent = jw.pretrained("agents/duel").tempered(1 / table["final_temperature"])
        yield agent.replace(repeat=table["repeat"]), "agents/duel, as in training"


def frags_of(agent: Any, name: str, episodes: int, seed: int) -> np.ndarray:
    """The agent's and the bot's, for each episode."""
    world = jw.make("doom/duel", players=1, resolution=getattr(agent, "resolution", None))
    agent = fit_buttons(agent, name, world.buttons, world.name)
    reset_key, key = jax.random.split(jax.random.key(seed))
    states = jax.vmap(world.reset)(jax.random.split(reset_key, episodes))
    steps = math.ceil(world.params["outcome/timeout"] / agent.repeat)
    states, _ = jw.rollout(world, states, agent, key, steps=steps, auto_reset=False)
    return np.asarray(states.entities.attributes["frags"])


def _cell(values: np.ndarray) -> str:
    interval = confidence_interval(values)
    return f"{values.mean():.2f}" + (f" ± {interval[1] - values.mean():.2f}" if interval else "")


def main(options: Options) -> None:
    print(f"Means of {options.episodes} one-minute episodes ± 95% confidence.\n")
    print("| player | its frags | the bot's | lead | won, drawn, lost |\n|", "--- |" * 5)
    for agent, name in contenders(options):
        own, bot = frags_of(agent, name, options.episodes, options.seed).T
        results = ", ".join(str(np.sum(np.sign(own - bot) == sign)) for sign in (1, 0, -1))
        print(f"| {name} | {_cell(own)} | {_cell(bot)} | {_cell(own - bot)} | {results} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
