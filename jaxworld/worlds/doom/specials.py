"""A map's line and sector specials, in Doom's or Hexen's numbering, as triggers, lights and scrolling walls."""

import functools
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxworld.stages.level.triggers import Cause
from jaxworld.terrain.sectors.layout import NO_SECTOR
from jaxworld.worlds.formats.wad.maps import DoomMap
from jaxworld.worlds.level import Spot, Trigger, Wiring, causes_of
from jaxworld.worlds.spec import SpecialSpec

_CAUSES = {"W": "walk", "S": "use", "D": "use", "G": "shoot"}
_HEXEN_CAUSES = {
    "playercross": Cause.PLAYER_WALK,
    "monstercross": Cause.MONSTER_WALK,
    "playeruse": Cause.PLAYER_USE,
    "monsteruse": Cause.MONSTER_USE,
    "impact": Cause.SHOT,
}
_ARGUMENT = re.compile(r"([a-z_]+|-)(?:\*(-?[\d.]+))?([-+]\d+)?")
_DESTINATIONS = (14, 9043, 9044)  # thing types
_LOCKED_OPEN = 13  # in Hexen numbering, this door stays open if it has no delay


class _Meaning(NamedTuple):
    special: SpecialSpec
    causes: int
    tag: int
    thing: int = 0  # a teleport's destination
    behind: bool = False  # with no tag, it acts on the sector behind the line


@functools.cache
def numbering() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("specials.toml").read_text(encoding="utf-8"))


def game_animations() -> list[list[str]]:
    return [names.split() for names in numbering()["pictures"]["animations"]]


def wire_map(
    found: DoomMap, specials: Mapping[str, SpecialSpec], plain: np.ndarray, flags: np.ndarray, kinds: Collection[str]
) -> tuple[Wiring, Counter[int], Counter[int]]:
    """Also counts the line specials and the sector specials that it could not use.

    `plain` and `flags` are the low and the high bits of the sectors' specials, and `kinds` those in the level.
    """
    table = numbering()["hexen" if found.hexen_numbering else "doom"]
    wiring, idle_lines, doom = Wiring(), Counter[int](), _doom_specials(specials)
    for line in np.flatnonzero(found.line_special).tolist():
        number = int(found.line_special[line])
        if (rate := table["scroll"].get(str(number))) is not None:
            wiring.scroll[line] = rate * (found.line_fields["arg0"][line] if found.hexen_numbering else 1)
        elif meaning := _hexen_line(found, line, specials) if found.hexen_numbering else _doom(found, line, doom):
            wiring.triggers.append(_line_trigger(found, line, meaning))
        else:
            idle_lines[number] += 1

    secret = (plain == table["secret"].get("special")) | (flags & table["secret"]["flag"] != 0)
    wiring.triggers.extend(
        Trigger(specials["secret"], entered=at, tag="secret") for at in np.flatnonzero(secret).tolist()
    )
    idle_sectors = Counter[int]()
    for sector in np.flatnonzero(plain).tolist():
        if pattern := table["lights"].get(str(plain[sector])):
            wiring.lights[sector] = pattern
        elif plain[sector] != table["secret"].get("special"):
            idle_sectors[int(plain[sector])] += 1
    for kind, name, tag in numbering()["bosses"].get(found.name, []) + numbering()["bosses"]["anywhere"]:
        if kind in kinds:
            special = specials[name].model_copy(update={"repeat": False})
            wiring.triggers.append(Trigger(special, targets=_tagged(found, tag), boss=kind, tag=str(tag)))
    return wiring, idle_lines, idle_sectors


def _doom_specials(specials: Mapping[str, SpecialSpec]) -> dict[int, tuple[SpecialSpec, bool]]:
    """By number, with whether it acts on the sector behind. A world file's own numbers come last."""
    table, found = numbering()["doom"], {}
    by = {number: who for who, numbers in table["by"].items() for number in numbers}
    locks = {number: _lock(lock) for lock, numbers in table["locks"].items() for number in numbers}
    for name, codes in table["lines"].items():
        for code, numbers in codes.items():
            for number in numbers:
                changes = {"on": _CAUSES[code[0]], "repeat": code[1] == "R", "by": by.get(number, "players")}
                changes |= {"lock": locks.get(number, []), "toggles": specials[name].toggles and code[0] == "D"}
                found[number] = specials[name].model_copy(update=changes), code[0] == "D"
    return found | {special.number: (special, True) for special in specials.values() if special.number}


