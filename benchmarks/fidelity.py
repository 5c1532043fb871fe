"""Compares frames and movement with ViZDoom, map by map. Exits with 1 if all maps together miss a target."""

import json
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
from jaxworld.vizdoom.process import has_start, vizdoom, wad_path
from jaxworld.worlds.formats.wad.container import Wad
from measures.fidelity import measure, summarise
from measures.frames import picture
from measures.sites import load_sites
from published import read_published

PUBLISHED = read_published("fidelity")
_SHOWN_VIEWS = 18
# By figure: its heading and its format.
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
depth, worst: pixels within 16 units or 5% of the engine's depth, on average and in the worst view (97.5%, 90%)
PSNR, corr.: of 4x4 block means; the median in dB (34) and the 10th percentile (0.94)
bright.: our mean brightness over the engine's (within 5%); same: pixels of the very same colour
35 ticks, 350 ticks: the median distance between the two players under the same keys (0.5, 5)
specials: walks that crossed a line with a special; they count like the rest
crossings, outside: ticks in which a body passed a wall, and bodies that ended outside the map (0, 0)
"""


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/fidelity.toml."""

    wads: tyro.conf.Positional[tuple[str, ...]] = ()
    """More files to measure."""
    sets: tuple[str, ...] = tuple(PUBLISHED["sets"])
    """Of the maps that come with ViZDoom. Give none to measure only your own files."""
    maps: tuple[str, ...] = ()
    """Only the maps with these names."""
    views: int = PUBLISHED["views"]
    walks: int = PUBLISHED["walks"]
    ticks: int = PUBLISHED["ticks"]
    seed: int = PUBLISHED["seed"]
    picture: Path | None = None
    """A .png of the worst view of each of the worst maps: ours, the engine's and their difference."""
    json: bool = False


def main(options: Options) -> int:
    views, walks, ticks, seed = (
        as_count(getattr(options, name), f"--{name}", least=0) for name in ("views", "walks", "ticks", "seed")
    )
    if options.picture is not None:
        check_media_path(options.picture, overwrite=True)
    chosen, skipped = _choose_maps(options)
    if not (count := sum(map(len, chosen.values()))):
        raise jw.JaxworldError("there is no map to measure. Check --sets and --maps, and that maps have a start.")
    table = sys.stderr if options.json else sys.stdout
    print(_line("map", [heading for heading, _ in _COLUMNS.values()], "missed"), file=table)
    print(_line("---", ["---"] * len(_COLUMNS), "---"), file=table)
    measured, rows = [], {}
    for path, maps in chosen.items():
        for site in load_sites(path, maps):
            measured.append(measure(site, views=views, walks=walks, ticks=-(-ticks // count), seed=seed))
            rows[measured[-1].name] = summarise(measured[-1:])
            print(_row(measured[-1].name, rows[measured[-1].name]), file=table, flush=True)
        jax.clear_caches()

    total, spread = summarise(measured), _spread(list(rows.values()))
    if options.json:
        print(json.dumps({"seed": seed, "all": total, "over_maps": spread, "maps": rows, "skipped": skipped}))
    else:
        for label, figures in ({f"all {count} maps": total} | spread).items():
            print(_row(label, figures))
        print(_LEGEND, *_notes(total, skipped), sep="\n")
    shown = sorted((one for one in measured if one.worst), key=lambda one: min(view.psnr for view in one.views))
    if options.picture is not None and shown:
        write_media(options.picture, picture([one.worst for one in shown[:_SHOWN_VIEWS]])[None], 1, overwrite=True)
    return 1 if total["failed"] else 0


def _choose_maps(options: Options) -> tuple[dict[Path, list[str]], list[str]]:
    """The maps of each file, and those that the engine cannot start."""
    paths = []
    for name in (match_name(name, ("freedoom1", "freedoom2", "scenarios"), "set") for name in options.sets):
        paths += sorted(Path(vizdoom().scenarios_path).glob("*.wad")) if name == "scenarios" else [wad_path(name)]
    chosen, skipped, wanted = {}, [], {name.upper() for name in options.maps}
    for path in [*paths, *map(wad_path, options.wads)]:
        wad = Wad.open(path)
        names = [name for name in wad.maps or wad.find_map(None) if not wanted or name in wanted]
        if playable := [name for name in names if has_start(wad, name)]:
            chosen[path] = playable
        skipped += [f"{path.stem}/{name}" for name in names if name not in playable]
    return chosen, skipped


def _spread(rows: Sequence[dict[str, Any]]) -> dict[str, dict[str, float]]:
    columns = {name: values for name in _COLUMNS if (values := [row[name] for row in rows if name in row])}
    ranks = {"least": 0, "lower quartile": 25, "median": 50, "upper quartile": 75, "greatest": 100}
    return {
        f"{label} of maps": {name: float(np.percentile(values, rank)) for name, values in columns.items()}
        for label, rank in ranks.items()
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
    yield f"{total['unscored']} poses have no score: the engine would not stand there, or saw only sprites and sky."
    if skipped:
        yield f"Left out, as the engine needs a start for player 1: {', '.join(skipped)}."


def _row(label: str, figures: dict[str, Any]) -> str:
    cells = [format(figures[name], layout) if name in figures else "" for name, (_, layout) in _COLUMNS.items()]
    return _line(label, cells, ", ".join(figures.get("failed", ())))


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
