"""A sweep's picture: the curves, the values in order of trial, and the values against each setting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from jaxworld.train.sweeps.folder import Outcome, mean_curve
from jaxworld.train.sweeps.space import Dimension, Range, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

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
