"""`jaxworld evaluate`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.evaluate_video import VideoOptions, is_video_model, print_report
from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.evaluate.comparison import MOST_EPISODES
from jaxworld.evaluate.drift import MOST_ROLLOUTS, MOST_TICKS, USUAL_TICKS, check_plot_path, open_loop
from jaxworld.evaluate.models import WRITTEN, names_written
from jaxworld.evaluate.scoring import ENGINES, USUAL_CAP, Score, score
from jaxworld.evaluate.video.clips import ARENA
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.storage.pretrained import open_model
from jaxworld.validation import as_count, as_seed

_AGENT, _RECORDING, _VIDEO = "--world and an agent", "--recording", "models that make frames"
_OWNERS = {
    **dict.fromkeys(("engine", "cap"), (_AGENT,)),
    **dict.fromkeys(("stage", "ticks"), (_RECORDING,)),
    **dict.fromkeys(("others", "video"), (_VIDEO,)),
    **dict.fromkeys(("resolution", "options"), (_AGENT, _VIDEO)),
    "episodes": (_AGENT, _RECORDING),
}
_GROUPS = {"options": "the options of a world go", "video": "the options of clips go", "others": "several names go"}


@dataclass(frozen=True)
class Evaluate:
    """Score an agent here or in the real ViZDoom, compare a model with a recording, or judge models' frames."""

    agent: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="AGENT|MODEL")]
    """A checkpoint, the folder of a training run, or a shipped name such as agents/basic or doom/movement. An agent
    may also be `random`, and a model a world file or `written`, the world's own rules and renderer. A model that makes
    frames may be `module:function` or `file.py:function`, which returns it."""
    others: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="[MODEL ...]")] = ()
    """Further models that make frames, for the same report."""
    world: Annotated[str | None, tyro.conf.arg(metavar="WORLD")] = None
    """A built-in name, or a .wad, .cfg, .vox or .toml file. ViZDoom needs one that is or extends a .cfg. Frames are
    judged in doom/arena by default."""
    recording: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """In place of --world: the recording whose actions the model is to play, beside the written rules."""
    stage: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """With --recording: the stage that the model replaces, if it does not know."""
    ticks: int = USUAL_TICKS
    """With --recording: the length of a rollout."""
    engine: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(ENGINES) + "}")] = "jaxworld"
    """Where to play."""
    episodes: int = 100
    """How many to play, each to its end. With --recording, the most rollouts."""
    cap: int = USUAL_CAP
    """Ticks after which an episode is cut off, if the task has no timeout."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="HxW")] = None
    """Of the frames that the agent is given, by default its own; or of `written`, when it is judged alone."""
    seed: int = 0
    """The source of all chance."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Write the first episodes, one after another, as an .mp4 or a .gif. With --recording, a .png of errors. For
    models that make frames, an .html report: report.html by default."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print the result as one JSON object."""
    video: Annotated[VideoOptions, tyro.conf.arg(name="")] = field(default_factory=VideoOptions)
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        if self.world is not None and self.recording is not None:
            raise JaxworldValueError("pass either --world or --recording, and not both")
        task = _RECORDING if self.recording is not None else _VIDEO if is_video_model(self.agent) else _AGENT
        if (self.world, self.recording, self.others) == (None, None, ()) and names_written(self.agent):
            raise JaxworldValueError(
                "pass either --world, to judge the ordinary renderer, or --recording, for the rules"
            )
        if task == _AGENT and self.world is None:
            self._refuse_without_a_place()
        for name, owners in _OWNERS.items():
            if task not in owners and getattr(self, name) != getattr(Evaluate(self.agent), name):
                raise JaxworldValueError(f"{_GROUPS.get(name, f'--{name} goes')} only with {', or '.join(owners)}")
        if self.recording is not None:
            self._compare(self.recording)
        elif task == _VIDEO:
            self._judge(ARENA if self.world is None else self.world)
        elif self.world is not None:
            self._score(self.world)

    def _refuse_without_a_place(self) -> None:
        advice = "Pass either --world, to score an agent, or --recording, to compare a model with it."
        try:
            open_model(self.agent)
        except JaxworldError as error:
            raise JaxworldValueError(f"{error} {advice}") from None
        raise JaxworldValueError(f"{self.agent} makes no frames to judge. {advice}")

    def _for_make(self) -> dict[str, Any]:
        options = self.options.for_make()
        return options if self.resolution is None else options | {"resolution": parse_resolution(self.resolution)}

    def _judge(self, world: str) -> None:
        names, seed = [self.agent, *self.others], as_seed(self.seed, "--seed")
        if self.resolution is not None and not all(map(names_written, names)):
            raise JaxworldValueError("a model is judged at its own resolution, so leave out --resolution")
        options = {"resolution": (64, 64)} | self._for_make()
        print_report(self.video.run(names, world, options, seed, self.out, self.overwrite), self.json)

    def _compare(self, recording: str) -> None:
        settings = {
            "ticks": as_count(self.ticks, "--ticks", most=MOST_TICKS),
            "rollouts": as_count(self.episodes, "--episodes", most=MOST_ROLLOUTS),
            "seed": as_seed(self.seed, "--seed"),
        }
        if self.out is not None:
            check_plot_path(self.out, self.overwrite)
        drifts = [open_loop(self.agent, recording, stage=self.stage, **settings)]
        if not names_written(self.agent):
            drifts.append(open_loop(WRITTEN, recording, stage=None, **settings))
        if self.out is not None:
            drifts[0].plot(self.out, *drifts[1:], overwrite=self.overwrite)
        summaries = [drift.summary() for drift in drifts]
        if self.json:
            print_json(summaries[0] | {"written": summaries[-1]["errors"], "out": self.out})
        else:
            print_rows([*_drift_rows(summaries), *[("wrote", self.out)] * (self.out is not None)])

    def _score(self, world: str) -> None:
        episodes = as_count(self.episodes, "--episodes", most=MOST_EPISODES)
        cap, seed = as_count(self.cap, "--cap"), as_seed(self.seed, "--seed")
        engine = match_name(self.engine, ENGINES, "--engine")
        options = self._for_make()
        if self.out is not None:
            check_media_path(self.out, self.overwrite)
        with progress_bar() as bar:
            # Hidden until play begins, so that a refusal is all that a mistake prints.
            task = bar.add_task("episodes", total=episodes, visible=False)
            result = score(
                self.agent,
                world,
                engine=engine,
                episodes=episodes,
                seed=seed,
                cap=cap,
                video=self.out is not None,
                advance=lambda count: bar.update(task, advance=count, visible=True),
                **options,
            )
        if self.out is not None and result.video is not None:
            write_media(self.out, result.video, TICKS_A_SECOND / result.repeat, overwrite=self.overwrite)
        if self.json:
            print_json(result.summary() | {"out": self.out})
        else:
            print_rows([*_rows(result), *[("wrote", self.out)] * (self.out is not None)])


