"""Compares frames and movement with ViZDoom, map by map. Exits with 1 if all maps together miss a target."""

import json
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.errors import match_name
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.validation import as_count
from jaxworld.vizdoom.process import has_player_start, import_vizdoom, wad_path
from jaxworld.worlds.formats.wad.container import Wad
from measures.fidelity import Measurement, measure_map, summarise
from measures.frames import difference_sheet
from measures.maps import load_maps
from published import read_experiment

CONFIG = read_experiment("fidelity")
_SHOWN_VIEWS = 18
# For each key of a summary: its heading and its format.
_COLUMNS = {
    "mean_depth": ("depth", ".1%"),
    "worst_depth": ("worst", ".1%"),
    "median_psnr": ("PSNR", ".1f"),
    "low_correlation": ("corr.", ".3f"),
    "brightness": ("bright.", ".3f"),
    "identical": ("same", ".1%"),
    "error_35": ("35 ticks", ".3f"),
    "error_350": ("350 ticks", ".2f"),
    "crossed_special": ("specials", ".0f"),
    "crossings": ("crossings", ".0f"),
    "outside": ("outside", ".0f"),
}
_LEGEND = """
depth, worst: pixels within 16 units or 5% of ViZDoom's depth, on average and in the worst view (97.5%, 90%)
PSNR, corr.: of 4x4 block means; the median in dB (34) and the 10th percentile (0.94)
bright.: our mean brightness over ViZDoom's (within 5%); same: pixels of the very same colour
35 ticks, 350 ticks: the median distance between the two players under the same keys (0.5, 5)
specials: walks that crossed a line with a special; they count like the rest
crossings, outside: ticks in which a body passed a wall, and bodies that ended outside the map (0, 0)
"""


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/fidelity.toml."""

    wads: tyro.conf.Positional[tuple[str, ...]] = ()
    """More files to measure."""
    sets: tuple[str, ...] = tuple(CONFIG["sets"])
    """Of the maps that come with ViZDoom. Give none to measure only your own files."""
    maps: tuple[str, ...] = ()
    """Only the maps with these names."""
    views: int = CONFIG["views"]
    walks: int = CONFIG["walks"]
    ticks: int = CONFIG["ticks"]
    seed: int = CONFIG["seed"]
    picture: Path | None = None
    """A .png of the worst view of each of the worst maps: ours, ViZDoom's and their difference."""
    json: bool = False


def main(options: Options) -> int:
    """Prints a row for each map, and then the totals. Returns 1 if those miss a target."""
    views = as_count(options.views, "--views", least=0)
    walks = as_count(options.walks, "--walks", least=0)
    ticks = as_count(options.ticks, "--ticks", least=0)
    seed = as_count(options.seed, "--seed", least=0)
    if options.picture is not None:
        check_media_path(options.picture, overwrite=True)
    maps_by_wad, skipped = _find_maps(options)
    count = sum(map(len, maps_by_wad.values()))
    if not count:
        raise jw.JaxworldError("there is no map to measure. Check --sets and --maps, and that maps have a start.")

    table = sys.stderr if options.json else sys.stdout
    print(_line("map", [heading for heading, _ in _COLUMNS.values()], "missed"), file=table)
    print(_line("---", ["---"] * len(_COLUMNS), "---"), file=table)
    measurements = []
    summaries = {}
    for path, names in maps_by_wad.items():
        for loaded in load_maps(path, names):
            measurement = measure_map(loaded, views=views, walks=walks, ticks=math.ceil(ticks / count), seed=seed)
            measurements.append(measurement)
            summaries[measurement.name] = summarise([measurement])
            print(_row(measurement.name, summaries[measurement.name]), file=table, flush=True)
        jax.clear_caches()

    total = summarise(measurements)
    quantiles = _quantiles_over_maps(list(summaries.values()))
    if options.json:
        print(json.dumps({"seed": seed, "all": total, "over_maps": quantiles, "maps": summaries, "skipped": skipped}))
    else:
        for label, summary in ({f"all {count} maps": total} | quantiles).items():
            print(_row(label, summary))
        print(_LEGEND, *_notes(total, skipped), sep="\n")
    if options.picture is not None:
        _write_worst_views(options.picture, measurements)
    return 1 if total["failed"] else 0


