"""What a sweep ends with: its trials in order, as a table and a plot.

MERGED: A sweep's picture: the curves, the values in order of trial, and the values against each setting."""

import csv
import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxworld.errors import printable
from jaxworld.storage.atomic import replacing
from jaxworld.train.sweeps.folder import Folder, Outcome, mean_curve
from jaxworld.train.sweeps.plan import Plan
from jaxworld.train.sweeps.space import Dimension, Range, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_STATES = ("complete", "pruned", "failed")


@dataclass(frozen=True)
class Row:
    """A trial that has ended."""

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
    trials: list[Row]  # complete ones from the best down, then pruned, then failed
    metric: str
    seeds: list[int]
    table: Path
    plot: Path

    @property
    def best(self) -> Row | None:
        return self.trials[0] if self.trials[0].state == "complete" else None

    def summary(self) -> dict[str, Any]:
        trials = [vars(row) | {"folder": str(row.folder)} for row in self.trials]
        files = {"table": str(self.table), "plot": str(self.plot)}
        return {"best": self.best and trials[0], "trials": trials, "metric": self.metric, "seeds": self.seeds, **files}


def write_results(plan: Plan, folder: Folder) -> SweepResult:
    def rank(outcome: Outcome) -> tuple[int, float, int]:
        return _STATES.index(outcome.state), (outcome.mean or 0) * (-1 if plan.table.maximises else 1), outcome.number

    ranked = sorted(folder.outcomes.values(), key=rank)
    rows = [
        Row(at.number, at.state, at.settings, at.mean, at.spread, at.values, at.error, folder.trial(at.number))
        for at in ranked
    ]
    result = SweepResult(rows, plan.metric, list(plan.seeds), folder.path / "results.csv", folder.path / "results.png")
    with replacing(result.table, lambda: None) as new:
        _write_table(new, result, list(plan.space))
    with replacing(result.plot, lambda: None) as new:
        draw(ranked, plan.space, plan.metric).savefig(new, format="png")
    return result


def _write_table(path: Path, result: SweepResult, names: list[str]) -> None:
    own = ["trial", "state", "mean", "spread", *(f"seed_{seed}" for seed in result.seeds), "error"]
    labels = [f"space.{name}" if name in own else name for name in names]
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow([*own[:2], *map(_as_text, labels), *own[2:]])
        for row in result.trials:
            settings = [_as_text(at) if isinstance(at, str) else json.dumps(at) for at in map(row.settings.get, names)]
            values = [*row.values, *[None] * (len(result.seeds) - len(row.values))]
            writer.writerow(
                [row.number, row.state, *settings, row.mean, row.spread, *values, _as_text(row.error or "")]
            )


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, and a terminal would obey its escape codes."""
    return "'" * cell.lstrip().startswith(tuple("=+-@")) + printable(cell)


_STYLES = {"best": ("tab:orange", "D", 3), "complete": ("tab:blue", "o", 2), "pruned": ("0.6", "x", 1)}
_COLUMNS, _PANEL_INCHES = 3, (4.2, 3.2)
_MOST_SETTINGS, _MOST_CURVES, _MOST_TICKS, _LONGEST_TICK = 10, 200, 12, 16

Kinds = dict[str, list[Outcome]]


def draw(ranked: Sequence[Outcome], space: dict[str, Dimension], metric: str) -> "Figure":
    """`ranked` has the best trial first."""
    from matplotlib.figure import Figure

    complete = [outcome for outcome in ranked if outcome.state == "complete"]
    kinds = {"best": complete[:1], "complete": complete[1:], "pruned": [at for at in ranked if at.state == "pruned"]}
    panels: list[Callable[[Axes, Kinds], None]] = [_curves] * any(any(outcome.curves) for outcome in ranked)
    panels.append(_by_trial)
    panels += [functools.partial(_by_setting, name, space[name]) for name in list(space)[:_MOST_SETTINGS]]
    columns = 2 if len(panels) in (2, 4) else _COLUMNS
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows), layout="constrained")
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        panel(axes, kinds)
        axes.grid(alpha=0.25)
        if index % columns == 0:
            axes.set_ylabel(metric, parse_math=False)
    counts = [f"{len(complete)} complete", f"{len(kinds['pruned'])} pruned"]
    counts.append(f"{sum(outcome.state == 'failed' for outcome in ranked)} failed")
    best = f"Best: trial {complete[0].number}, {metric} {complete[0].mean:.4g}" if complete else "No best trial"
    figure.suptitle(f"{best} ({', '.join(counts)})", parse_math=False)
    return figure


def _curves(axes: "Axes", kinds: Kinds) -> None:
    for kind, outcomes in kinds.items():
        colour, marker, layer = _STYLES[kind]
        for outcome in outcomes[:_MOST_CURVES]:
            curve = mean_curve(outcome.curves)
            width, alpha = (2.2, 1.0) if kind == "best" else (1.0, 0.6)
            end: dict[str, Any] = {"marker": marker, "markevery": [-1], "markersize": 4} if curve else {}
            axes.plot(list(curve), list(curve.values()), color=colour, zorder=layer + 1, lw=width, alpha=alpha, **end)
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel("step")


def _by_trial(axes: "Axes", kinds: Kinds) -> None:
    _points(axes, kinds, lambda outcome: outcome.number)
    axes.locator_params(axis="x", integer=True)
    axes.set_xlabel("trial")
    if any(kinds.values()):
        axes.legend(fontsize="small")


def _by_setting(name: str, dimension: Dimension, axes: "Axes", kinds: Kinds) -> None:
    axes.set_xlabel(name, parse_math=False)
    if isinstance(dimension, Range):
        if dimension.log and any(kinds.values()):
            axes.set_xscale("log")
        return _points(axes, kinds, lambda outcome: outcome.settings[name])
    _points(axes, kinds, lambda outcome: dimension.index(outcome.settings[name]))
    ticks = range(0, len(dimension), math.ceil(len(dimension) / _MOST_TICKS))
    labels = [shown(dimension[tick])[:_LONGEST_TICK] for tick in ticks]
    axes.set_xticks(ticks, labels, parse_math=False, rotation=45 * (sum(map(len, labels)) > 2 * _LONGEST_TICK))
    axes.set_xlim(-0.5, len(dimension) - 0.5)


def _points(axes: "Axes", kinds: Kinds, place: Callable[[Outcome], Any]) -> None:
    """The bars are the spread over seeds."""
    for kind, outcomes in kinds.items():
        if outcomes:
            colour, marker, layer = _STYLES[kind]
            means, spreads = [at.mean or 0 for at in outcomes], [at.spread or 0 for at in outcomes]
            places = list(map(place, outcomes))
            axes.errorbar(places, means, spreads, fmt=marker, color=colour, zorder=layer + 1, label=kind, linewidth=1)
