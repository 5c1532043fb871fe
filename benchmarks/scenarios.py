"""Compares ViZDoom's scenarios, as they are, with ViZDoom, and prints a table. Exits with 1 unless all agree.

Each scenario runs in a process of its own, so that a refusal, a crash or a hang spoils only its own rows.
"""

import fnmatch
import json
import multiprocessing
import sys
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import tyro

import jaxworld as jw
from jaxworld.evaluate import Comparison, compare
from jaxworld.evaluate.comparison import StatisticPair
from jaxworld.storage.media import write_media
from jaxworld.worlds.formats.cfg import read_raw_settings
from published import read_experiment

CONFIG = read_experiment("scenarios")
_HEADINGS = ("scenario", "player", "return", "ViZDoom", "ticks", "ViZDoom", "variables", "verdict")
_WIDTHS = (48, 8, 17, 17, 13, 13, 9, 7)
_AGREES = "agrees"
_EXIT_SECONDS = 10  # that a process gets to close ViZDoom and exit


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/scenarios.toml."""

    folder: Path | None = None
    """Also compare every .cfg under this folder. One that names no WAD is paired with each WAD beside it."""
    only: tuple[str, ...] = ()
    """Keep the scenarios whose names match any of these, such as deathmatch, "stock/*" or "coom/*"."""
    players: tuple[str, ...] = tuple(CONFIG["players"])
    episodes: int = CONFIG["episodes"]
    repeat: int = CONFIG["repeat"]
    cap: int = CONFIG["cap"]
    seed: int = CONFIG["seed"]
    timeout: float = CONFIG["timeout"]
    """The seconds after which one comparison is given up."""
    ignore_scripts: bool = False
    pictures: Path | None = None
    """A folder for each scenario's frames, ours above ViZDoom's."""
    cache: Path | None = None
    """A folder that keeps ViZDoom's episodes, so that another run plays only jaxworld's."""
    log: Path | None = None
    """A file to which every comparison's statistics are appended, as a line of JSON."""


class Scenario(NamedTuple):
    """A .cfg, and the WAD that it is given if it names none."""

    name: str
    config: str
    wad: Path | None = None


class Row(NamedTuple):
    """The outcome for one scenario and player."""

    player: str
    verdict: str
    result: Comparison | None = None


def main(options: Options) -> int:
    """Prints a row for each scenario and player. Returns 1 unless all agree."""
    scenarios = [scenario for scenario in _list_scenarios(options.folder) if _is_selected(scenario, options.only)]
    if not scenarios:
        raise jw.JaxworldError(f"no scenario's name matches {', '.join(options.only)}")
    print("Means ± standard errors.\n", _line(_HEADINGS), _line(("---",) * len(_HEADINGS)), sep="\n", flush=True)
    agreeing = 0
    for scenario in scenarios:
        verdicts = []
        for row in _compare_in_process(scenario, options):
            print(_line((scenario.name, row.player, *_format_cells(row.result), row.verdict)), flush=True)
            verdicts.append(row.verdict)
            if options.log is not None:
                _append_to_log(options.log, scenario, row)
        agreeing += set(verdicts) == {_AGREES}
    print(f"\n{agreeing} of {len(scenarios)} scenarios agree with every player.")
    return 0 if agreeing == len(scenarios) else 1


def _list_scenarios(folder: Path | None) -> Iterator[Scenario]:
    for name in CONFIG["stock"]:
        yield Scenario(f"stock/{name}", f"vizdoom:{name}.cfg")
    if folder is None:
        return
    if not folder.is_dir():
        raise jw.JaxworldError(f"{folder}: no such folder")
    for config in _find_files(folder.rglob("*"), ".cfg"):
        wads = _find_files(config.parent.iterdir(), ".wad")
        if _names_wad(config) or not wads:
            yield Scenario(config.relative_to(folder).with_suffix("").as_posix(), str(config))
            continue
        has_siblings = len(_find_files(config.parent.iterdir(), ".cfg")) > 1
        prefix = config.with_suffix("") if has_siblings else config.parent
        for wad in wads:
            yield Scenario((prefix.relative_to(folder) / wad.stem).as_posix(), str(config), wad)


