"""Tabulates and plots a finished run of experiments/generalisation/sweep.toml, beside the random policy."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from jaxworld.evaluate import score
from published import EXPERIMENTS, plotting, read_experiment

SWEEP = read_experiment("generalisation/sweep")
FIXED = SWEEP["fixed"]
SERIES = {"training": "Training mazes", "held_out": "Held-out mazes"}


@dataclass(frozen=True)
class Options:
    """Where the sweep is, and where its plot goes."""

    sweep: tyro.conf.Positional[Path]
    plot: Path | None = None


def read_returns(sweep: Path) -> dict[int, list[dict[str, float]]]:
    """Returns each seed's returns, by the number of training levels."""
    returns = defaultdict(list)
    for path in sorted(sweep.glob("trials/*/seed-*/returns.json")):
        trial = json.loads((path.parents[1] / "trial.json").read_text(encoding="utf-8"))
        returns[trial["settings"]["levels"]].append(json.loads(path.read_text(encoding="utf-8")))
    if not returns:
        raise SystemExit(f"{sweep} has no finished run of experiments/generalisation/sweep.toml")
    return dict(sorted(returns.items()))


def main(options: Options) -> None:
    """Prints the mean and the standard deviation over the seeds."""
    returns = read_returns(options.sweep)
    values = {name: [[seed[name] for seed in seeds] for seeds in returns.values()] for name in SERIES}
    print("| Training levels |", " | ".join(SERIES.values()), "|\n|", "--- |" * 3)
    for row, levels in enumerate(returns):
        cells = [f"{np.mean(seeds[row]):.2f} ± {np.std(seeds[row], ddof=1):.2f}" for seeds in values.values()]
        print(f"| {levels:,} |", " | ".join(cells), "|")
    held_out = range(max(SWEEP["space"]["levels"]), max(SWEEP["space"]["levels"]) + FIXED["held_out"])
    world = EXPERIMENTS / "generalisation" / "small_maze.toml"
    random = score("random", world, levels=held_out, episodes=FIXED["episodes"]).mean_return
    print(f"The random policy returns {random:.2f} on the held-out mazes.")

    with plotting(options.plot, 1) as (axes,):
        for name, label in SERIES.items():
            means = [np.mean(seeds) for seeds in values[name]]
            spreads = [np.std(seeds, ddof=1) for seeds in values[name]]
            axes.errorbar(list(returns), means, spreads, marker="o", markersize=4, capsize=2, label=label)
        axes.axhline(random, color="0.5", linestyle=":", label="Random policy")
        axes.set(xscale="log", xlabel="Training levels", ylabel="Mean return", ylim=(0, 1.05))
        axes.legend(frameon=False, loc="center right")


if __name__ == "__main__":
    main(tyro.cli(Options))
