"""The results of a sweep: its ranked trials as Python objects, as `results.csv` and as `results.png`."""

import csv
import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxworld.errors import escape_control_characters
from jaxworld.storage.atomic import atomic_replace
from jaxworld.train.sweeps.folder import SweepFolder, TrialOutcome, mean_curve
from jaxworld.train.sweeps.plan import SweepPlan
from jaxworld.train.sweeps.space import Dimension, Range, SearchSpace, format_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STATE_ORDER = ("complete", "pruned", "failed")
_FORMULA_PREFIXES = ("=", "+", "-", "@")

_PLOT_COLUMNS = 3
_PANEL_WIDTH = 4.2  # inches
_PANEL_HEIGHT = 3.2
_MAX_SETTING_PANELS = 10
_MAX_CURVES = 200  # in each series
_MAX_TICKS = 12
_MAX_TICK_LENGTH = 16  # characters


class _Style(NamedTuple):
    colour: str
    marker: str
    zorder: int


_SERIES_STYLES = {
    "best": _Style("tab:orange", "D", 4),
    "complete": _Style("tab:blue", "o", 3),
    "pruned": _Style("0.6", "x", 2),
}
_Series = dict[str, list[TrialOutcome]]  # the trials that are drawn in each of those styles


@dataclass(frozen=True)
class TrialResult:
    """A trial that has ended.

    Attributes:
        number: The trial's number, from 0.
        state: "complete", "pruned" or "failed".
        settings: The value of each swept setting, by name.
        mean: The mean of `values`, or None if the trial failed.
        spread: The sample standard deviation of `values`, or None if there are fewer than two.
        values: The value of each seed that ran. For a pruned trial, these are the values at which it stopped.
        error: Why the trial failed, if it did. The traceback is in the `error.txt` of its folder.
        folder: The trial's folder, which has a subfolder for each seed, such as `seed-0`.
    """

    number: int
    state: str
    settings: dict[str, Any]
    mean: float | None
    spread: float | None
    values: list[float]
    error: str | None
    folder: Path


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` returns.

    Attributes:
        trials: The complete trials from the best down, then the pruned ones, then those that failed.
        metric: The name of the value that was optimised.
        seeds: The seeds with which each trial was run.
        table: The path of `results.csv`.
        plot: The path of `results.png`.
    """

    trials: list[TrialResult]
    metric: str
    seeds: list[int]
    table: Path
    plot: Path

    @property
    def best(self) -> TrialResult | None:
        """The best complete trial, or None if no trial was completed."""
        return self.trials[0] if self.trials[0].state == "complete" else None

    def summary(self) -> dict[str, Any]:
        """Converts the result to plain JSON values.

        Returns:
            A dict with `best`, `trials`, `metric`, `seeds`, `table` and `plot`, as `jaxworld sweep --json` prints it.
        """
        trials = [vars(trial) | {"folder": str(trial.folder)} for trial in self.trials]
        return {
            "best": None if self.best is None else trials[0],
            "trials": trials,
            "metric": self.metric,
            "seeds": self.seeds,
            "table": str(self.table),
            "plot": str(self.plot),
        }


def write_results(plan: SweepPlan, folder: SweepFolder) -> SweepResult:
    """Ranks the trials that have ended, and writes the table and the plot."""
    sign = -1 if plan.table.maximises else 1

    def rank(outcome: TrialOutcome) -> tuple[int, float, int]:
        return _STATE_ORDER.index(outcome.state), sign * (outcome.mean or 0), outcome.number

    ranked = sorted(folder.outcomes.values(), key=rank)
    trials = [_make_trial_result(outcome, folder) for outcome in ranked]
    result = SweepResult(
        trials, plan.metric, list(plan.seeds), folder.path / "results.csv", folder.path / "results.png"
    )
    with atomic_replace(result.table, lambda: None) as new_path:
        _write_csv(new_path, result, list(plan.space))
    with atomic_replace(result.plot, lambda: None) as new_path:
        plot_sweep(ranked, plan.space, plan.metric).savefig(new_path, format="png")
    return result


def _make_trial_result(outcome: TrialOutcome, folder: SweepFolder) -> TrialResult:
    return TrialResult(
        number=outcome.number,
        state=outcome.state,
        settings=outcome.settings,
        mean=outcome.mean,
        spread=outcome.std,
        values=outcome.values,
        error=outcome.error,
        folder=folder.trial_path(outcome.number),
    )


# The table


def _write_csv(path: Path, result: SweepResult, setting_names: list[str]) -> None:
    first_columns = ["trial", "state"]
    last_columns = ["mean", "spread", *(f"seed_{seed}" for seed in result.seeds), "error"]
    reserved = first_columns + last_columns
    setting_columns = [_escape_cell(f"space.{name}" if name in reserved else name) for name in setting_names]
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(first_columns + setting_columns + last_columns)
        for trial in result.trials:
            settings = [_format_setting(trial.settings.get(name)) for name in setting_names]
            padding = [None] * (len(result.seeds) - len(trial.values))
            error = _escape_cell(trial.error or "")
            writer.writerow(
                [trial.number, trial.state, *settings, trial.mean, trial.spread, *trial.values, *padding, error]
            )


def _format_setting(value: Any) -> str:
    return _escape_cell(value) if isinstance(value, str) else json.dumps(value)


def _escape_cell(text: str) -> str:
    """Escapes text that a spreadsheet would run as a formula, or that a terminal would obey as a control code."""
    prefix = "'" if text.lstrip().startswith(_FORMULA_PREFIXES) else ""
    return prefix + escape_control_characters(text)


# The plot


def plot_sweep(ranked: Sequence[TrialOutcome], space: SearchSpace, metric: str) -> "Figure":
    """Plots the trials' curves, their values by trial number, and their values against each setting.

    `ranked` has the best trial first.
    """
    from matplotlib.figure import Figure

    complete = [outcome for outcome in ranked if outcome.state == "complete"]
    pruned = [outcome for outcome in ranked if outcome.state == "pruned"]
    series = {"best": complete[:1], "complete": complete[1:], "pruned": pruned}

    panels: list[Callable[[Axes, _Series], None]] = []
    if any(any(outcome.curves) for outcome in ranked):
        panels.append(_plot_curves)
    panels.append(_plot_by_trial)
    for name in list(space)[:_MAX_SETTING_PANELS]:
        panels.append(functools.partial(_plot_by_setting, name, space[name]))

    num_columns = 2 if len(panels) in (2, 4) else _PLOT_COLUMNS
    num_rows = math.ceil(len(panels) / num_columns)
    figure = Figure(figsize=(_PANEL_WIDTH * num_columns, _PANEL_HEIGHT * num_rows), layout="constrained")
    for index, draw_panel in enumerate(panels):
        axes = figure.add_subplot(num_rows, num_columns, index + 1)
        draw_panel(axes, series)
        axes.grid(alpha=0.25)
        if index % num_columns == 0:
            axes.set_ylabel(metric, parse_math=False)

    num_failed = sum(outcome.state == "failed" for outcome in ranked)
    best = f"Best: trial {complete[0].number}, {metric} {complete[0].mean:.4g}" if complete else "No best trial"
    figure.suptitle(f"{best} ({len(complete)} complete, {len(pruned)} pruned, {num_failed} failed)", parse_math=False)
    return figure


def _plot_curves(axes: "Axes", series: _Series) -> None:
    for label, outcomes in series.items():
        style = _SERIES_STYLES[label]
        for outcome in outcomes[:_MAX_CURVES]:
            curve = mean_curve(outcome.curves)
            end_marker: dict[str, Any] = {"marker": style.marker, "markevery": [-1], "markersize": 4} if curve else {}
            axes.plot(
                list(curve),
                list(curve.values()),
                color=style.colour,
                zorder=style.zorder,
                linewidth=2.2 if label == "best" else 1.0,
                alpha=1.0 if label == "best" else 0.6,
                **end_marker,
            )
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel("step")


def _plot_by_trial(axes: "Axes", series: _Series) -> None:
    _plot_values(axes, series, lambda outcome: outcome.number)
    axes.locator_params(axis="x", integer=True)
    axes.set_xlabel("trial")
    if any(series.values()):
        axes.legend(fontsize="small")


def _plot_by_setting(name: str, dimension: Dimension, axes: "Axes", series: _Series) -> None:
    axes.set_xlabel(name, parse_math=False)
    if isinstance(dimension, Range):
        if dimension.log and any(series.values()):
            axes.set_xscale("log")
        _plot_values(axes, series, lambda outcome: outcome.settings[name])
        return

    # The values of a list are spaced evenly, in their order.
    _plot_values(axes, series, lambda outcome: dimension.index(outcome.settings[name]))
    ticks = range(0, len(dimension), math.ceil(len(dimension) / _MAX_TICKS))
    labels = [format_value(dimension[tick])[:_MAX_TICK_LENGTH] for tick in ticks]
    is_crowded = sum(map(len, labels)) > 2 * _MAX_TICK_LENGTH
    axes.set_xticks(ticks, labels, parse_math=False, rotation=45 if is_crowded else 0)
    axes.set_xlim(-0.5, len(dimension) - 0.5)


def _plot_values(axes: "Axes", series: _Series, get_x: Callable[[TrialOutcome], Any]) -> None:
    """Draws each trial's mean, with an error bar of one standard deviation over its seeds."""
    for label, outcomes in series.items():
        if not outcomes:
            continue
        style = _SERIES_STYLES[label]
        xs = [get_x(outcome) for outcome in outcomes]
        means = [outcome.mean or 0 for outcome in outcomes]
        stds = [outcome.std or 0 for outcome in outcomes]
        axes.errorbar(
            xs, means, stds, fmt=style.marker, color=style.colour, zorder=style.zorder, label=label, linewidth=1
        )
