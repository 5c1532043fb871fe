"""The part of `jaxworld evaluate` that judges video models and neural renderers."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import tyro

from jaxworld.cli.output import Row, progress_bar
from jaxworld.errors import JaxworldError, match_name
from jaxworld.evaluate.video import judge, make_clips
from jaxworld.evaluate.video.action_scripts import MOVES
from jaxworld.evaluate.video.clips import DEFAULT_CLIPS, DEFAULT_FRAMES, DEFAULT_REPEAT, MAX_CLIPS, MAX_FRAMES
from jaxworld.evaluate.video.image_metrics import import_image_libraries
from jaxworld.evaluate.video.judging import parse_dimensions
from jaxworld.evaluate.video.metrics import DIMENSIONS, METRICS
from jaxworld.evaluate.video.models import is_function_name, makes_frames, open_models, open_named_model, shared_repeat
from jaxworld.evaluate.video.report import BASELINE, TRUTH, check_report_path
from jaxworld.validation import as_count
from jaxworld.worlds.make import make


@dataclass(frozen=True)
class VideoOptions:
    """For video models and neural renderers."""

    clips: int = DEFAULT_CLIPS
    """How many test clips to generate."""
    frames: int = DEFAULT_FRAMES
    """How many frames a model predicts in each clip."""
    moves: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(MOVES) + "}")] = "play"
    """The script of the player's actions in the clips."""
    caption: Annotated[str | None, tyro.conf.arg(metavar="TEXT")] = None
    """A text prompt that the models get at the start of each clip."""
    dimensions: Annotated[str, tyro.conf.arg(metavar="NAME[,NAME...]")] = ",".join(DIMENSIONS)
    """The groups of metrics to compute."""
    judges: Annotated[tuple[str, ...], tyro.conf.arg(metavar="JUDGE [JUDGE]")] = ()
    """Checkpoints of judge networks, in place of the pretrained ones."""

    def write_report(
        self, names: list[str], world: str, options: dict[str, Any], seed: int, out: str | None, overwrite: bool
    ) -> dict[str, Any]:
        """Judges the named models in `jw.make(world, **options)`, writes the report, and returns its summary."""
        clip_count = as_count(self.clips, "--clips", 2, MAX_CLIPS)
        frames = as_count(self.frames, "--frames", 1, MAX_FRAMES)
        moves = match_name(self.moves, MOVES, "--moves")
        dimensions = parse_dimensions(self.dimensions)
        if out is None:
            out = _default_report_name(overwrite)
        check_report_path(out, overwrite)
        import_image_libraries()  # raises now, and not after the models have run, if the extra is missing
        models = open_models(names)
        clips = make_clips(
            make(world, **options),
            moves,
            count=clip_count,
            frames=frames,
            repeat=shared_repeat(models.values()) or DEFAULT_REPEAT,
            seed=seed,
            caption=self.caption,
        )
        with progress_bar() as bar:
            # The bar is hidden until the models begin, so that a mistake prints nothing but its error.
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
    """Returns whether a name on the command line is a model that makes frames. One that does not load is not."""
    try:
        return is_function_name(name) or makes_frames(open_named_model(name))
    except JaxworldError:
        return False


def report_rows(summary: dict[str, Any]) -> Iterator[Row]:
    """Yields a report's summary as a table, with a row for each metric and a column for each model."""
    models = summary["models"]
    widths = [max(len(name), 10) + 2 for name in models]

    def format_cells(texts: Iterable[str]) -> str:
        return "".join(text.rjust(width) for text, width in zip(texts, widths, strict=True))

    clips = f"{summary['clips']:,} clips of {summary['frames']:,} frames"
    yield "world", f"{summary['world']}: {clips} ({summary['moves']})"
    yield "", format_cells(models)
    for name, metric in METRICS.items():
        results = [model["figures"].get(name) for model in models.values()]
        if any(results):
            yield metric.label, format_cells(_format_result(name, result) for result in results)
    for name, model in models.items():
        if model["role"] not in (TRUTH, BASELINE):
            text = f"{name}: {model['role']}"
            if not model["ranked"]:
                text += f"; not ranked, as its {METRICS[summary['ranked_by']].title} does not beat the {BASELINE}"
            yield "model", text
    for note in summary["notes"]:
        yield "note", note


def _format_result(metric_name: str, result: dict[str, Any] | None) -> str:
    if result is None:
        return "-"
    value = METRICS[metric_name].show(result["value"])
    return f"#{result['rank']} {value}" if result["rank"] else value


def _default_report_name(overwrite: bool) -> str:
    """Returns report.html or, if that is taken, the first free one of report-2.html, report-3.html and so on."""
    names = itertools.chain(["report.html"], (f"report-{number}.html" for number in itertools.count(2)))
    return next(name for name in names if overwrite or not os.path.lexists(name))
