"""A WAD's map as a level: its things become kinds, and what does nothing here is listed."""

import dataclasses
import functools
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.worlds.doom.specials import death_trigger, wire_map
from jaxworld.worlds.formats.wad.maps import DoomMap
from jaxworld.worlds.formats.wad.omissions import EFFECTS_ON_PLAY, harmful
from jaxworld.worlds.formats.wad.tables import omission_table
from jaxworld.worlds.level import Level, Spot, Thing, Trigger
from jaxworld.worlds.spec import KindSpec, SpecialSpec, WorldSpec


@functools.cache
def _numbers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("numbers.toml").read_text(encoding="utf-8"))


def doom_level(
    found: DoomMap, kinds: Mapping[str, KindSpec], specials: Mapping[str, SpecialSpec], spec: WorldSpec
) -> Level:
    numbers, things, episode = _numbers(), found.things, spec.episode
    by_number = {kind.number: name for name, kind in kinds.items() if kind.number is not None}
    spots = [
        Spot(x, y, yaw, lift) for (x, y, lift), yaw in zip(things.position.tolist(), things.angle.tolist(), strict=True)
    ]
    floors = numbers["floors"]["hexen" if found.hexen_numbering else "doom"]
    flags, plain = np.divmod(found.sector_special.astype(int), 2 ** floors["bits"])
    damage = np.array([floors["damage"].get(str(special), 0) for special in plain.tolist()], float)
    damage = np.maximum(damage, np.array(numbers["floors"]["flagged_damage"])[flags & 3])
    level = Level(found.layout, np.where(found.sector_damage > 0, found.sector_damage, damage))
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
    deaths, idle_things = _thing_specials(found, present, by_number, kinds, specials)
    wiring.triggers.extend(deaths)
    idle = {"line specials": idle_lines, "sector specials": idle_sectors, "things of unknown types": unknown}
    level.unsimulated.extend(note for what, counts in idle.items() for note in _tally(what, counts))
    level.unsimulated.extend(["ACS scripts"] * found.has_scripts + ["DECORATE actors"] * found.has_decorate)
    level.unsimulated.extend(["the file's own animations and switches"] * found.has_animations)
    level.unsimulated.extend([*found.omissions, *_tally("things' specials", idle_things)])

    harmless = omission_table()["harmless"]
    level.omissions.extend(["ACS scripts"] * found.has_scripts + [*found.omissions])
    level.omissions.extend(effect for effect in EFFECTS_ON_PLAY if effect in level.unsimulated)
    level.omissions.extend(_tally("things of unknown types", harmful(unknown, harmless["things"])))
    if not spec.terrain.is_still:
        own = harmless["hexen" if found.hexen_numbering else "doom"]
        level.omissions.extend(_tally("line specials", harmful(idle_lines, own["lines"])))
        level.omissions.extend(_tally("sector specials", harmful(idle_sectors, own["sectors"])))
        level.omissions.extend(_tally("things' specials", harmful(idle_things, own["lines"])))
    used = [int(np.count_nonzero(numbered)) for numbered in (found.line_special, found.sector_special, things.type)]
    level.facts["coverage"] = {
        what: [total - counts.total(), total]
        for what, counts, total in zip(("lines", "sectors", "things"), idle.values(), used, strict=True)
    }
    return dataclasses.replace(level, wiring=wiring)


def _thing_specials(
    found: DoomMap,
    present: np.ndarray,
    by_number: Mapping[int, str],
    kinds: Mapping[str, KindSpec],
    specials: Mapping[str, SpecialSpec],
) -> tuple[list[Trigger], Counter[int]]:
    """A death's special is simulated if all things of that kind have the same one. The others are counted."""
    things, triggers, idle = found.things, [], Counter[int]()
    for number in np.unique(things.type[present & (things.special[:, 0] != 0)]).tolist():
        alike = np.flatnonzero(present & (things.type == number))
        is_shared = (things.special[alike] == things.special[alike[0]]).all()
        can_die = number in by_number and kinds[by_number[number]].health > 0
        if is_shared and can_die and (trigger := death_trigger(found, alike[0], by_number[number], specials)):
            triggers.append(trigger)
        else:
            idle.update(things.special[alike, 0].tolist())
    return triggers, idle


def _tally(what: str, counts: Counter[int]) -> list[str]:
    used = {number: count for number, count in sorted(counts.items()) if number}
    return [f"{what}: " + ", ".join(f"{number} (x{count})" for number, count in used.items())] if used else []
