"""Compares video models with and without explicit state, and reproduces GameFactory's two tables.

The settings are in experiments/video_models.toml.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.evaluate.video import judge, make_clips
from jaxworld.evaluate.video.report import BASELINE
from jaxworld.train import train as train_model
from jaxworld.train.config import read_config
from jaxworld.train.metrics import read_metrics
from published import EXPERIMENTS, plotting, read_experiment
from recorded_parts import RUNS, record_parts

CONFIG = read_experiment("video_models")
MODELS = RUNS / "video"
_MOVES = ("keys", "small_mouse", "large_mouse")
_PLOTTED_METRICS = ("action_following", "count", "psnr")
_LEVELS = 8  # held-out levels of each style


def record(parts: tyro.conf.Positional[tuple[str, ...]] = ()) -> None:
    """Records whatever is still missing."""
    record_parts(CONFIG, RUNS / "clips", parts)


def train(names: tyro.conf.Positional[tuple[str, ...]] = ()) -> None:
    """Trains whatever is not finished. The time is the median update's times their number, as the first compiles."""
    for name in names or CONFIG["runs"]:
        changes = dict(CONFIG["runs"][name])
        config = read_config(EXPERIMENTS / "video" / f"{changes.pop('config')}.toml").with_overrides(changes)
        rows = read_metrics(train_model(config, MODELS / name).out)
        update_seconds = np.diff([row["seconds"] for row in rows])
        seconds = np.median(update_seconds) * len(rows) if len(update_seconds) else np.nan
        weights = sum(leaf.size for leaf in jax.tree.leaves(_load_model(name)))
        print(f"{name}: {weights:,} weights, {config.steps:,} examples, {seconds:.0f} s", flush=True)


def _load_model(name: str) -> Any:
    return jw.load(MODELS / name / "final")


def _cell(result: dict[str, Any] | None) -> str:
    if result is None:
        return ""
    low, high = result["interval"]
    rank = f" #{result['rank']}" if result["rank"] else ""
    return f"{result['value']:.3g} ({low:.3g} to {high:.3g}){rank}"


def _print_table(corner: str, columns: dict[str, dict[str, Any]]) -> None:
    print(f"\n| {corner} |", *(f"{name} |" for name in columns), "\n|", *["--- |"] * (len(columns) + 1))
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        print(f"| {row} |", *(f"{_cell(column.get(row))} |" for column in columns.values()), flush=True)


def state(seed: int = CONFIG["seed"], out: Path | None = None, plot: Path | None = None) -> None:
    """Prints every metric with its 95% interval over the clips, and its rank if it has one."""
    settings = CONFIG["state"]
    report = judge(
        {name: _load_model(name) for name in settings["models"]}, make_clips(count=settings["clips"], seed=seed)
    )
    _print_table("measure", report.figures)
    if out:
        report.write(out, overwrite=True)
    with plotting(plot, len(_PLOTTED_METRICS)) as panels:
        for axes, metric in zip(panels, _PLOTTED_METRICS, strict=True):
            for name in (*settings["models"], BASELINE):
                spans = report.figures[name][metric]["over_time"]
                frames = [np.mean(span["frames"]) for span in spans]
                axes.plot(frames, [span["value"] for span in spans], label=name)
                axes.fill_between(frames, *np.transpose([span["interval"] for span in spans]), alpha=0.12, linewidth=0)
            axes.set(xlabel="frame", ylabel=metric)
        panels[-1].legend(frameon=False, fontsize=7)


def gamefactory(seed: int = CONFIG["seed"]) -> None:
    """Prints Flow-MSE and PSNR with their 95% intervals. Each model gets the style from the first frames alone."""
    settings = CONFIG["gamefactory"]

    def measure(models: dict[str, Any], style: str, moves: str) -> dict[str, Any]:
        world = jw.make("blocks", levels=range(seed, seed + _LEVELS), biomes=[style])
        clips = make_clips(world, moves, count=settings["clips"], frames=settings["frames"], seed=seed)
        figures = judge(models, clips, dimensions="picture").figures
        return {name: figures[name] for name in (*models, BASELINE)}

    def print_metric(metric: str, columns: dict[str, dict[str, Any]]) -> None:
        _print_table(metric, {name: {row: rows[row][metric] for row in rows} for name, rows in columns.items()})

    def load(name: str) -> Any:
        return _load_model(name).replace(steps=settings["sampling_steps"])

    injections = {name: load(name) for name in settings["injections"]}
    phases = injections["attention_concatenation"]
    injections["the last, with its default steps"] = _load_model("attention_concatenation")
    print_metric("flow_mse", {moves: measure(injections, settings["styles"][0], moves) for moves in _MOVES})

    models = {"phases": phases.without_adapters(), "phases, LoRA kept": phases, "single phase": load("single_phase")}
    by_style = {style: measure(models, style, "play") for style in settings["styles"]}
    print_metric("flow_mse", by_style)
    print_metric("psnr", by_style)


if __name__ == "__main__":
    commands = {"record": record, "train": train, "state": state, "gamefactory": gamefactory}
    tyro.extras.subcommand_cli_from_dict(commands, description=__doc__)