def _find_files(paths: Iterator[Path], suffix: str) -> list[Path]:
    return sorted(path for path in paths if path.suffix.lower() == suffix)


def _names_wad(config: Path) -> bool:
    try:
        return bool(read_raw_settings(config).get("doom_scenario_path"))
    except jw.JaxworldError:
        return True  # so that it gets one row, which says what is wrong with it


def _is_selected(scenario: Scenario, patterns: tuple[str, ...]) -> bool:
    """A pattern may match the whole name, or whole parts of it between slashes."""
    return not patterns or any(fnmatch.fnmatch(f"/{scenario.name}/", f"*/{pattern}/*") for pattern in patterns)


def _compare_in_process(scenario: Scenario, options: Options) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_compare_players, args=(scenario, options, sender))
    process.start()
    sender.close()
    failure = None
    try:
        for player in options.players:
            if failure is None and not receiver.poll(options.timeout):
                failure = f"TIMED OUT after {options.timeout:g} s"
            try:
                yield Row(player, failure) if failure else receiver.recv()
            except EOFError:
                process.join(_EXIT_SECONDS)
                failure = f"CRASHED with exit status {process.exitcode}"
                yield Row(player, failure)
        if failure is None:
            process.join(_EXIT_SECONDS)
    finally:
        process.kill()
        process.join()


def _compare_players(scenario: Scenario, options: Options, sender: Connection) -> None:
    warnings.simplefilter("ignore", jw.JaxworldWarning)
    for player in options.players:
        try:
            result = _compare(scenario, player, options)
        except jw.JaxworldError as error:
            sender.send(Row(player, f"REFUSED: {error}"))
        except Exception as error:
            traceback.print_exc()
            sender.send(Row(player, f"CRASHED: {error!r:.200}"))
        else:
            differences = [f"{name} {_format_difference(pair)}" for name, pair in result.differences.items()]
            sender.send(Row(player, f"DIFFERS: {'; '.join(differences)}" if differences else _AGREES, result))


def _compare(scenario: Scenario, player: str, options: Options) -> Comparison:
    result = compare(
        scenario.config,
        episodes=options.episodes,
        player=player,
        seed=options.seed,
        repeat=options.repeat,
        cap=options.cap,
        picture=options.pictures is not None and player == options.players[0],
        cache=options.cache,
        wad=scenario.wad,
        ignore_scripts=options.ignore_scripts,
    )
    if options.pictures is not None and result.picture is not None:
        path = options.pictures / f"{scenario.name.replace('/', '-')}.png"
        write_media(path, result.picture[None], 1, overwrite=True)
    return result


def _append_to_log(path: Path, scenario: Scenario, row: Row) -> None:
    summary = row.result.summary() if row.result else {}
    with path.open("a", encoding="utf-8") as log:
        print(json.dumps({"scenario": scenario.name, "player": row.player, "verdict": row.verdict} | summary), file=log)


def _format_cells(result: Comparison | None) -> list[str]:
    if result is None:
        return [""] * 5
    sides = [side for pair in (result.returns, result.lengths) for side in (pair.ours, pair.engine)]
    agreeing = sum(pair.agrees for pair in result.variables.values())
    return [*(f"{side.mean:.4g} ± {side.error:.3g}" for side in sides), f"{agreeing} of {len(result.variables)}"]


def _format_difference(pair: StatisticPair) -> str:
    return f"{pair.ours.mean:.4g}, not {pair.engine.mean:.4g} ± {pair.tolerance:.2g}"


def _line(cells: tuple[str, ...]) -> str:
    return "| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True)) + " |"


if __name__ == "__main__":
    try:
        sys.exit(main(tyro.cli(Options, description=__doc__)))
    except jw.JaxworldError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
