"""`jaxworld evaluate`: scores an agent, measures a dynamics model against a recording, or judges video models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, NoReturn

import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.evaluate_video import VideoOptions, is_video_model, report_rows
from jaxworld.cli.namesakes import namesake_note
from jaxworld.cli.output import Row, print_json, print_rows, progress_bar
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.evaluate.agents import open_agent
from jaxworld.evaluate.comparison import MAX_EPISODES
from jaxworld.evaluate.drift import DEFAULT_TICKS, MAX_ROLLOUTS, MAX_TICKS, check_plot_path, open_loop
from jaxworld.evaluate.models import RULE_BASED, is_rule_based_name
from jaxworld.evaluate.scoring import DEFAULT_CAP, ENGINES, Score, score
from jaxworld.evaluate.video.clips import ARENA
from jaxworld.storage.atomic import as_path
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.storage.pretrained import open_model, open_saved_world
from jaxworld.train.trained_agents import read_run_config
from jaxworld.validation import as_count, as_seed

# The command's three modes, as error messages name them
_AGENT_MODE = "--world and an agent"
_RECORDING_MODE = "--recording"
_VIDEO_MODE = "models that make frames"
# The modes that each argument belongs to. The arguments that are not listed belong to all.
_MODES_BY_ARGUMENT = {
    "engine": (_AGENT_MODE,),
    "learned": (_AGENT_MODE,),
    "cap": (_AGENT_MODE,),
    "trust_code": (_AGENT_MODE,),
    "stage": (_RECORDING_MODE,),
    "ticks": (_RECORDING_MODE,),
    "others": (_VIDEO_MODE,),
    "video": (_VIDEO_MODE,),
    "resolution": (_AGENT_MODE, _VIDEO_MODE),
    "options": (_AGENT_MODE, _VIDEO_MODE),
    "episodes": (_AGENT_MODE, _RECORDING_MODE),
}
# How an error message begins for an argument that is not a single flag
_MESSAGE_OPENINGS = {
    "options": "the options of a world go",
    "video": "the options of clips go",
    "others": "several names go",
}
_DEFAULT_VIDEO_RESOLUTION = (64, 64)


@dataclass(frozen=True)
class Evaluate:
    """Score an agent, measure a dynamics model against a recording, or judge video models.

    With --world, an agent plays episodes in jaxworld or ViZDoom. With --recording, a model replays the dataset's
    actions open loop, and its errors are reported. Video models and neural renderers get an HTML report.
    """

    agent: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="AGENT|MODEL")]
    """A checkpoint, the folder of a training run, or a pretrained name such as agents/basic or doom/movement. An agent
    may also be `random`. A model may also be a world file, or `written` for the rule-based simulator and its renderer;
    doom/take_cover is the learned world.
    A video model may also be `module:function` or `file.py:function`, which returns the model."""
    others: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="[MODEL ...]")] = ()
    """More video models for the same report."""
    world: Annotated[str | None, tyro.conf.arg(metavar="WORLD")] = None
    """A built-in name, or a .wad, .cfg, .vox or .toml file. ViZDoom needs one that is or extends a .cfg. For an agent
    it may also be `file.py:function`, and a run's default is its training world. Video models are judged in doom/arena
    by default."""
    learned: bool = False
    """With an agent: WORLD is a saved World: a checkpoint, or a pretrained name such as doom/take_cover."""
    recording: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """The dataset whose actions the model replays, in place of --world. The rule-based simulator is the baseline."""
    stage: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """With --recording: the stage that the model replaces, if its checkpoint does not say."""
    ticks: int = DEFAULT_TICKS
    """With --recording: the length of an open-loop rollout."""
    engine: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(ENGINES) + "}")] = "jaxworld"
    """The simulator in which the agent plays."""
    episodes: int = 100
    """How many whole episodes to play. With --recording, the largest number of rollouts."""
    cap: int = DEFAULT_CAP
    """The ticks after which an episode is truncated, if the task has no timeout."""
    trust_code: bool = False
    """Import the observation function, encoder, world function and stages that the run's config names."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="HxW")] = None
    """The size of the agent's frames; by default its own. Also the size at which `written` alone is judged."""
    seed: int = 0
    """The random seed."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """For an agent, an .mp4 or .gif of the first episodes. With --recording, a .png plot of the errors. For video
    models, the .html report; by default report.html."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print the result as one JSON object."""
    video: Annotated[VideoOptions, tyro.conf.arg(name="")] = field(default_factory=VideoOptions)
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        """Runs the command."""
        if self.world is not None and self.recording is not None:
            raise JaxworldValueError("pass either --world or --recording, and not both")
        if self.recording is not None:
            self._check_arguments_fit(_RECORDING_MODE)
            self._evaluate_open_loop(self.recording)
        elif self.world is None and not self.others and is_rule_based_name(self.agent):
            raise JaxworldValueError(
                "pass either --world, to judge the ordinary renderer, or --recording, for the rules"
            )
        elif is_video_model(self.agent):
            self._check_arguments_fit(_VIDEO_MODE)
            self._judge_video_models(ARENA if self.world is None else self.world)
        elif self.world is not None or self._is_run_of_agent():
            self._check_arguments_fit(_AGENT_MODE)
            self._score_agent(self.world)
        else:
            self._raise_no_world_or_recording()

    def _is_run_of_agent(self) -> bool:
        config = read_run_config(as_path(self.agent))
        return config is not None and config.learner != "supervised"

    def _check_arguments_fit(self, mode: str) -> None:
        defaults = Evaluate(self.agent)
        for name, modes in _MODES_BY_ARGUMENT.items():
            if mode not in modes and getattr(self, name) != getattr(defaults, name):
                opening = _MESSAGE_OPENINGS.get(name, f"--{name.replace('_', '-')} goes")
                raise JaxworldValueError(f"{opening} only with {', or '.join(modes)}")

    def _raise_no_world_or_recording(self) -> NoReturn:
        advice = "Pass either --world, to score an agent, or --recording, to compare a model with it."
        try:
            open_model(self.agent)
        except JaxworldError as error:
            raise type(error)(f"{error} {advice}") from None
        raise JaxworldValueError(f"{self.agent} makes no frames to judge. {advice}")

    def _make_options(self) -> dict[str, Any]:
        options = self.options.for_make()
        if self.resolution is not None:
            options["resolution"] = parse_resolution(self.resolution)
        return options

    def _judge_video_models(self, world: str) -> None:
        names = [self.agent, *self.others]
        seed = as_seed(self.seed, "--seed")
        if self.resolution is not None and not all(map(is_rule_based_name, names)):
            raise JaxworldValueError("a model is judged at its own resolution, so leave out --resolution")
        options = {"resolution": _DEFAULT_VIDEO_RESOLUTION} | self._make_options()
        summary = self.video.write_report(names, world, options, seed, self.out, self.overwrite)
        if self.json:
            print_json(summary)
        else:
            print_rows(report_rows(summary), wrote=summary["out"])

    def _evaluate_open_loop(self, recording: str) -> None:
        settings = {
            "ticks": as_count(self.ticks, "--ticks", most=MAX_TICKS),
            "rollouts": as_count(self.episodes, "--episodes", most=MAX_ROLLOUTS),
            "seed": as_seed(self.seed, "--seed"),
        }
        if self.out is not None:
            check_plot_path(self.out, self.overwrite)
        results = [open_loop(self.agent, recording, stage=self.stage, **settings)]
        if not is_rule_based_name(self.agent):  # add the rule-based baseline
            results.append(open_loop(RULE_BASED, recording, stage=None, **settings))
        if self.out is not None:
            results[0].plot(self.out, *results[1:], overwrite=self.overwrite)
        summaries = [result.summary() for result in results]
        if self.json:
            print_json(summaries[0] | {"written": summaries[-1]["errors"], "out": self.out})
        else:
            print_rows(_open_loop_rows(summaries), wrote=self.out)

    def _score_agent(self, world: str | None) -> None:
        episodes = as_count(self.episodes, "--episodes", most=MAX_EPISODES)
        cap = as_count(self.cap, "--cap")
        seed = as_seed(self.seed, "--seed")
        engine = match_name(self.engine, ENGINES, "--engine")
        options = self._make_options()
        played: World | str | None = world
        if self.learned:
            if world is None:
                raise JaxworldValueError("--learned needs --world, to say which saved world is meant")
            agent_resolution = getattr(open_agent(self.agent)[0], "resolution", None)
            played = open_saved_world(world, {"resolution": agent_resolution} | options)
            options = {}
        if self.out is not None:
            check_media_path(self.out, self.overwrite)
        with progress_bar() as bar:
            # The bar is hidden until play begins, so that a mistake prints nothing but its error.
            task = bar.add_task("episodes", total=episodes, visible=False)
            result = score(
                self.agent,
                played,
                engine=engine,
                episodes=episodes,
                seed=seed,
                cap=cap,
                video=self.out is not None,
                trust_code=self.trust_code,
                advance=lambda count: bar.update(task, advance=count, visible=True),
                **options,
            )
        if self.out is not None and result.video is not None:
            write_media(self.out, result.video, TICKS_PER_SECOND / result.repeat, overwrite=self.overwrite)
        if self.json:
            print_json(result.summary() | {"out": self.out})
        else:
            note = namesake_note(world, result.dynamics) if world and engine == "jaxworld" else None
            print_rows([*_score_rows(result), *([("note", note)] if note else [])], wrote=self.out)