def _lock(number: int | str) -> list[str]:
    return [f"has_{key}" for key in numbering()["locks"][str(number)]]


def _doom(found: DoomMap, line: int, known: Mapping[int, tuple[SpecialSpec, bool]]) -> _Meaning | None:
    if (entry := known.get(int(found.line_special[line]))) is None:
        return None
    (special, behind), tag = entry, int(found.line_tag[line])
    hidden = Cause.MONSTER_USE * bool(found.line_fields["secret"][line])
    return _Meaning(special, causes_of(special) & ~hidden, 0 if behind and not special.number else tag, behind=behind)


def death_trigger(found: DoomMap, thing: int, kind: str, specials: Mapping[str, SpecialSpec]) -> Trigger | None:
    """A thing's special, as one that the death of any of its kind sets off. None if that is not simulated."""
    number, *arguments = found.things.special[thing].tolist()
    fields = dict.fromkeys(found.line_fields, 0) | {f"arg{index}": value for index, value in enumerate(arguments)}
    meaning = _hexen(number, fields | {"repeatspecial": True}, specials) if found.hexen_numbering else None
    if meaning is None or meaning.special.teleport:
        return None
    return Trigger(meaning.special, targets=_tagged(found, meaning.tag), victim=kind, tag=str(meaning.tag or ""))


def _hexen_line(found: DoomMap, line: int, specials: Mapping[str, SpecialSpec]) -> _Meaning | None:
    fields = {key: column[line] for key, column in found.line_fields.items()}
    return _hexen(int(found.line_special[line]), fields, specials) if any(map(fields.get, _HEXEN_CAUSES)) else None


def _hexen(number: int, fields: Mapping[str, Any], specials: Mapping[str, SpecialSpec]) -> _Meaning | None:
    causes: int = sum(cause for key, cause in _HEXEN_CAUSES.items() if fields[key])
    if str(number) not in numbering()["hexen"]["lines"]:
        return None
    name, *words = numbering()["hexen"]["lines"][str(number)].split()
    given: dict[str, Any] = {}
    for index, word in enumerate(words):
        key, factor, extra = _ARGUMENT.findall(word)[0]
        unit = numbering()["hexen"]["speed_unit"] if key.endswith("speed") else 1
        given[key] = int(fields[f"arg{index}"]) * unit * float(factor or 1) + int(extra or 0)
    tag, thing, lock = (
        int(given.pop("tag", 0)),
        int(given.pop("thing", 0)),
        int(given.pop("lock", fields["locknumber"])),
    )
    if lock and str(lock) not in numbering()["locks"]:
        return None
    given.pop("-", None)
    if "wait" in given:
        given["wait"] = None if number == _LOCKED_OPEN and not given["wait"] else max(int(given["wait"]), 0)
    given |= {"repeat": bool(fields["repeatspecial"]), "lock": _lock(lock) if lock else []}
    special = specials[name].model_copy(update=given | {"toggles": specials[name].toggles and not tag})
    if fields["monsteractivate"]:
        causes |= (causes & (Cause.PLAYER_WALK | Cause.PLAYER_USE)) << 1
    is_one_way = special.teleport or bool(fields["firstsideonly"])
    return _Meaning(special, causes | Cause.FRONT_ONLY * is_one_way, tag, thing, behind=True)


def _tagged(found: DoomMap, tag: int) -> tuple[int, ...]:
    return tuple(np.flatnonzero(found.sector_tag == tag).tolist()) if tag else ()


def _line_trigger(found: DoomMap, line: int, meaning: _Meaning) -> Trigger:
    front, back = found.layout.lines.sector[line].tolist()
    targets = _tagged(found, meaning.tag) or (back,) * (meaning.behind and not meaning.tag and back != NO_SECTOR)
    destinations: tuple[Spot, ...] = ()
    if meaning.special.teleport:
        things = found.things
        chosen = np.isin(things.type, _DESTINATIONS) & ((things.tag == meaning.thing) | (not meaning.thing))
        destinations = tuple(
            Spot(*things.position[at, :2])._replace(yaw=things.angle[at]) for at in np.flatnonzero(chosen)
        )
        targets = _tagged(found, meaning.tag)
        if not (targets or (meaning.thing and not meaning.tag)):
            destinations = ()
    tag = str(meaning.tag) if meaning.tag else ""
    return Trigger(meaning.special, ((line, False),), meaning.causes, targets, front, destinations, tag=tag)
