"""Scores the pretrained agents and random play, in ViZDoom with its stock configs and in jaxworld."""

import functools
from dataclasses import dataclass
from pathlib import Path

import tyro

from jaxworld.evaluate import Score, score
from published import read_experiment

CONFIG = read_experiment("scores")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/scores.toml."""

    tasks: tuple[str, ...] = tuple(CONFIG["tasks"])
    battle: Path | None = None
    """Sample Factory's battle.cfg, with its WAD beside it. Without it, that task is left out."""
    episodes: int = CONFIG["episodes"]
    seed: int = CONFIG["seed"]


def _cell(result: Score) -> str:
    return f"{result.mean_return:.4g} ± {result.interval[1] - result.mean_return:.2g}" if result.interval else ""


def main(options: Options) -> None:
    """Prints a row for each task."""
    print(f"Means of {options.episodes} episodes ± 95% confidence. Transfer is ViZDoom's over ours, above random.\n")
    print("| task | ViZDoom | jaxworld | random, in ViZDoom | transfer |\n|", "--- |" * 5)
    for task in options.tasks:
        world = options.battle if task == "battle" else CONFIG["worlds"].get(task, f"doom/{task}")
        if world is None:
            continue
        play = functools.partial(score, world=world, episodes=options.episodes, seed=options.seed)
        reference = play(f"agents/{task}", engine="vizdoom")
        ours = play(f"agents/{task}", engine="jaxworld")
        baseline = play("random", engine="vizdoom")
        transfer = (reference.mean_return - baseline.mean_return) / (ours.mean_return - baseline.mean_return)
        print(f"| {task} | {_cell(reference)} | {_cell(ours)} | {_cell(baseline)} | {transfer:.0%} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
