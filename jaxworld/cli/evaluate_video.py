"""The part of `jaxworld evaluate` that judges models which make frames."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import tyro

from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.errors import JaxworldError, match_name
from jaxworld.evaluate.video import judge, make_clips
from jaxworld.evaluate.video.action_scripts import MOVES
from jaxworld.evaluate.video.clips import MOST_CLIPS, MOST_FRAMES, USUAL_CLIPS, USUAL_FRAMES, USUAL_REPEAT
from jaxworld.evaluate.video.image_metrics import libraries
from jaxworld.evaluate.video.judging import choose_dimensions
from jaxworld.evaluate.video.metrics import DIMENSIONS, MEASURES
from jaxworld.evaluate.video.models import makes_frames, names_a_function, open_models, open_named, shared_repeat
from jaxworld.evaluate.video.report import BASELINE, TRUTH, check_report_path
from jaxworld.validation import as_count
from jaxworld.worlds.make import make


@dataclass(frozen=True)
class VideoOptions:
    """For models that make frames."""

    clips: int = USUAL_CLIPS
    """How many test clips to make."""
    frames: int = USUAL_FRAMES
    """How many frames a model makes of each."""
    moves: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(MOVES) + "}")] = "play"
    """What the player does in them."""
    caption: Annotated[str | None, tyro.conf.arg(metavar="TEXT")] = None
    """What the models are told as they begin a clip."""
    dimensions: Annotated[str, tyro.conf.arg(metavar="NAME[,NAME...]")] = ",".join(DIMENSIONS)
    """What to measure."""
    judges: Annotated[tuple[str, ...], tyro.conf.arg(metavar="JUDGE [JUDGE]")] = ()
    """Checkpoints of judges, in place of the shipped ones."""

    def run(
        self, names: list[str], world: str, options: dict[str, Any], seed: int, out: str | None, overwrite: bool
    ) -> dict[str, Any]:
        count, frames = (
            as_count(self.clips, "--clips", 2, MOST_CLIPS),
            as_count(self.frames, "--frames", 1, MOST_FRAMES),
        )
        moves, dimensions = match_name(self.moves, MOVES, "--moves"), choose_dimensions(self.dimensions)
        out = _free_name(overwrite) if out is None else out
        check_report_path(out, overwrite)
        libraries()
        models = open_models(names)
        repeat = shared_repeat(models.values()) or USUAL_REPEAT
        clips = make_clips(
            make(world, **options), moves, count=count, frames=frames, repeat=repeat, seed=seed, caption=self.caption
        )
        with progress_bar() as bar:
            # Hidden until the models begin, so that a refusal is all that a mistake prints.
            task = bar.add_task("clips", visible=False)
            report = judge(
                models,
                clips,
                dimensions=dimensions,
                judges=self.judges or None,
                report=lambda done, total: bar.update(task, completed=done, total=total, visible=True),
            )
        report.write(out, overwrite=overwrite)
        return report.summary() | {"out": out}


def is_video_model(name: str) -> bool:
    try:
        return names_a_function(name) or makes_frames(open_named(name))
    except JaxworldError:
        return False


def print_report(summary: dict[str, Any], json: bool) -> None:
    print_json(summary) if json else print_rows(_rows(summary))


def _free_name(overwrite: bool) -> str:
    names = (f"report{f'-{number}' * (number > 1)}.html" for number in itertools.count(1))
    return next(name for name in names if overwrite or not os.path.lexists(name))


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, object]]:
    models = summary["models"]
    widths = [max(len(name), 10) + 2 for name in models]

    def cells(texts: Any) -> str:
        return "".join(f"{text:>{width}}" for text, width in zip(texts, widths, strict=True))

    def shown(name: str, figure: dict[str, Any] | None) -> str:
        return (
            "-"
            if figure is None
            else f"#{figure['rank']} " * bool(figure["rank"]) + MEASURES[name].show(figure["value"])
        )

    yield (
        "world",
        f"{summary['world']}: {summary['clips']:,} clips of {summary['frames']:,} frames ({summary['moves']})",
    )
    yield "", cells(models)
    for name, measure in MEASURES.items():
        if any(figures := [model["figures"].get(name) for model in models.values()]):
            yield measure.label, cells(shown(name, figure) for figure in figures)
    for name, model in models.items():
        if model["role"] not in (TRUTH, BASELINE):
            lost = f"; not ranked, as its {MEASURES[summary['ranked_by']].title} does not beat the {BASELINE}"
            yield "model", f"{name}: {model['role']}{lost * (not model['ranked'])}"
    for note in summary["notes"]:
        yield "note", note
    yield "wrote", summary["out"]