def _open_loop_rows(summaries: list[dict[str, Any]]) -> Iterator[Row]:
    """`summaries` are the model's and, if there is one, the baseline's."""

    def format_cells(values: Iterable[float | None], format_spec: str) -> str:
        cells = ["-" if value is None else format(value, format_spec) for value in values]
        return "".join(cell.rjust(10) for cell in cells)

    model_summary = summaries[0]
    yield "model", model_summary["model"]
    yield "recording", model_summary["recording"]
    yield "ticks", format_cells(model_summary["ticks"], ",")
    yield "rollouts", format_cells(model_summary["rollouts"], ",")
    for name in model_summary["errors"]:
        for summary, label in zip(summaries, (f"{name} error", f"  {RULE_BASED} rules"), strict=False):
            if name in summary["errors"]:
                yield label, format_cells(summary["errors"][name]["median"], ".3g")


def _score_rows(result: Score) -> Iterator[Row]:
    height, width = result.resolution
    simulator = "ViZDoom" if result.engine == "vizdoom" else "jaxworld"
    interval = " (95% confidence: {:.5g} to {:.5g})".format(*result.interval) if result.interval else ""
    yield "agent", result.agent
    yield "world", f"{result.world} in {simulator}, at {height}x{width}"
    yield "episodes", f"{len(result.returns):,}"
    yield "mean return", f"{result.mean_return:.5g}{interval}"
    yield "mean length", f"{result.mean_length:,.1f} ticks"
    for note in result.notes:
        yield "note", note
