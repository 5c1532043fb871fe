"""Plays the eight ViZDoom tasks in jaxworld and in ViZDoom, and prints a table. Exits with 1 if any differs."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

import jaxworld as jw
from jaxworld.evaluate import Comparison, compare
from jaxworld.storage.media import write_media
from published import read_experiment

CONFIG = read_experiment("tasks")
_HEADINGS = ("task", "player", "return", "ViZDoom", "ticks", "ViZDoom", "verdict")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/tasks.toml."""

    tasks: tuple[str, ...] = tuple(CONFIG["tasks"])
    players: tuple[str, ...] = tuple(CONFIG["players"])
    episodes: int = CONFIG["episodes"]
    repeat: int = CONFIG["repeat"]
    cap: int = CONFIG["cap"]
    seed: int = CONFIG["seed"]
    pictures: Path | None = None
    """A folder for each task's frames, ours above ViZDoom's."""
    json: bool = False


def main(options: Options) -> int:
    """Prints a row for each task and player. Returns 1 if any differs."""
    results = []
    if not options.json:
        print("Means ± standard errors.\n", _line(_HEADINGS), _line(("---",) * len(_HEADINGS)), sep="\n")
    for task in options.tasks:
        world = jw.make(f"doom/{task}")
        for player in options.players:
            result = compare(
                world,
                f"vizdoom:{task}.cfg",
                episodes=options.episodes,
                player=player,
                seed=options.seed,
                repeat=options.repeat,
                cap=options.cap,
                picture=options.pictures is not None and player == options.players[0],
            )
            if options.pictures is not None and result.picture is not None:
                write_media(options.pictures / f"{task}.png", result.picture[None], 1, overwrite=True)
            results.append(result)
            print(_row(task, result), file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps({"seed": options.seed, "results": [result.summary() for result in results]}))
    else:
        print(f"\n{sum(result.agrees for result in results)} of {len(results)} agree.")
        for note in dict.fromkeys(f"{result.world}: {note}" for result in results for note in result.notes):
            print(note)
    return 0 if all(result.agrees for result in results) else 1


def _row(task: str, result: Comparison) -> str:
    sides = [side for pair in (result.returns, result.lengths) for side in (pair.ours, pair.engine)]
    means = [f"{side.mean:.4g} ± {side.error:.3g}" for side in sides]
    differing = " and ".join(result.differences)
    return _line((task, result.player, *means, f"{differing} DIFFERS" if differing else "agrees"))


def _line(cells: tuple[str, ...]) -> str:
    widths = (24, 8, 17, 17, 13, 13, 8, 7)
    return "| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)) + " |"


if __name__ == "__main__":
    try:
        sys.exit(main(tyro.cli(Options, description=__doc__)))
    except jw.JaxworldError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
