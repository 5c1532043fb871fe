"""`jaxworld record`."""

import time
from dataclasses import dataclass, field
from typing import Annotated, Any

import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.evaluate.scoring import ENGINES
from jaxworld.record.config import CHANNELS
from jaxworld.record.recording import USUAL_EPISODES, USUAL_STEPS, record
from jaxworld.storage.recordings.importing import import_videos

_SOURCES = (*ENGINES, "video")
_PLAYING = ("player", "episodes", "steps", "repeat", "channels", "buttons", "random_starts", "seed")


@dataclass(frozen=True)
class Record:
    """Record episodes of a world, from jaxworld or the real ViZDoom, or import videos."""

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg, .vox or .toml file. With --engine video, a video or a folder of them."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """A new folder, or one that the same command has begun, to go on with."""
    engine: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(_SOURCES) + "}")] = "jaxworld"
    """Where the episodes come from."""
    player: Annotated[str, tyro.conf.arg(metavar="{random,bot,scripted,AGENT}")] = "random"
    """Who plays. An agent is a checkpoint, the folder of a training run or a name such as agents/basic."""
    episodes: int = USUAL_EPISODES
    """How many the recording is to hold."""
    steps: int = USUAL_STEPS
    """Steps after which an episode is cut off."""
    repeat: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Ticks in a step: 1 by default, or an agent's own."""
    channels: Annotated[str, tyro.conf.arg(metavar="NAME[,NAME...]")] = ",".join(CHANNELS)
    """What to keep besides actions, rewards and endings."""
    buttons: Annotated[str | None, tyro.conf.arg(metavar="NAME[,NAME...]")] = None
    """The player's buttons, and `mouse`. By default the world's, with a mouse if they can turn."""
    random_starts: bool = False
    """Start each episode anywhere on the map."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="HxW")] = None
    """Of the frames: 120x160 by default, or a video's own."""
    seed: int = 0
    """The source of all chance."""
    table: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """A video's .csv or .json of actions and state, if it does not lie beside the video under the same name."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        engine = match_name(self.engine, _SOURCES, "--engine")
        resolution = None if self.resolution is None else parse_resolution(self.resolution)
        self._refuse_unused(engine)
        began = time.perf_counter()
        with progress_bar() as bar:
            # Hidden until play begins, so that a refusal is all that a mistake prints.
            task = bar.add_task("episodes", visible=False)

            def report(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total, visible=True)

            if engine == "video":
                made = import_videos(self.world, self.out, table=self.table, resolution=resolution, report=report)
            else:
                given = {name: getattr(self, name) for name in _PLAYING} | self.options.for_make()
                made = record(self.world, self.out, engine=engine, resolution=resolution, report=report, **given)
        seconds = time.perf_counter() - began
        if self.json:
            size: dict[str, Any] = {"episodes": len(made), "rows": made.rows, "fields": list(made.fields)}
            print_json({"out": self.out, **size, "seconds": seconds, "about": made.about})
        else:
            size = {"episodes": f"{len(made):,}", "rows": f"{made.rows:,}", "took": f"{seconds:.1f} s"}
            print_rows({"world": self.world, "engine": engine, **size, "wrote": self.out}.items())

    def _refuse_unused(self, engine: str) -> None:
        if engine != "video" and self.table is not None:
            raise JaxworldValueError("--table belongs to a video. Add --engine video, or leave it out.")
        usual = Record(self.world, self.out)
        given = [name for name in _PLAYING if getattr(self, name) != getattr(usual, name)]
        given += [name for name, value in vars(self.options).items() if value != getattr(usual.options, name)]
        if engine == "video" and given:
            flags = listing("--" + name.replace("_", "-") for name in given)
            raise JaxworldValueError(f"a video is imported as it is, so leave out {flags}.")
