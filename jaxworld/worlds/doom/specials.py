"""Translates a map's line and sector specials, in Doom's or Hexen's numbering, to triggers, lights and scrolling walls.

In Doom's numbering, a line's number alone says what it does and what triggers it. In Hexen's, which ZDoom also uses,
the number says what it does, five arguments say how, and flags say what triggers it. specials.toml has both tables.
"""

import functools
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxworld.stages.level.triggers import Activation
from jaxworld.terrain.sectors.layout import NO_SECTOR
from jaxworld.worlds.formats.wad.maps import DoomMap
from jaxworld.worlds.level import LevelSpecials, Spot, Trigger, trigger_causes
from jaxworld.worlds.spec import SpecialSpec

# A special's `on`, by the first letter of a code such as "W1" or "SR": walk, switch, door or gun
_DOOM_ACTIVATIONS = {"W": "walk", "S": "use", "D": "use", "G": "shoot"}
_HEXEN_CAUSES = {
    "playercross": Activation.PLAYER_WALK,
    "monstercross": Activation.MONSTER_WALK,
    "playeruse": Activation.PLAYER_USE,
    "monsteruse": Activation.MONSTER_USE,
    "impact": Activation.SHOT,
}
# The meaning of a Hexen argument: `key*factor+offset`, of which the last two are optional, or "-" if it is unused
_ARGUMENT_FORMAT = re.compile(r"([a-z_]+|-)(?:\*(-?[\d.]+))?([-+]\d+)?")
_TELEPORT_DESTINATION_TYPES = (14, 9043, 9044)
_DOOR_LOCKED_RAISE = 13  # in Hexen's numbering; this door stays open if its delay is 0


class _LineAction(NamedTuple):
    """What a line's special does, in either numbering."""

    special: SpecialSpec
    causes: int  # `Activation` bits
    sector_tag: int  # of the sectors that it acts on; 0 for none
    thing_tag: int = 0  # of a teleport's destination; 0 for any
    is_manual: bool = False  # without a sector tag, it acts on the sector behind the line


class _DoomLineType(NamedTuple):
    special: SpecialSpec
    is_manual: bool


@functools.cache
def load_special_numbers() -> dict[str, Any]:
    """Returns the contents of specials.toml, which says what each special's number means."""
    return tomllib.loads(Path(__file__).with_name("specials.toml").read_text(encoding="utf-8"))


def game_animations() -> list[list[str]]:
    """Returns Doom's animated textures and flats, each as the names of its frames."""
    return [names.split() for names in load_special_numbers()["pictures"]["animations"]]


def translate_specials(
    doom_map: DoomMap,
    specials: Mapping[str, SpecialSpec],
    sector_types: Int[np.ndarray, " sectors"],
    sector_flags: Int[np.ndarray, " sectors"],
    kinds: Collection[str],
) -> tuple[LevelSpecials, Counter[int], Counter[int]]:
    """Translates the specials of a map's lines and sectors, and those that the deaths of its bosses run.

    Args:
        doom_map: The map.
        specials: All the world's specials, by name.
        sector_types: The low bits of each sector's special.
        sector_flags: The bits above those.
        kinds: The kinds that the level places.

    Returns:
        The level's specials, and counts of the line specials and of the sector types that were not translated.
    """
    wiring = LevelSpecials()
    unsupported_lines = _add_line_specials(wiring, doom_map, specials)
    unsupported_sectors = _add_sector_specials(wiring, doom_map, specials, sector_types, sector_flags)

    bosses = load_special_numbers()["bosses"]
    for kind, special_name, tag in bosses.get(doom_map.name, []) + bosses["anywhere"]:
        if kind in kinds:
            special = specials[special_name].model_copy(update={"repeat": False})
            wiring.triggers.append(Trigger(special, targets=_tagged_sectors(doom_map, tag), boss=kind, tag=str(tag)))
    return wiring, unsupported_lines, unsupported_sectors


def death_trigger(doom_map: DoomMap, thing: int, kind: str, specials: Mapping[str, SpecialSpec]) -> Trigger | None:
    """Returns a thing's special as a trigger for the death of any entity of its kind, or None if it is unsupported."""
    if not doom_map.hexen_numbering:
        return None
    trigger = special_trigger(doom_map, doom_map.things.special[thing].tolist(), specials)
    return None if trigger is None or trigger.special.teleport else trigger._replace(victim=kind)


