"""Plays agents against the bot in doom/duel, and counts both sides' frags."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.evaluate.agents import match_buttons, open_agent
from jaxworld.evaluate.scoring import confidence_interval
from published import read_experiment

CONFIG = read_experiment("duel")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/duel.toml."""

    agents: tuple[str, ...] = tuple(CONFIG["agents"])
    as_trained: bool = CONFIG["as_trained"]  # also play agents/duel with the repeat and temperature of training
    episodes: int = CONFIG["episodes"]
    seed: int = CONFIG["seed"]


def load_players(options: Options) -> Iterator[tuple[Any, str]]:
    """Yields each agent and its name."""
    yield from map(open_agent, options.agents)
    if options.as_trained:
        training = read_experiment("agents/duel")["agent"]
        agent = jw.pretrained("agents/duel").with_temperature(1 / training["final_temperature"])
        yield agent.replace(repeat=training["repeat"]), "agents/duel, as in training"


def play_duels(agent: Any, name: str, episodes: int, seed: int) -> np.ndarray:
    """Returns the agent's frags and the bot's, `[episodes, 2]`."""
    world = jw.make("doom/duel", players=1, resolution=getattr(agent, "resolution", None))
    agent = match_buttons(agent, name, world.buttons, world.name)
    reset_key, key = jax.random.split(jax.random.key(seed))
    states = jax.vmap(world.reset)(jax.random.split(reset_key, episodes))
    steps = math.ceil(world.params["outcome/timeout"] / agent.repeat)
    states, _ = jw.rollout(world, states, agent, key, steps=steps, auto_reset=False)
    return np.asarray(states.entities.attributes["frags"])


def _format_mean(values: np.ndarray) -> str:
    mean = values.mean()
    interval = confidence_interval(values)
    return f"{mean:.2f} ± {interval[1] - mean:.2f}" if interval else f"{mean:.2f}"


def main(options: Options) -> None:
    """Prints a row for each agent."""
    print(f"Means of {options.episodes} one-minute episodes ± 95% confidence.\n")
    print("| player | its frags | the bot's | lead | won, drawn, lost |\n|", "--- |" * 5)
    for agent, name in load_players(options):
        frags, bot_frags = play_duels(agent, name, options.episodes, options.seed).T
        lead = frags - bot_frags
        means = " | ".join(map(_format_mean, (frags, bot_frags, lead)))
        print(f"| {name} | {means} | {np.sum(lead > 0)}, {np.sum(lead == 0)}, {np.sum(lead < 0)} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
