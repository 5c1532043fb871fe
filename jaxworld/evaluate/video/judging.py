"""`judge`: runs several models on the same clips, beside the true frames and a baseline that repeats one frame."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names, match_name
from jaxworld.evaluate.models import RULE_BASED
from jaxworld.evaluate.video.clips import ARENA, DEFAULT_REPEAT, VideoClips, make_clips
from jaxworld.evaluate.video.evaluator import Evaluator, Judges, score_latency, score_resumption
from jaxworld.evaluate.video.ground_truth import make_look_away_clips
from jaxworld.evaluate.video.image_metrics import import_image_libraries
from jaxworld.evaluate.video.metrics import DIMENSIONS
from jaxworld.evaluate.video.models import (
    RuleBasedRenderer,
    StateAndRenderer,
    TeacherForcedRenderer,
    model_resolution,
    open_models,
    shared_repeat,
)
from jaxworld.evaluate.video.report import BASELINE, TRUTH, Report, ReportEntry
from jaxworld.evaluate.video.runner import Runner, Video
from jaxworld.learned.judges import BodyJudge, MotionJudge
from jaxworld.storage.pretrained import open_model

_PRETRAINED_JUDGES = ("judges/bodies", "judges/motion")
# The numbers of clips whose videos a report shows.
_SAMPLE_CLIPS = 3
_SAMPLE_LOOK_AWAY_CLIPS = 2

ProgressCallback = Callable[[int, int], object]  # receives the clips generated so far, and their total


@standard_promotion()
def judge(
    models: Any,
    clips: VideoClips | None = None,
    *,
    dimensions: str | Iterable[str] = DIMENSIONS,
    judges: Iterable[Any] | None = None,
    report: ProgressCallback = lambda done, total: None,
) -> Report:
    """Runs models that turn actions into frames on test clips, and measures their frames.

    Args:
        models: One model, a list of up to 32, or a dict of them by name. Each is an object with `begin` and `advance`,
            a renderer with `start` and `draw`, or any name that `jaxworld evaluate` takes.
        clips: The result of `make_clips`. By default, 64 clips of `doom/arena` are made.
        dimensions: Some of "state", "persistence", "latency" and "picture", as a list or separated by commas. Control
            is always measured.
        judges: Learned judges, or their checkpoints. The default is the pretrained ones, if they know the clips' world.
        report: A progress callback, given the number of clips that the models have generated and their total.

    Returns:
        Every model's metrics and ranks, beside those of the true frames and of the last frame repeated.

    Raises:
        JaxworldValueError: If a model breaks the protocol, two have the same name, or the models, the clips and the
            judges disagree on `repeat`.
        JaxworldError: If the `judge` extra is not installed.
    """
    import_image_libraries()
    dimensions = parse_dimensions(dimensions)
    models = open_models(models)
    repeat = shared_repeat(models.values())
    if clips is None:
        clips = make_clips(repeat=repeat or DEFAULT_REPEAT)
    elif not isinstance(clips, VideoClips):
        raise JaxworldValueError(f"clips must come from make_clips, and not be a {type(clips).__name__}")
    if repeat not in (None, clips.repeat):
        raise JaxworldValueError(
            f"these clips have a frame every {clips.repeat} ticks. Make them with repeat={repeat}."
        )
    models = _resolve_rule_based(models, clips)

    # Each resolution has its own true frames and baseline. If there are several, a suffix tells them apart.
    resolutions = list(dict.fromkeys(map(model_resolution, models.values())))
    suffixes = [f" at {height}x{width}" for height, width in resolutions] if len(resolutions) > 1 else [""]
    reserved_names = {name + suffix for name in (TRUTH, BASELINE) for suffix in suffixes}
    if clashes := sorted(models.keys() & reserved_names):
        raise JaxworldValueError(f"a report has its own {join_names(clashes)}. Give the model another name.")

    benchmark = _Benchmark(clips, _open_judges(judges, clips), dimensions, len(models), report)
    entries = []
    for resolution, suffix in zip(resolutions, suffixes, strict=True):
        group = {name: model for name, model in models.items() if model_resolution(model) == resolution}
        entries += benchmark.run(group, resolution, suffix)
    metadata = {
        "world": clips.world.name,
        "fingerprint": clips.world.fingerprint,
        "moves": clips.moves,
        "caption": clips.caption,
        "clips": len(clips),
        "frames": clips.frames,
        "repeat": clips.repeat,
        "seed": clips.seed,
        "device": jax.devices()[0].device_kind,
    }
    return Report(metadata, entries, benchmark.notes, benchmark.sample_scripts)


def parse_dimensions(names: str | Iterable[str]) -> tuple[str, ...]:
    """Checks the dimensions that a user listed, and returns them after "control", which is always measured."""
    words = names.replace(",", " ").split() if isinstance(names, str) else names
    return ("control", *(match_name(str(word), DIMENSIONS, "dimension") for word in words))


class _Benchmark:
    """The state of one call of `judge`: its sets of clips, its notes and its progress.

    The first set of clips is the user's. For persistence there is a second, whose clips look away and back.
    """

    def __init__(
        self, clips: VideoClips, judges: Judges, dimensions: tuple[str, ...], model_count: int, report: ProgressCallback
    ) -> None:
        self._judges = judges
        self._dimensions = dimensions
        self._report = report
        self._clip_sets = [clips]
        self._sample_indices = [np.arange(min(len(clips), _SAMPLE_CLIPS))]
        self._return_frames = None
        if "persistence" in dimensions and (look_away := make_look_away_clips(clips)):
            look_away_clips, self._return_frames = look_away
            self._clip_sets.append(look_away_clips)
            self._sample_indices.append(np.linspace(0, len(look_away_clips) - 1, _SAMPLE_LOOK_AWAY_CLIPS).astype(int))
        self._done = 0
        self._total = model_count * sum(map(len, self._clip_sets))

        self.notes = list(_omission_notes(clips, judges, dimensions, self._return_frames is not None))
        self.sample_scripts = []
        titles = ("Clip", "Looking away")
        for title, clip_set, indices in zip(titles, self._clip_sets, self._sample_indices, strict=False):
            for index in indices:
                script = {name: values[index] for name, values in clip_set.script.items()}
                self.sample_scripts.append((f"{title} {index + 1}", script))

    def run(self, models: dict[str, Any], resolution: tuple[int, int], suffix: str) -> list[ReportEntry]:
        """Returns the entries of one resolution: the true frames, the baseline, and then the models."""
        self._advance(0)
        evaluators = [Evaluator(clips, resolution, self._judges) for clips in self._clip_sets]
        if accuracy := evaluators[0].flow_accuracy().summary():
            self.notes.append(f"Optical flow finds {accuracy['value']:.0%} of the known flow of true turns{suffix}.")
        true_videos = [evaluator.true_video for evaluator in evaluators]
        baseline_videos = [evaluator.baseline_video for evaluator in evaluators]
        entries = [
            self._evaluate_videos(TRUTH + suffix, TRUTH, evaluators, true_videos),
            self._evaluate_videos(BASELINE + suffix, BASELINE, evaluators, baseline_videos),
        ]
        for name, model in models.items():
            try:
                entries.append(self._evaluate_model(name, model, evaluators))
            except JaxworldError as error:
                raise error.with_prefix(name) from error
        return entries

    def _evaluate_model(self, name: str, model: Any, evaluators: list[Evaluator]) -> ReportEntry:
        single_clip_runner = Runner(model, evaluators[0].clips)
        generator = model
        if isinstance(model, StateAndRenderer):
            role = "explicit state with a renderer"
            if model.traceable:  # the clips already hold the states that it would step to
                generator = TeacherForcedRenderer(model.renderer)
        elif getattr(model, "reads_state", False):
            role = "model given the true state"
        else:
            role = "model"
        videos = [Runner(generator, evaluator.clips).generate(self._advance) for evaluator in evaluators]
        entry = self._evaluate_videos(name, role, evaluators, videos)

        if "persistence" in self._dimensions:
            resumption = single_clip_runner.check_resumption()
            entry.scores.update(score_resumption(resumption))
            if resumption.error:
                self.notes.append(f"The carry of {name} cannot be saved: {resumption.error}")
        if "latency" in self._dimensions:
            entry.scores.update(score_latency(single_clip_runner.time_calls(), model))
        return entry

    def _evaluate_videos(self, name: str, role: str, evaluators: list[Evaluator], videos: list[Video]) -> ReportEntry:
        """Scores one video for each set of clips, and keeps the samples that the report shows."""
        scores = evaluators[0].score_video(videos[0], self._dimensions)
        if self._return_frames is not None:
            scores |= evaluators[1].score_look_away(videos[1], self._return_frames)
        samples = [
            np.concatenate([evaluator.context[index], video[index]])
            for evaluator, video, indices in zip(evaluators, videos, self._sample_indices, strict=True)
            for index in indices
        ]
        return ReportEntry(name, role, samples[0].shape[1:3], scores, samples)

    def _advance(self, clips: int) -> None:
        self._done += clips
        self._report(self._done, self._total)


def _omission_notes(clips: VideoClips, judges: Judges, dimensions: tuple[str, ...], looks_away: bool) -> Iterator[str]:
    """Yields a note for each thing that was asked for and cannot be measured."""
    world = clips.world.name
    if not judges.motion:
        yield f"No judge of motion knows {world} with a frame every {clips.repeat} ticks, so actions are not read."
    if not judges.bodies and "state" in dimensions:
        yield f"No judge of bodies knows {world}, so state is not read."
    if "persistence" in dimensions and not looks_away:
        yield "The clips are too short to look away and back."
    if ended := np.sum(~clips.running):
        yield f"Frames after the end of an episode are left out: {ended:,} of {clips.running.size:,}."


def _resolve_rule_based(models: dict[str, Any], clips: VideoClips) -> dict[str, Any]:
    """Replaces the name "written" by the simulator's renderer, at the first other model's resolution or the world's."""
    others = [model for model in models.values() if model is not RULE_BASED]
    resolution = model_resolution(others[0]) if others else clips.world.resolution
    renderer = RuleBasedRenderer(resolution, clips.repeat)
    return open_models({name: renderer if model is RULE_BASED else model for name, model in models.items()})


def _open_judges(sources: Iterable[Any] | None, clips: VideoClips) -> Judges:
    """Loads the judges. A pretrained one that does not fit the clips is left out; a user's own may judge any world."""
    uses_defaults = sources is None
    if uses_defaults:
        sources = _PRETRAINED_JUDGES if clips.world.name == ARENA else ()
    bodies = None
    motion = None
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        model = open_model(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else source
        if isinstance(model, BodyJudge):
            bodies = model
        elif not isinstance(model, MotionJudge):
            raise JaxworldValueError(f"{source!s:.80} is a {type(model).__name__}, not a judge")
        elif model.repeat == clips.repeat:
            motion = model
        elif not uses_defaults:
            raise JaxworldValueError(
                f"this judge reads frames {model.repeat} ticks apart, and the clips' are {clips.repeat}"
            )
    return Judges(bodies, motion)
