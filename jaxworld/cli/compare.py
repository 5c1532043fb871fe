"""`jaxworld compare`: checks a world against the same task in ViZDoom."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from jaxworld.cli.arguments import WorldOptions
from jaxworld.cli.output import Row, print_json, print_rows, progress_bar
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.evaluate.comparison import DEFAULT_CAP, MAX_EPISODES, MAX_REPEAT, PLAYERS, Comparison, compare
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.validation import as_count, as_seed

EXIT_DISAGREE = 1


@dataclass(frozen=True)
class Compare:
    """Compare a world's returns, episode lengths and game variables with those of a ViZDoom task.

    Two means agree if they are within 10% or a few standard errors of each other. If any differ, the exit status is 1.
    """

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg or .toml file."""
    against: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """A ViZDoom .cfg file, or one that ships with ViZDoom, as in vizdoom:basic.cfg. By default, the .cfg that WORLD is
    or extends, on the same WAD, map and skill."""
    episodes: int = 200
    """How many episodes each simulator plays."""
    player: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PLAYERS) + "}")] = "random"
    """The policy: one random button in each step, or a script that aims, dodges and collects."""
    variables: Annotated[str, tyro.conf.arg(metavar="NAME[,NAME...]")] = ""
    """Game variables to compare besides the .cfg's own, HEALTH, KILLCOUNT and the world's USER variables."""
    repeat: int = 4
    """The action repeat: for how many ticks each action is held."""
    cap: int = DEFAULT_CAP
    """The ticks after which an episode is truncated, if the .cfg has no timeout."""
    seed: int = 0
    """The random seed."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE.png")] = None
    """Write a picture of both simulators' frames under the same actions, with jaxworld's above ViZDoom's."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> int:
        """Runs the command, and returns the exit status."""
        episodes = as_count(self.episodes, "--episodes", 2, MAX_EPISODES)
        repeat = as_count(self.repeat, "--repeat", most=MAX_REPEAT)
        cap = as_count(self.cap, "--cap")
        player = match_name(self.player, PLAYERS, "--player")
        seed = as_seed(self.seed, "--seed")
        if self.out is not None:
            if Path(self.out).suffix.lower() != ".png":
                raise JaxworldValueError(f"{self.out}: the frames go in one picture, so end the name in .png.")
            check_media_path(self.out, self.overwrite)
        with progress_bar() as bar:
            # The bar is hidden until play begins, so that a mistake prints nothing but its error.
            task = bar.add_task("episodes in both", total=2 * episodes, visible=False)
            result = compare(
                self.world,
                self.against,
                episodes,
                player,
                seed,
                repeat,
                variables=self.variables,
                cap=cap,
                picture=self.out is not None,
                advance=lambda count: bar.update(task, advance=count, visible=True),
                **self.options.for_make(),
            )
        if self.out is not None and result.picture is not None:
            write_media(self.out, result.picture[None], fps=1, overwrite=self.overwrite)
        if self.json:
            print_json(result.summary() | {"out": self.out})
        else:
            print_rows(_result_rows(result), wrote=self.out)
        return 0 if result.agrees else EXIT_DISAGREE


def _result_rows(result: Comparison) -> Iterator[Row]:
    yield "world", result.world
    yield "against", result.against
    yield "episodes", f"{result.episodes:,} in each, by the {result.player} player"
    for label, pair in (("return", result.returns), ("length in ticks", result.lengths)):
        yield label, "agrees" if pair.agrees else "DIFFERS"
        yield "  ours", pair.ours
        yield "  ViZDoom", pair.engine
    for label, pair in result.variables.items():
        verdict = "agrees" if pair.agrees else "DIFFERS"
        yield label, f"{verdict}: ours {pair.ours}, ViZDoom {pair.engine}"
    for note in result.notes:
        yield "note", note
