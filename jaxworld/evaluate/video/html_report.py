"""Renders a report as one self-contained web page, from the template html_report.html.

Every name that a user chose passes through `escape`, and none is put into a script or a chart.
"""

import base64
import io
import itertools
import math
import string
from collections import Counter
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.evaluate.video.action_scripts import ActionScript
from jaxworld.evaluate.video.clips import CONTEXT_FRAMES
from jaxworld.evaluate.video.metrics import DIMENSIONS, METRICS

_MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fbf", "#8c6d31")
_REFERENCE_COLOURS = ("#000000", "#999999")  # of the true frames and the baseline
_LINE_STYLES = ("-", "--", ":", "-.")  # one for each resolution
_CHART_COLUMNS = 3

Summary = dict[str, Any]  # the result of `Report.summary`, or a part of it


def render_page(
    summary: Summary, scripts: Sequence[tuple[str, ActionScript]], videos: Sequence[Sequence[np.ndarray]]
) -> str:
    """Returns the page's HTML.

    Args:
        summary: The result of `Report.summary`.
        scripts: The title and the actions of each sample clip.
        videos: For each model and then each sample clip, uint8 `[rows, height, width, 3]`.
    """
    colours = _assign_colours(summary)
    clip_sections = [
        _clip_section(summary, title, script, [model_videos[index] for model_videos in videos])
        for index, (title, script) in enumerate(scripts)
    ]
    lead = (
        f"{summary['clips']:,} clips ({summary['moves']}, seed {summary['seed']}) of {summary['frames']:,} frames, "
        f"{summary['repeat']} ticks apart. Device: {summary['device']}."
    )
    if summary["caption"] is not None:
        lead += f' Caption: "{summary["caption"]}".'
    template = string.Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return template.substitute(
        world=escape(summary["world"]),
        lead=escape(lead),
        gate=METRICS[summary["ranked_by"]].title,
        notes="".join(f"<li>{escape(note)}</li>" for note in summary["notes"]),
        dimensions="\n".join(_dimension_section(summary, dimension, colours) for dimension in DIMENSIONS),
        clips="\n".join(clip_sections),
        last=CONTEXT_FRAMES + summary["frames"] - 1,
        delay=round(1000 * summary["repeat"] / TICKS_PER_SECOND),
    )


def _assign_colours(summary: Summary) -> dict[str, str]:
    """Returns a colour for each entry. At each resolution, the first two are the true frames and the baseline."""
    model_colours = itertools.cycle(_MODEL_COLOURS)
    entries_seen: Counter[tuple[int, ...]] = Counter()
    colours = {}
    for name, model in summary["models"].items():
        resolution = tuple(model["resolution"])
        index = entries_seen[resolution]
        colours[name] = _REFERENCE_COLOURS[index] if index < len(_REFERENCE_COLOURS) else next(model_colours)
        entries_seen[resolution] += 1
    return colours


def _dimension_section(summary: Summary, dimension: str, colours: dict[str, str]) -> str:
    """Returns the heading, table and chart of one dimension, or nothing if it was not measured."""
    models = summary["models"]
    measured = {metric for model in models.values() for metric in model["figures"]}
    metrics = [name for name, metric in METRICS.items() if metric.dimension == dimension and name in measured]
    if not metrics:
        return ""

    header = ""
    for metric in metrics:
        arrow = "&uarr;" if METRICS[metric].higher_is_better else "&darr;"
        header += f"<th>{METRICS[metric].label} {arrow}</th>"
    rows = ""
    for name, model in models.items():
        if model["figures"].keys() & metrics:
            label = f"<i style='background:{colours[name]}'></i>{escape(name)}{_subtitle(model, colours[name])}"
            cells = "".join(_table_cell(metric, model["figures"].get(metric)) for metric in metrics)
            rows += f"<tr><th>{label}</th>{cells}</tr>"
    html = f"<h2>{dimension.title()}</h2><table><tr><th></th>{header}</tr>{rows}</table>"

    if charted := [metric for metric in metrics if any(_time_series(model, metric) for model in models.values())]:
        html += f"<img class='chart' alt='The figures over time' src='{_chart(models, charted, colours)}'>"
    return html


def _time_series(model: Summary, metric: str) -> list[Summary]:
    return model["figures"].get(metric, {}).get("over_time", [])


def _subtitle(model: Summary, colour: str) -> str:
    if colour in _REFERENCE_COLOURS:
        return ""
    height, width = model["resolution"]
    ranking = "" if model["ranked"] else ", not ranked"
    return f"<small>{model['role']}, {height}x{width}{ranking}</small>"


def _table_cell(metric: str, result: Summary | None) -> str:
    if result is None:
        return "<td></td>"
    rank = f"<b>#{result['rank']}</b> " if result["rank"] else ""
    value, low, high = map(METRICS[metric].show, (result["value"], *result["interval"]))
    return f"<td>{rank}{value}<small>{low} to {high}<br>of {result['asked']:,}</small></td>"


def _chart(models: Summary, metrics: list[str], colours: dict[str, str]) -> str:
    """Plots the metrics over time, and returns the picture's data URL."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(metrics) / _CHART_COLUMNS)
    resolutions = dict.fromkeys(tuple(model["resolution"]) for model in models.values())
    line_styles = dict(zip(resolutions, itertools.cycle(_LINE_STYLES)))
    figure = Figure(figsize=(3.6 * _CHART_COLUMNS, 2.5 * rows), layout="constrained")
    for panel, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(rows, _CHART_COLUMNS, panel)
        scale = 100 if METRICS[metric].unit == "%" else 1
        for name, model in models.items():
            if spans := _time_series(model, metric):
                frames = [np.mean(span["frames"]) for span in spans]
                value, low, high = scale * np.array([[span["value"], *span["interval"]] for span in spans]).T
                line_style = line_styles[tuple(model["resolution"])]
                axes.plot(frames, value, marker=".", linestyle=line_style, color=colours[name])
                axes.fill_between(frames, low, high, color=colours[name], alpha=0.15, linewidth=0)
        axes.set_title(METRICS[metric].title, fontsize=10)
        axes.set(xlabel="frame", ylabel=METRICS[metric].unit)
        axes.spines[["top", "right"]].set_visible(False)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return _data_url(png)


def _clip_section(summary: Summary, title: str, script: ActionScript, videos: list[np.ndarray]) -> str:
    """Returns every model's video of one clip, side by side.

    A video is one tall PNG that scrolls behind a window. That is lossless, and keeps all videos on the same frame.
    """
    figures = ""
    for name, video in zip(summary["models"], videos, strict=True):
        png = io.BytesIO()
        Image.fromarray(np.concatenate(video)).save(png, format="PNG")
        image = f"<img alt='' src='{_data_url(png)}' style='height:{100 * len(video)}%'>"
        figures += f"<figure><div class='film'>{image}</div><figcaption>{escape(name)}</figcaption></figure>"
    captions = ["given to the models"] * CONTEXT_FRAMES
    captions += [_describe_action(script, step) for step in range(summary["frames"])]
    return f"<h3>{title} <span data-steps='{'|'.join(captions)}'></span></h3><div class='films'>{figures}</div>"


def _describe_action(script: ActionScript, step: int) -> str:
    parts = []
    for name, values in script.items():
        if value := values[step]:
            amount = f"{np.degrees(value):+.1f}\u00b0" if name in ("yaw", "pitch") else f"{value:+g}"
            parts.append(f"{name} {amount}")
    return ", ".join(parts) or "no key"


def _data_url(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