def special_trigger(doom_map: DoomMap, special: Sequence[int], specials: Mapping[str, SpecialSpec]) -> Trigger | None:
    """Returns a special's number and arguments, in Hexen's numbering, as a trigger without a cause of its own.

    It is None if the special is unsupported.
    """
    number, *arguments = special
    fields = dict.fromkeys(doom_map.line_fields, 0)
    fields |= {f"arg{index}": value for index, value in enumerate(arguments)}
    fields["repeatspecial"] = True
    action = _hexen_action(number, fields, specials)
    if action is None:
        return None
    targets = _tagged_sectors(doom_map, action.sector_tag)
    destinations = _teleport_destinations(doom_map, action, targets)
    return Trigger(action.special, targets=targets, destinations=destinations, tag=str(action.sector_tag or ""))


def script_line_trigger(doom_map: DoomMap, line: int) -> Trigger:
    """Returns a trigger that only detects a line's activation, for a special that the scripts' stage carries out."""
    fields = {key: column[line] for key, column in doom_map.line_fields.items()}
    lock = _key_attributes(fields["locknumber"]) if str(fields["locknumber"]) in load_special_numbers()["locks"] else []
    special = SpecialSpec(repeat=bool(fields["repeatspecial"]), lock=lock)
    return _line_trigger(doom_map, line, _LineAction(special, _hexen_causes(fields), sector_tag=0))


def _add_line_specials(wiring: LevelSpecials, doom_map: DoomMap, specials: Mapping[str, SpecialSpec]) -> Counter[int]:
    """Adds the lines' triggers and scrolling, and counts the specials that are unsupported."""
    scroll_rates = load_special_numbers()[doom_map.numbering]["scroll"]
    doom_line_types = _doom_line_types(specials)
    unsupported: Counter[int] = Counter()
    for line in np.flatnonzero(doom_map.line_special).tolist():
        number = int(doom_map.line_special[line])
        if str(number) in scroll_rates:
            factor = doom_map.line_fields["arg0"][line] if doom_map.hexen_numbering else 1
            wiring.scroll[line] = scroll_rates[str(number)] * factor
            continue
        if doom_map.hexen_numbering:
            action = _hexen_line_action(doom_map, line, specials)
        else:
            action = _doom_line_action(doom_map, line, doom_line_types)
        if action:
            wiring.triggers.append(_line_trigger(doom_map, line, action))
        else:
            unsupported[number] += 1
    return unsupported


def _add_sector_specials(
    wiring: LevelSpecials,
    doom_map: DoomMap,
    specials: Mapping[str, SpecialSpec],
    sector_types: Int[np.ndarray, " sectors"],
    sector_flags: Int[np.ndarray, " sectors"],
) -> Counter[int]:
    """Adds the sectors' secrets and light patterns, and counts all other sector types."""
    table = load_special_numbers()[doom_map.numbering]
    secret_type = table["secret"].get("special")  # Hexen's numbering has only the flag
    is_secret = (sector_types == secret_type) | (sector_flags & table["secret"]["flag"] != 0)
    for sector in np.flatnonzero(is_secret).tolist():
        wiring.triggers.append(Trigger(specials["secret"], entered=sector, tag="secret"))

    unsupported: Counter[int] = Counter()
    for sector in np.flatnonzero(sector_types).tolist():
        sector_type = int(sector_types[sector])
        if pattern := table["lights"].get(str(sector_type)):
            wiring.lights[sector] = pattern
        elif sector_type != secret_type:
            unsupported[sector_type] += 1
    return unsupported


def _doom_line_types(specials: Mapping[str, SpecialSpec]) -> dict[int, _DoomLineType]:
    """Returns the line types of Doom's numbering. A special with a `number` of its own overrides Doom's."""
    table = load_special_numbers()["doom"]
    activators = {number: activator for activator, numbers in table["by"].items() for number in numbers}
    locks = {number: _key_attributes(lock) for lock, numbers in table["locks"].items() for number in numbers}
    line_types = {}
    for name, numbers_by_code in table["lines"].items():
        for code, numbers in numbers_by_code.items():
            is_manual = code[0] == "D"
            for number in numbers:
                changes = {
                    "on": _DOOM_ACTIVATIONS[code[0]],
                    "repeat": code[1] == "R",
                    "by": activators.get(number, "players"),
                    "lock": locks.get(number, []),
                    "toggles": specials[name].toggles and is_manual,
                }
                line_types[number] = _DoomLineType(specials[name].model_copy(update=changes), is_manual)
    for special in specials.values():
        if special.number:
            line_types[special.number] = _DoomLineType(special, is_manual=True)
    return line_types


def _key_attributes(lock: int | str) -> list[str]:
    """Returns the attributes, such as "has_red_card", of which any one opens a numbered lock."""
    return [f"has_{key}" for key in load_special_numbers()["locks"][str(lock)]]


