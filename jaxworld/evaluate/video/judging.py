"""`judge`: several models on the same clips, beside the true frames and a frame that never changes."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldError, JaxworldValueError, listing, match_name
from jaxworld.evaluate.models import WRITTEN
from jaxworld.evaluate.video.clips import ARENA, USUAL_REPEAT, VideoClips, make_clips
from jaxworld.evaluate.video.image_metrics import libraries
from jaxworld.evaluate.video.measurement import Examination, Judges, of_interruption, of_timing
from jaxworld.evaluate.video.metrics import DIMENSIONS
from jaxworld.evaluate.video.models import (
    Redrawing,
    StateAndRenderer,
    WrittenRenderer,
    open_models,
    shared_repeat,
    size_of,
)
from jaxworld.evaluate.video.questions import looking_away
from jaxworld.evaluate.video.report import BASELINE, TRUTH, Entry, Report
from jaxworld.evaluate.video.runner import Runner, Video
from jaxworld.learned.judges import BodyJudge, MotionJudge
from jaxworld.storage.pretrained import open_model

_SHIPPED = ("judges/bodies", "judges/motion")
_SHOWN_PLAY, _SHOWN_RETURNS = 3, 2  # clips that a report shows

Progress = Callable[[int, int], object]


@standard_promotion()
def judge(
    models: Any,
    clips: VideoClips | None = None,
    *,
    dimensions: str | Iterable[str] = DIMENSIONS,
    judges: Iterable[Any] | None = None,
    report: Progress = lambda done, total: None,
) -> Report:
    """Runs models that turn actions into frames, and measures their frames.

    Args:
        models: a model, a renderer or a name that `jaxworld evaluate` takes; a list of them; or a dict of them by name.
        clips: from `make_clips`; by default those of doom/arena.
        dimensions: some of state, persistence, latency and picture. Control is always measured.
        judges: learned judges or their checkpoints; by default the shipped ones, if they know the clips' world.
        report: hears how many clips the models have made, and of how many.
    """
    libraries()
    dimensions, models = choose_dimensions(dimensions), open_models(models)
    repeat = shared_repeat(models.values())
    if clips is None:
        clips = make_clips(repeat=repeat or USUAL_REPEAT)
    elif not isinstance(clips, VideoClips):
        raise JaxworldValueError(f"clips must come from make_clips, and not be a {type(clips).__name__}")
    if repeat not in (None, clips.repeat):
        raise JaxworldValueError(
            f"these clips have a frame every {clips.repeat} ticks. Make them with repeat={repeat}."
        )
    models = _with_written(models, clips)
    sizes = list(dict.fromkeys(map(size_of, models.values())))
    labels = {size: " at {}x{}".format(*size) * (len(sizes) > 1) for size in sizes}
    if taken := sorted(models.keys() & {own + label for own in (TRUTH, BASELINE) for label in labels.values()}):
        raise JaxworldValueError(f"a report has its own {listing(taken)}. Give the model another name.")
    sitting = _Sitting(clips, _open_judges(judges, clips), dimensions, len(models), report)
    entries = []
    for size in sizes:
        entries += sitting.run({name: one for name, one in models.items() if size_of(one) == size}, size, labels[size])
    about = {"world": clips.world.name, "fingerprint": clips.world.fingerprint, "moves": clips.moves}
    about |= {"caption": clips.caption}  # type: ignore[dict-item]
    counts = {"clips": len(clips), "frames": clips.frames, "repeat": clips.repeat, "seed": clips.seed}
    return Report(about | counts | {"device": jax.devices()[0].device_kind}, entries, sitting.notes, sitting.scripts)


def choose_dimensions(given: str | Iterable[str]) -> tuple[str, ...]:
    words = given.replace(",", " ").split() if isinstance(given, str) else given
    return ("control", *(match_name(str(word), DIMENSIONS, "dimension") for word in words))


class _Sitting:
    def __init__(self, clips: VideoClips, judges: Judges, dimensions: tuple[str, ...], models: int, report: Progress):
        self._judges, self._dimensions, self._report, self._done = judges, dimensions, report, 0
        away = looking_away(clips) if "persistence" in dimensions else None
        self._sets = [clips, away[0]] if away else [clips]
        self._back = away[1] if away else None
        self._total = models * sum(map(len, self._sets))
        self._shown = [np.arange(min(len(clips), _SHOWN_PLAY))]
        self._shown += [np.linspace(0, len(one) - 1, _SHOWN_RETURNS).astype(int) for one in self._sets[1:]]
        self.scripts = [
            (f"{title} {clip + 1}", {name: steps[clip] for name, steps in one.script.items()})
            for title, one, shown in zip(("Clip", "Looking away"), self._sets, self._shown, strict=False)
            for clip in shown
        ]
        self.notes = list(_gaps(clips, judges, dimensions, away is not None))

    def run(self, models: dict[str, Any], size: tuple[int, int], label: str) -> list[Entry]:
        """The models of one size, after their own truth and baseline."""
        self._tick(0)
        exams = [Examination(clips, size, self._judges) for clips in self._sets]
        if figure := exams[0].flow_accuracy().figure():
            self.notes.append(f"Optical flow finds {figure['value']:.0%} of the known flow of true turns{label}.")
        entries = [
            self._entry(TRUTH + label, TRUTH, exams, [exam.true for exam in exams]),
            self._entry(BASELINE + label, BASELINE, exams, [exam.repeated for exam in exams]),
        ]
        for name, model in models.items():
            try:
                entries.append(self._of_model(name, model, exams))
            except JaxworldError as error:
                raise JaxworldValueError(f"{name}: {error}") from error
        return entries

    def _of_model(self, name: str, model: Any, exams: list[Examination]) -> Entry:
        explicit, alone = isinstance(model, StateAndRenderer), Runner(model, exams[0].clips)
        batched = Redrawing(model.renderer) if explicit and model.traceable else model
        role = "model given the true state" if getattr(model, "reads_state", False) else "model"
        role = "explicit state with a renderer" if explicit else role
        entry = self._entry(name, role, exams, [Runner(batched, exam.clips).video(self._tick) for exam in exams])
        if "persistence" in self._dimensions:
            entry.marks.update(of_interruption(result := alone.interrupted()))
            self.notes += [f"The carry of {name} cannot be saved: {result.trouble}"] * bool(result.trouble)
        if "latency" in self._dimensions:
            entry.marks.update(of_timing(alone.seconds(), model))
        return entry

    def _entry(self, name: str, role: str, exams: list[Examination], videos: list[Video]) -> Entry:
        marks = exams[0].of_play(videos[0], self._dimensions)
        if self._back is not None:
            marks |= exams[1].of_return(videos[1], self._back)
        films = [
            np.concatenate([exam.context[clip], video[clip]])
            for exam, video, shown in zip(exams, videos, self._shown, strict=True)
            for clip in shown
        ]
        return Entry(name, role, films[0].shape[1:3], marks, films)

    def _tick(self, clips: int) -> None:
        self._done += clips
        self._report(self._done, self._total)


def _gaps(clips: VideoClips, judges: Judges, dimensions: tuple[str, ...], looks_away: bool) -> Iterator[str]:
    world = clips.world.name
    if not judges.motion:
        yield f"No judge of motion knows {world} with a frame every {clips.repeat} ticks, so actions are not read."
    if not judges.bodies and "state" in dimensions:
        yield f"No judge of bodies knows {world}, so state is not read."
    if "persistence" in dimensions and not looks_away:
        yield "The clips are too short to look away and back."
    if ended := np.sum(~clips.running):
        yield f"Frames after the end of an episode are left out: {ended:,} of {clips.running.size:,}."


def _with_written(models: dict[str, Any], clips: VideoClips) -> dict[str, Any]:
    """The ordinary renderer draws at the size of the first other model, or else at the world's."""
    size = next((size_of(model) for model in models.values() if model is not WRITTEN), clips.world.resolution)
    return open_models(
        {name: WrittenRenderer(size, clips.repeat) if one is WRITTEN else one for name, one in models.items()}
    )


def _open_judges(given: Iterable[Any] | None, clips: VideoClips) -> Judges:
    """A shipped judge that does not fit is left out. A user's own may judge any world."""
    named = (_SHIPPED if clips.world.name == ARENA else ()) if given is None else given
    bodies = motion = None
    for one in named if isinstance(named, list | tuple) else [named]:
        found = open_model(os.fsdecode(one)) if isinstance(one, str | os.PathLike) else one
        if isinstance(found, BodyJudge):
            bodies = found
        elif not isinstance(found, MotionJudge):
            raise JaxworldValueError(f"{one!s:.80} is a {type(found).__name__}, not a judge")
        elif found.repeat == clips.repeat:
            motion = found
        elif given is not None:
            raise JaxworldValueError(
                f"this judge reads frames {found.repeat} ticks apart, and the clips' are {clips.repeat}"
            )
    return Judges(bodies, motion)
