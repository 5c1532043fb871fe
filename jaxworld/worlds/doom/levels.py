"""A WAD's map as a level: its things become kinds, and what does nothing here is listed."""

import functools
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.worlds.doom.maps import DoomMap
from jaxworld.worlds.levels import Level, Spot, Thing
from jaxworld.worlds.spec import KindSpec


@functools.cache
def _numbers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("numbers.toml").read_text(encoding="utf-8"))


def doom_level(found: DoomMap, kinds: Mapping[str, KindSpec], skill: int) -> Level:
    numbers, things = _numbers(), found.things
    by_number = {kind.number: name for name, kind in kinds.items() if kind.number is not None}
    spots = [
        Spot(x, y, yaw, lift) for (x, y, lift), yaw in zip(things.position.tolist(), things.angle.tolist(), strict=True)
    ]
    damage, idle_sectors = _floors(found)
    level = Level(found.layout, damage)
    for number in numbers["starts"]:
        # Of several starts for one player the game uses the last.
        places = [spots[index] for index in np.flatnonzero(things.type == number)]
        level.starts.extend(places if number == numbers["starts"][-1] else places[-1:])
    unknown: Counter[int] = Counter()
    present = things.single & (things.skills >> (skill - 1) & 1 == 1)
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
    level.unsimulated.extend(
        _tally("line specials (doors, lifts, switches, teleports, exits)", Counter(found.line_special.tolist()))
    )
    level.unsimulated.extend(_tally("sector specials (lighting effects, secrets)", idle_sectors))
    level.unsimulated.extend(_tally("things of unknown types", unknown))
    level.unsimulated.extend(["ACS scripts"] * found.has_scripts + ["DECORATE actors"] * found.has_decorate)
    return level


def _floors(found: DoomMap) -> tuple[np.ndarray, Counter[int]]:
    """Each floor's damage, and the sector specials that are more than that."""
    table = _numbers()["floors"]["hexen" if found.hexen_numbering else "doom"]
    specials = found.sector_special.astype(int)
    plain, flagged = specials % 2 ** table["bits"], specials >> table["bits"] & 3
    damage = np.array([table["damage"].get(str(special), 0) for special in plain.tolist()], float)
    damage = np.maximum(damage, np.array(_numbers()["floors"]["flagged_damage"])[flagged])
    return damage, Counter(specials[damage == 0].tolist())


def _tally(what: str, counts: Counter[int]) -> list[str]:
    used = {number: count for number, count in sorted(counts.items()) if number}
    return [f"{what}: " + ", ".join(f"{number} (x{count})" for number, count in used.items())] if used else []