def _drift_rows(summaries: list[dict[str, Any]]) -> Iterator[tuple[str, object]]:
    def cells(values: Iterable[float | None], form: str) -> str:
        return "".join(f"{'-' if value is None else format(value, form):>10}" for value in values)

    first = summaries[0]
    yield "model", first["model"]
    yield "recording", first["recording"]
    yield "ticks", cells(first["ticks"], ",")
    yield "rollouts", cells(first["rollouts"], ",")
    for name in first["errors"]:
        for summary, label in zip(summaries, (f"{name} error", f"  {WRITTEN} rules"), strict=False):
            if name in summary["errors"]:
                yield label, cells(summary["errors"][name]["median"], ".3g")


def _rows(result: Score) -> Iterator[tuple[str, object]]:
    height, width = result.resolution
    interval = " (95% confidence: {:.5g} to {:.5g})".format(*result.interval) if result.interval else ""
    yield "agent", result.agent
    yield "world", f"{result.world} in {'ViZDoom' if result.engine == 'vizdoom' else 'jaxworld'}, at {height}x{width}"
    yield "episodes", f"{len(result.returns):,}"
    yield "mean return", f"{result.mean_return:.5g}{interval}"
    yield "mean length", f"{result.mean_length:,.1f} ticks"
    for note in result.notes:
        yield "note", note
