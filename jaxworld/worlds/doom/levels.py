"""A WAD's map as a level: its things become kinds, and what does nothing here is listed."""

import dataclasses
import functools
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.worlds.doom.maps import DoomMap
from jaxworld.worlds.doom.specials import wire_map
from jaxworld.worlds.levels import Level, Spot, Thing
from jaxworld.worlds.spec import EpisodeSpec, KindSpec, SpecialSpec


@functools.cache
def _numbers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("numbers.toml").read_text(encoding="utf-8"))


def doom_level(
    found: DoomMap, kinds: Mapping[str, KindSpec], specials: Mapping[str, SpecialSpec], episode: EpisodeSpec
) -> Level:
    numbers, things = _numbers(), found.things
    by_number = {kind.number: name for name, kind in kinds.items() if kind.number is not None}
    spots = [
        Spot(x, y, yaw, lift) for (x, y, lift), yaw in zip(things.position.tolist(), things.angle.tolist(), strict=True)
    ]
    floors = numbers["floors"]["hexen" if found.hexen_numbering else "doom"]
    flags, plain = np.divmod(found.sector_special.astype(int), 2 ** floors["bits"])
    damage = np.array([floors["damage"].get(str(special), 0) for special in plain.tolist()], float)
    level = Level(found.layout, np.maximum(damage, np.array(numbers["floors"]["flagged_damage"])[flags & 3]))
    for number in numbers["starts"]:
        # Of several starts for one player the game uses the last.
        places = [spots[index] for index in np.flatnonzero(things.type == number)]
        level.starts.extend(places if number == numbers["starts"][-1] else places[-1:])
    unknown: Counter[int] = Counter()
    present = (things.single | (episode.taken_seats > 1)) & (things.skills >> (episode.skill - 1) & 1 == 1)
    is_marker = np.isin(things.type, numbers["markers"])
    marked = set(things.tag[is_marker].tolist())  # a tag that a marker shares with an item means the marker
    for index, (number, tag) in enumerate(zip(things.type.tolist(), things.tag.tolist(), strict=True)):
        if tag and (is_marker[index] or tag not in marked):
            level.marks.setdefault(str(tag), []).append(spots[index])
        if present[index] and number in by_number:
            level.things.append(Thing(by_number[number], spots[index], bool(things.ambush[index])))
        elif present[index] and number not in numbers["starts"] + numbers["markers"]:
            unknown[number] += 1

    level.facts.update(
        map=found.name, format=found.format, repairs=[n for n in found.notes if "not supported" not in n]
    )
    level.unsimulated.extend(note.removesuffix(" (not supported)") for note in found.notes if "not supported" in note)
    wiring, idle_lines, idle_sectors = wire_map(found, specials, plain, flags, {thing.kind for thing in level.things})
    idle_sectors = Counter({number: count for number, count in idle_sectors.items() if number not in floors["whole"]})
    idle = {"line specials": idle_lines, "sector specials": idle_sectors, "things of unknown types": unknown}
    level.unsimulated.extend(note for what, counts in idle.items() for note in _tally(what, counts))
    level.unsimulated.extend(["ACS scripts"] * found.has_scripts + ["DECORATE actors"] * found.has_decorate)
    level.unsimulated.extend(["the file's own animations and switches"] * found.has_animations)
    used = [int(np.count_nonzero(numbered)) for numbered in (found.line_special, found.sector_special, things.type)]
    level.facts["coverage"] = {
        what: [total - counts.total(), total]
        for what, counts, total in zip(("lines", "sectors", "things"), idle.values(), used, strict=True)
    }
    return dataclasses.replace(level, wiring=wiring)


def _tally(what: str, counts: Counter[int]) -> list[str]:
    used = {number: count for number, count in sorted(counts.items()) if number}
    return [f"{what}: " + ", ".join(f"{number} (x{count})" for number, count in used.items())] if used else []
