"""A report as one web page. Every name passes through `escape`, and none reaches a script or a chart."""

import base64
import io
import string
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.evaluate.video.action_scripts import Script
from jaxworld.evaluate.video.clips import CONTEXT
from jaxworld.evaluate.video.metrics import DIMENSIONS, MEASURES

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fbf", "#8c6d31")
_OWN_COLOURS = ("#000000", "#999999")  # of the true frames and the baseline, which come first for each size
_CHARTS_A_ROW = 3

Summary = dict[str, Any]


def page_of(summary: Summary, scripts: Sequence[tuple[str, Script]], films: Sequence[Sequence[np.ndarray]]) -> str:
    """`films` go by model, and then as `scripts` do."""
    colours = _colours(summary)
    clips = (_clip(summary, *script, [own[number] for own in films]) for number, script in enumerate(scripts))
    caption = "" if summary["caption"] is None else f' Caption: "{summary["caption"]}".'
    lead = (
        f"{summary['clips']:,} clips ({summary['moves']}, seed {summary['seed']}) of {summary['frames']:,} frames, "
        f"{summary['repeat']} ticks apart. Device: {summary['device']}.{caption}"
    )
    return string.Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8")).substitute(
        world=escape(summary["world"]),
        lead=escape(lead),
        gate=MEASURES[summary["ranked_by"]].title,
        notes="".join(f"<li>{escape(note)}</li>" for note in summary["notes"]),
        dimensions="\n".join(_section(summary, dimension, colours) for dimension in DIMENSIONS),
        clips="\n".join(clips),
        last=CONTEXT + summary["frames"] - 1,
        delay=round(1000 * summary["repeat"] / TICKS_A_SECOND),
    )


def _colours(summary: Summary) -> dict[str, str]:
    sizes: list[list[int]] = []
    colours, models = {}, 0
    for name, model in summary["models"].items():
        place = sizes.count(model["resolution"])
        colours[name] = _OWN_COLOURS[place] if place < 2 else _COLOURS[models % len(_COLOURS)]
        sizes.append(model["resolution"])
        models += place >= 2
    return colours


def _section(summary: Summary, dimension: str, colours: dict[str, str]) -> str:
    models = summary["models"]
    names = [name for name, measure in MEASURES.items() if measure.dimension == dimension]
    if not (names := [name for name in names if any(name in model["figures"] for model in models.values())]):
        return ""
    heads = (f"<th>{MEASURES[name].label} {'&uarr;' if MEASURES[name].higher else '&darr;'}</th>" for name in names)
    rows = (
        f"<tr><th><i style='background:{colours[name]}'></i>{escape(name)}{_standing(model, colours[name])}</th>"
        + "".join(_cell(measure, model["figures"].get(measure)) for measure in names)
        + "</tr>"
        for name, model in models.items()
        if model["figures"].keys() & names
    )
    timed = [name for name in names if any(one["figures"].get(name, {}).get("over_time") for one in models.values())]
    chart = f"<img class='chart' alt='The figures over time' src='{_chart(models, timed, colours)}'>" if timed else ""
    return f"<h2>{dimension.title()}</h2><table><tr><th></th>{''.join(heads)}</tr>{''.join(rows)}</table>{chart}"


def _standing(model: Summary, colour: str) -> str:
    if colour in _OWN_COLOURS:
        return ""
    height, width = model["resolution"]
    return f"<small>{model['role']}, {height}x{width}{', not ranked' * (not model['ranked'])}</small>"


def _cell(name: str, figure: Summary | None) -> str:
    if figure is None:
        return "<td></td>"
    rank = f"<b>#{figure['rank']}</b> " if figure["rank"] else ""
    value, low, high = map(MEASURES[name].show, (figure["value"], *figure["interval"]))
    return f"<td>{rank}{value}<small>{low} to {high}<br>of {figure['asked']:,}</small></td>"


def _chart(models: Summary, names: list[str], colours: dict[str, str]) -> str:
    from matplotlib.figure import Figure

    rows, sizes = (
        -(-len(names) // _CHARTS_A_ROW),
        list(dict.fromkeys(str(one["resolution"]) for one in models.values())),
    )
    figure = Figure(figsize=(3.6 * _CHARTS_A_ROW, 2.5 * rows), layout="constrained")
    for place, name in enumerate(names, 1):
        axes, scale = figure.add_subplot(rows, _CHARTS_A_ROW, place), 100 if MEASURES[name].unit == "%" else 1
        for owner, model in models.items():
            if spans := model["figures"].get(name, {}).get("over_time"):
                frames = [np.mean(span["frames"]) for span in spans]
                value, low, high = scale * np.array([[span["value"], *span["interval"]] for span in spans]).T
                dashes = ("-", "--", ":", "-.")[sizes.index(str(model["resolution"])) % 4]
                axes.plot(frames, value, marker=".", linestyle=dashes, color=colours[owner])
                axes.fill_between(frames, low, high, color=colours[owner], alpha=0.15, linewidth=0)
        axes.set_title(MEASURES[name].title, fontsize=10)
        axes.set(xlabel="frame", ylabel=MEASURES[name].unit)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return _address(buffer)


def _clip(summary: Summary, title: str, script: Script, films: list[np.ndarray]) -> str:
    """A film is one tall picture behind a window, so that all show the same frame and lose nothing."""
    windows = []
    for name, film in zip(summary["models"], films, strict=True):
        Image.fromarray(np.concatenate(film)).save(buffer := io.BytesIO(), format="PNG")
        picture = f"<img alt='' src='{_address(buffer)}' style='height:{100 * len(film)}%'>"
        windows.append(f"<figure><div class='film'>{picture}</div><figcaption>{escape(name)}</figcaption></figure>")
    steps = ["given to the models"] * CONTEXT + [
        ", ".join(_words(script, step)) or "no key" for step in range(summary["frames"])
    ]
    return f"<h3>{title} <span data-steps='{'|'.join(steps)}'></span></h3><div class='films'>{''.join(windows)}</div>"


def _words(script: Script, step: int) -> Iterator[str]:
    for name, steps in script.items():
        if value := steps[step]:
            yield f"{name} {np.degrees(value):+.1f}\u00b0" if name in ("yaw", "pitch") else f"{name} {value:+g}"


def _address(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
