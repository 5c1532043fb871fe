"""Scores the shipped agents and random play, in ViZDoom with its stock configs and here."""

from dataclasses import dataclass

import tyro

from jaxworld.evaluate import Score, score
from published import read_published

PUBLISHED = read_published("scores")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/scores.toml."""

    tasks: tuple[str, ...] = tuple(PUBLISHED["tasks"])
    episodes: int = PUBLISHED["episodes"]
    seed: int = PUBLISHED["seed"]


def _cell(result: Score) -> str:
    return f"{result.mean_return:.4g} ± {result.interval[1] - result.mean_return:.2g}" if result.interval else ""


def main(options: Options) -> None:
    print(f"Means of {options.episodes} episodes ± 95% confidence. Transfer is ViZDoom's over ours, above random.\n")
    print("| task | ViZDoom | jaxworld | random, in ViZDoom | transfer |\n|", "--- |" * 5)
    for task in options.tasks:
        real, ours, random = (
            score(agent, f"doom/{task}", engine=engine, episodes=options.episodes, seed=options.seed)
            for agent, engine in ((f"agents/{task}", "vizdoom"), (f"agents/{task}", "jaxworld"), ("random", "vizdoom"))
        )
        transfer = (real.mean_return - random.mean_return) / (ours.mean_return - random.mean_return)
        print(f"| {task} | {_cell(real)} | {_cell(ours)} | {_cell(random)} | {transfer:.0%} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
