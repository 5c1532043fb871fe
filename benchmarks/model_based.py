"""Compares real return against real steps for learned state, a video model, and PPO on ViZDoom itself."""

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import engine_learner
from jaxworld.cli.app import enable_compilation_cache
from jaxworld.evaluate import score
from jaxworld.storage.atomic import write_bytes
from jaxworld.train import train as train_run
from jaxworld.train.config import TrainConfig, read_config
from jaxworld.train.metrics import read_metrics
from published import EXPERIMENTS, read_experiment
from recorded_parts import RUNS

CONFIG = read_experiment("model_based")
TASKS = tuple(CONFIG["marks"])
METHODS = {"state": "Learned state", "video": "Video model", "vizdoom": "PPO on ViZDoom"}
OUT = RUNS / "model_based"

Curve = dict[int, float]  # the mean return in ViZDoom, by the real steps so far


def train(
    tasks: tuple[str, ...] = TASKS,
    methods: tuple[str, ...] = tuple(METHODS),
    seeds: tuple[int, ...] = tuple(CONFIG["seeds"]),
    out: Path = OUT,
) -> None:
    """Trains and scores whatever is still missing. Several of these commands can share the work."""
    enable_compilation_cache()  # as `jaxworld train` does, or every round would compile again
    for task, method, seed in itertools.product(tasks, methods, seeds):
        path = _curve_path(out, task, method, seed)
        if path.exists():
            continue
        config = _read(task, method).with_overrides({"seed": seed})
        folder = path.with_suffix("")
        curve = _train_in_vizdoom(task, config) if method == "vizdoom" else _train_in_model(config, folder)
        out.mkdir(parents=True, exist_ok=True)
        write_bytes(path, json.dumps(curve).encode())
        print(task, method, seed, curve, flush=True)


def report(seeds: tuple[int, ...] = tuple(CONFIG["seeds"]), out: Path = OUT, plot: Path | None = None) -> None:
    """Prints each seed's return at each number of real steps, and their mean."""
    results = {
        task: {method: [_load_curve(_curve_path(out, task, method, seed)) for seed in seeds] for method in METHODS}
        for task in TASKS
    }
    for task, by_method in results.items():
        print(f"\n| `{task}`: real steps |", *(f"{label} |" for label in METHODS.values()))
        print("|", "--- |" * (1 + len(METHODS)))
        for steps in CONFIG["marks"][task]:
            print(f"| {steps:,} |", *(f"{_format_cell(curves, steps)} |" for curves in by_method.values()))
    if plot is not None:
        _plot(results, plot)


def _read(task: str, method: str) -> TrainConfig:
    return read_config(EXPERIMENTS / "model_based" / f"{task}_{method}.toml")


def _curve_path(out: Path, task: str, method: str, seed: int) -> Path:
    return out / f"{task}_{method}_{seed}.json"


def _load_curve(path: Path) -> Curve:
    return {int(steps): value for steps, value in json.loads(path.read_bytes()).items()}


def _score(agent: Any, config: TrainConfig, episodes: int) -> float:
    return score(agent, config.world.source, engine="vizdoom", episodes=episodes, seed=CONFIG["score_seed"]).mean_return


def _train_in_model(config: TrainConfig, folder: Path) -> Curve:
    train_run(config, folder)
    curve = {row["steps"]: row["return"] for row in read_metrics(folder)}
    return curve | {config.steps: _score(folder, config, CONFIG["episodes"])}


def _train_in_vizdoom(task: str, config: TrainConfig) -> Curve:
    """The steps that only reset an episode are counted too, so the agent has played slightly fewer than each mark."""
    curve = {}
    fully_scored = (_read(task, "state").steps, config.steps)
    with contextlib.closing(engine_learner.train_in_vizdoom(config, averages=True)) as updates:
        for number, (agent, _) in enumerate(updates, 1):
            steps = number * config.ppo.worlds * config.ppo.horizon
            if steps in CONFIG["marks"][task]:
                curve[steps] = _score(agent, config, CONFIG["episodes" if steps in fully_scored else "curve_episodes"])
    return curve


def _format_cell(curves: list[Curve], steps: int) -> str:
    if steps not in curves[0]:
        return ""
    values = [curve[steps] for curve in curves]
    return f"{np.mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})"


def _plot(results: dict[str, dict[str, list[Curve]]], path: Path) -> None:
    """Draws the mean over the seeds, in a band from the worst seed to the best."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6 * len(results), 3.2), layout="tight")
    for axes, (task, by_method) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        for method, curves in by_method.items():
            steps = list(curves[0])
            values = np.array([list(curve.values()) for curve in curves])
            (line,) = axes.plot(steps, values.mean(axis=0), marker=".", label=METHODS[method])
            axes.fill_between(steps, values.min(axis=0), values.max(axis=0), color=line.get_color(), alpha=0.2, lw=0)
        axes.set(title=task, xscale="log", xlabel="real steps", ylabel="return in ViZDoom")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"train": train, "report": report}, description=__doc__)