def _write_worst_views(path: Path, measurements: list[Measurement]) -> None:
    by_psnr = sorted(measurements, key=lambda entry: min((view.psnr for view in entry.views), default=math.inf))
    if pairs := [measurement.worst for measurement in by_psnr if measurement.worst]:
        write_media(path, difference_sheet(pairs[:_SHOWN_VIEWS])[None], 1, overwrite=True)


def _find_maps(options: Options) -> tuple[dict[Path, list[str]], list[str]]:
    """Returns the maps to measure in each file, and the names of those that ViZDoom cannot start."""
    paths = []
    for text in options.sets:
        name = match_name(text, ("freedoom1", "freedoom2", "scenarios"), "set")
        if name == "scenarios":
            paths += sorted(Path(import_vizdoom().scenarios_path).glob("*.wad"))
        else:
            paths.append(wad_path(name))
    paths += map(wad_path, options.wads)

    wanted = {name.upper() for name in options.maps}
    maps_by_wad = {}
    skipped = []
    for path in paths:
        wad = Wad.open(path)
        names = [name for name in wad.maps or [wad.find_map(None)[0]] if not wanted or name in wanted]
        if playable := [name for name in names if has_player_start(wad, name)]:
            maps_by_wad[path] = playable
        skipped += [f"{path.stem}/{name}" for name in names if name not in playable]
    return maps_by_wad, skipped


def _quantiles_over_maps(summaries: Sequence[dict[str, Any]]) -> dict[str, dict[str, float]]:
    columns = {name: [summary[name] for summary in summaries if name in summary] for name in _COLUMNS}
    percentiles = {"least": 0, "lower quartile": 25, "median": 50, "upper quartile": 75, "greatest": 100}
    return {
        f"{label} of maps": {name: float(np.percentile(values, rank)) for name, values in columns.items() if values}
        for label, rank in percentiles.items()
    }


def _notes(total: dict[str, Any], skipped: list[str]) -> Iterator[str]:
    if "views" in total:
        yield f"{total['views']:,} views; {total['shallow_views']} have less than 90% of their depths right."
    if "walks" in total:
        for ticks in (35, 350):
            quantiles = ", ".join(f"{q}%: {error:.3g}" for q, error in total[f"error_{ticks}_quantiles"].items())
            yield f"{total['walks']:,} walks, error after {ticks} ticks by percentile: {quantiles}."
        for label, words in (("crossing", "crossed a special"), ("not_crossing", "crossed none")):
            if (error := total[f"error_350_{label}"]) is not None:
                yield f"The median error after 350 ticks of the walks that {words}: {error:.3g}."
    yield f"{total['ticks']:,} ticks of the containment check."
    yield f"{total['unscored']} poses have no score: ViZDoom would not stand there, or saw only sprites and sky."
    if skipped:
        yield f"Left out, as ViZDoom needs a start for player 1: {', '.join(skipped)}."


def _row(label: str, summary: dict[str, Any]) -> str:
    cells = [format(summary[name], spec) if name in summary else "" for name, (_, spec) in _COLUMNS.items()]
    return _line(label, cells, ", ".join(summary.get("failed", ())))


def _line(label: str, cells: Sequence[str], verdict: str) -> str:
    widths = (max(len(heading), 6) for heading, _ in _COLUMNS.values())
    return "| " + " | ".join([label.ljust(30), *map(str.rjust, cells, widths), verdict]) + " |"


if __name__ == "__main__":
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        sys.exit(main(tyro.cli(Options, description=__doc__)))
    except jw.JaxworldError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
