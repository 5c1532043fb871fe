"""`jaxworld evaluate`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.core.checks import as_count
from jaxworld.core.errors import match_name
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.evaluate.comparison import MOST_EPISODES
from jaxworld.evaluate.scoring import ENGINES, USUAL_CAP, Score, score
from jaxworld.storage.media import check_media_path, write_media


@dataclass(frozen=True)
class Evaluate:
    """Score an agent on fresh episodes, here or in the real ViZDoom, and write a video."""

    agent: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="AGENT")]
    """A checkpoint, the folder of a training run, a shipped name such as agents/basic, or random."""
    world: Annotated[str, tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg or .toml file. ViZDoom needs one that is or extends a .cfg."""
    engine: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(ENGINES) + "}")] = "jaxworld"
    """Where to play."""
    episodes: int = 100
    """How many to play, each to its end."""
    cap: int = USUAL_CAP
    """Ticks after which an episode is cut off, if the task has no timeout."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="HxW")] = None
    """Of the frames that the agent is given; by default its own."""
    seed: int = 0
    """The source of all chance."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Write the first episodes, one after another, as an .mp4 or a .gif."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        episodes = as_count(self.episodes, "--episodes", most=MOST_EPISODES)
        cap, seed = as_count(self.cap, "--cap"), as_count(self.seed, "--seed", 0, 2**32 - 1)
        engine = match_name(self.engine, ENGINES, "--engine")
        options = self.options.for_make() | {"ignore_scripts": self.options.ignore_scripts or None}
        if self.resolution is not None:
            options["resolution"] = parse_resolution(self.resolution)
        if self.out is not None:
            check_media_path(self.out, self.overwrite)
        with progress_bar() as bar:
            # Hidden until play begins, so that a refusal is all that a mistake prints.
            task = bar.add_task("episodes", total=episodes, visible=False)
            result = score(
                self.agent,
                self.world,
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


def _rows(result: Score) -> Iterator[tuple[str, object]]:
    height, width = result.resolution
    interval = " (95% confidence: {:.5g} to {:.5g})".format(*result.interval) if result.interval else ""
    yield "agent", result.agent
    yield "world", f"{result.world} in {'ViZDoom' if result.engine == 'vizdoom' else 'jaxworld'}, at {height}x{width}"
    yield "episodes", f"{len(result.returns):,}"
    yield "mean return", f"{result.mean_return:.5g}{interval}"
    yield "mean length", f"{result.mean_length:,.1f} ticks"
    if result.overflow:
        yield "overflow", f"{result.overflow:,} spawns found no free slot"
    for note in result.notes:
        yield "note", note
