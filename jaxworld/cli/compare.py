"""`jaxworld compare`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from jaxworld.cli.arguments import WorldOptions
from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.evaluate.comparison import COMPARED_TICKS, MOST_EPISODES, MOST_REPEAT, PLAYERS, Comparison, compare
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.tasks import read_settings
from jaxworld.worlds.make import make

DISAGREE = 1  # the exit status


@dataclass(frozen=True)
class Compare:
    """Play a world and a task in the real ViZDoom, and exit with 1 if they differ.

    Two means agree if they are within 10% or three standard errors of each other.
    """

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg or .toml file."""
    against: Annotated[str, tyro.conf.arg(metavar="FILE")]
    """A ViZDoom .cfg, or one of its own as in vizdoom:basic.cfg."""
    episodes: int = 200
    """How many episodes each simulator plays."""
    player: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PLAYERS) + "}")] = "random"
    """One button at random for each step, or a script that aims, dodges and collects."""
    repeat: int = 4
    """Ticks in a step, for which the buttons are held."""
    cap: int = COMPARED_TICKS
    """Ticks after which an episode is cut off, if the .cfg has no timeout."""
    seed: int = 0
    """The source of all chance."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE.png")] = None
    """Write frames under the same buttons, each of ours above the engine's."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> int:
        episodes = as_count(self.episodes, "--episodes", 2, MOST_EPISODES)
        repeat, cap = as_count(self.repeat, "--repeat", most=MOST_REPEAT), as_count(self.cap, "--cap")
        player, seed = match_name(self.player, PLAYERS, "--player"), as_seed(self.seed, "--seed")
        if self.out is not None:
            if Path(self.out).suffix.lower() != ".png":
                raise JaxworldValueError(f"{self.out}: the frames go in one picture, so end the name in .png.")
            check_media_path(self.out, self.overwrite)
        read_settings(self.against)  # a mistake in it should not wait for the world to load
        world = make(self.world, **self.options.for_make())
        with progress_bar() as bar:
            task = bar.add_task("episodes in both", total=2 * episodes)
            result = compare(
                *(world, self.against, episodes, player, seed, repeat),
                cap=cap,
                picture=self.out is not None,
                advance=lambda count: bar.advance(task, count),
            )
        if self.out is not None and result.picture is not None:
            write_media(self.out, result.picture[None], 1, overwrite=self.overwrite)
        if self.json:
            print_json(result.summary() | {"out": self.out})
        else:
            print_rows([*_rows(result), *[("wrote", self.out)] * (self.out is not None)])
        return 0 if result.agrees else DISAGREE


def _rows(result: Comparison) -> Iterator[tuple[str, object]]:
    yield "world", result.world
    yield "against", result.against
    yield "episodes", f"{result.episodes:,} in each, by the {result.player} player"
    for label, pair in (("return", result.returns), ("length in ticks", result.lengths)):
        yield label, "agrees" if pair.agrees else "DIFFERS"
        yield "  ours", pair.ours
        yield "  ViZDoom", pair.engine
    for note in result.notes:
        yield "note", note
