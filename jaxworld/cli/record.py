"""`jaxworld record`: makes an offline dataset."""

import time
from dataclasses import dataclass, field
from typing import Annotated

import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.namesakes import namesake_note
from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.core.stage import RULE_BASED
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.evaluate.scoring import ENGINES
from jaxworld.record.config import CHANNELS
from jaxworld.record.recording import DEFAULT_EPISODES, DEFAULT_STEPS, record
from jaxworld.storage.pretrained import open_saved_world
from jaxworld.storage.recordings.importing import import_videos

_SOURCES = (*ENGINES, "video")
# These apply to a simulator, and not to an imported video.
_SIMULATION_FLAGS = (
    "player",
    "episodes",
    "steps",
    "repeat",
    "hold",
    "decisions",
    "channels",
    "buttons",
    "random_starts",
    "seed",
    "trust_code",
)


@dataclass(frozen=True)
class Record:
    """Record an offline dataset of episodes in jaxworld or ViZDoom, or import one from videos."""

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg, .vox or .toml file. With --engine video, a video or a folder of videos."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The dataset's folder. If the same command has written to it before, it resumes."""
    learned: bool = False
    """WORLD is a saved World: a checkpoint, or a pretrained name such as doom/take_cover."""
    engine: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(_SOURCES) + "}")] = "jaxworld"
    """Where the episodes come from."""
    player: Annotated[str, tyro.conf.arg(metavar="{random,bot,scripted,AGENT}")] = "random"
    """The policy. An agent is a checkpoint, the folder of a training run, or a pretrained name such as agents/basic."""
    trust_code: bool = False
    """Import the Python code that the player's run names in its config."""
    episodes: int = DEFAULT_EPISODES
    """How many episodes the dataset should hold in the end."""
    steps: int = DEFAULT_STEPS
    """The steps after which an episode is truncated."""
    repeat: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """The action repeat: for how many ticks each action is held. By default 1, or an agent's own."""
    hold: int = 1
    """For how many steps the player holds each decision. Every step still gets a row."""
    decisions: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """A budget of decisions for the whole dataset, in place of --episodes."""
    channels: Annotated[str, tyro.conf.arg(metavar="NAME[,NAME...]")] = ",".join(CHANNELS)
    """What to store besides actions, rewards and episode ends. `semantic` and `instance` are segmentations."""
    buttons: Annotated[str | None, tyro.conf.arg(metavar="NAME[,NAME...]")] = None
    """The action space: names of buttons, and `mouse`. By default the world's buttons, and the mouse if they turn."""
    random_starts: bool = False
    """Start each episode at a random place on the map."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="HxW")] = None
    """The height and width of a frame. By default 120x160, or a video's own."""
    seed: int = 0
    """The random seed."""
    table: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """A video's .csv or .json table of actions and states. By default it lies beside the video and has its name."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        """Runs the command."""
        engine = match_name(self.engine, _SOURCES, "--engine")
        resolution = None if self.resolution is None else parse_resolution(self.resolution)
        self._check_flags_fit(engine)
        start_time = time.perf_counter()
        with progress_bar() as bar:
            # The bar is hidden until play begins, so that a mistake prints nothing but its error.
            task = bar.add_task("episodes" if self.decisions is None else "decisions", visible=False)

            def report(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total, visible=True)

            if engine == "video":
                recording = import_videos(self.world, self.out, table=self.table, resolution=resolution, report=report)
            else:
                settings = {name: getattr(self, name) for name in _SIMULATION_FLAGS}
                options = self.options.for_make() | {"resolution": resolution}
                world = open_saved_world(self.world, options) if self.learned else self.world
                settings |= {} if self.learned else options
                recording = record(world, self.out, engine=engine, report=report, **settings)
        seconds = time.perf_counter() - start_time
        if self.json:
            result = {
                "out": self.out,
                "episodes": len(recording),
                "rows": recording.rows,
                "fields": list(recording.fields),
                "seconds": seconds,
                "about": recording.about,
            }
            print_json(result)
        else:
            rows = [
                ("world", self.world),
                ("engine", engine),
                ("episodes", f"{len(recording):,}"),
                ("rows", f"{recording.rows:,}"),
                ("took", f"{seconds:.1f} s"),
            ]
            if engine == "jaxworld" and (
                note := namesake_note(self.world, recording.about.get("dynamics", RULE_BASED))
            ):
                rows.append(("note", note))
            print_rows(rows, wrote=self.out)

    def _check_flags_fit(self, engine: str) -> None:
        if engine != "video":
            if self.table is not None:
                raise JaxworldValueError("--table belongs to a video. Add --engine video, or leave it out.")
            return
        defaults = Record(self.world, self.out)
        changed = [name for name in (*_SIMULATION_FLAGS, "learned") if getattr(self, name) != getattr(defaults, name)]
        changed += [name for name, value in vars(self.options).items() if value != getattr(defaults.options, name)]
        if changed:
            flags = join_names("--" + name.replace("_", "-") for name in changed)
            raise JaxworldValueError(f"a video is imported as it is, so leave out {flags}.")