def _doom_line_action(doom_map: DoomMap, line: int, line_types: Mapping[int, _DoomLineType]) -> _LineAction | None:
    line_type = line_types.get(int(doom_map.line_special[line]))
    if line_type is None:
        return None
    special, is_manual = line_type
    causes = trigger_causes(special)
    if doom_map.line_fields["secret"][line]:  # monsters do not open secret doors
        causes &= ~int(Activation.MONSTER_USE)
    # Doom's own manual doors ignore their tag, and a world file's specials do not.
    ignores_tag = is_manual and not special.number
    return _LineAction(special, causes, 0 if ignores_tag else int(doom_map.line_tag[line]), is_manual=is_manual)


def _hexen_line_action(doom_map: DoomMap, line: int, specials: Mapping[str, SpecialSpec]) -> _LineAction | None:
    fields = {key: column[line] for key, column in doom_map.line_fields.items()}
    if not any(fields[key] for key in _HEXEN_CAUSES):
        return None
    return _hexen_action(int(doom_map.line_special[line]), fields, specials)


def _hexen_action(number: int, fields: Mapping[str, Any], specials: Mapping[str, SpecialSpec]) -> _LineAction | None:
    """Translates a special in Hexen's numbering. `fields` has its arguments and flags, by their UDMF names."""
    definition = load_special_numbers()["hexen"]["lines"].get(str(number))
    if definition is None:
        return None
    name, *argument_formats = definition.split()
    changes = _decode_arguments(argument_formats, fields)
    sector_tag = int(changes.pop("tag", 0))
    thing_tag = int(changes.pop("thing", 0))
    lock = int(changes.pop("lock", fields["locknumber"]))
    if lock and str(lock) not in load_special_numbers()["locks"]:
        return None

    if "wait" in changes:
        stays_open = number == _DOOR_LOCKED_RAISE and not changes["wait"]
        changes["wait"] = None if stays_open else max(int(changes["wait"]), 0)
    changes["repeat"] = bool(fields["repeatspecial"])
    changes["lock"] = _key_attributes(lock) if lock else []
    changes["toggles"] = specials[name].toggles and not sector_tag
    special = specials[name].model_copy(update=changes)

    causes = _hexen_causes(fields) | (int(Activation.FRONT_ONLY) if special.teleport else 0)
    return _LineAction(special, causes, sector_tag, thing_tag, is_manual=True)


def _hexen_causes(fields: Mapping[str, Any]) -> int:
    """Returns the `Activation` bits for a line's flags."""
    causes: int = sum(cause for key, cause in _HEXEN_CAUSES.items() if fields[key])
    if fields["monsteractivate"]:  # each of a monster's causes is the bit above the player's
        causes |= (causes & (Activation.PLAYER_WALK | Activation.PLAYER_USE)) << 1
    if fields["firstsideonly"]:
        causes |= Activation.FRONT_ONLY
    return int(causes)


def _decode_arguments(argument_formats: list[str], fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the value that each of a Hexen special's arguments gives its key."""
    values = {}
    for index, argument_format in enumerate(argument_formats):
        key, factor, offset = _ARGUMENT_FORMAT.findall(argument_format)[0]
        if key != "-":
            unit = load_special_numbers()["hexen"]["speed_unit"] if key.endswith("speed") else 1
            values[key] = int(fields[f"arg{index}"]) * unit * float(factor or 1) + int(offset or 0)
    return values


def _tagged_sectors(doom_map: DoomMap, tag: int) -> tuple[int, ...]:
    return tuple(np.flatnonzero(doom_map.sector_tag == tag).tolist()) if tag else ()


def _line_trigger(doom_map: DoomMap, line: int, action: _LineAction) -> Trigger:
    front, back = doom_map.layout.lines.sector[line].tolist()
    targets = _tagged_sectors(doom_map, action.sector_tag)
    destinations = _teleport_destinations(doom_map, action, targets)
    if action.is_manual and not action.special.teleport and not action.sector_tag and back != NO_SECTOR:
        targets = (back,)
    tag = str(action.sector_tag or "")
    return Trigger(action.special, ((line, False),), action.causes, targets, front, destinations, tag=tag)


def _teleport_destinations(doom_map: DoomMap, action: _LineAction, targets: tuple[int, ...]) -> tuple[Spot, ...]:
    # A teleport needs sectors with its sector tag or, if it has no such tag, a thing tag.
    if not (action.special.teleport and (targets or (action.thing_tag and not action.sector_tag))):
        return ()
    things = doom_map.things
    is_destination = np.isin(things.type, _TELEPORT_DESTINATION_TYPES)
    if action.thing_tag:
        is_destination &= things.tag == action.thing_tag
    return tuple(
        Spot(things.position[index, 0], things.position[index, 1], things.angle[index])
        for index in np.flatnonzero(is_destination)
    )
