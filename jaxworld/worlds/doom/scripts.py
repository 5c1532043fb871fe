"""Compiles a map's ACS, and connects it to the level: its lines, things, classes and sectors."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from jaxworld.core.attributes import by_name
from jaxworld.stages.acs.sectors import NEEDED_CHANGES
from jaxworld.stages.acs.tables import PLACED_SPECIAL
from jaxworld.stages.attributes import TID
from jaxworld.stages.monsters.goals import GOAL_DELAY, NEXT_GOAL
from jaxworld.terrain.sectors.changes import MAX_TEXTURES, SectorChanges
from jaxworld.terrain.sectors.layout import SKY
from jaxworld.worlds.acs.calls import is_machine_special
from jaxworld.worlds.acs.lowering import compile_modules
from jaxworld.worlds.acs.program import Program, Role, Special
from jaxworld.worlds.doom.actors.classes import ActorClass
from jaxworld.worlds.doom.specials import script_line_trigger, special_trigger
from jaxworld.worlds.formats.wad.behavior import Module
from jaxworld.worlds.formats.wad.maps import SKY_FLAT, DoomMap
from jaxworld.worlds.level import LevelScripts, Thing, Trigger
from jaxworld.worlds.spec import SpecialSpec

_PICTURE_NAME = re.compile(r"[!-~]{1,8}")
_PATROL_POINT = 9024  # a thing type
_CLASS_ROLES = (Role.SPAWNED_CLASS, Role.COUNTED_CLASS, Role.ITEM)


def compile_level_scripts(
    doom_map: DoomMap,
    modules: Sequence[Module],
    is_present: Bool[np.ndarray, " things"],
    classes: Mapping[str, ActorClass],
    specials: Mapping[str, SpecialSpec],
    triggers: list[Trigger],
    unsupported_lines: Counter[int],
) -> LevelScripts:
    """Compiles a map's scripts.

    Args:
        doom_map: The map.
        modules: Its compiled ACS.
        is_present: Which of its things appear.
        classes: The actor classes, by lower-case name.
        specials: The world's specials.
        triggers: The level's. Those that start scripts or that scripts activate are appended.
        unsupported_lines: The counts of the line specials that have no trigger. Those that get one are removed.
    """
    line_specials = {}
    for number in [number for number in unsupported_lines if doom_map.hexen_numbering and is_machine_special(number)]:
        del unsupported_lines[number]
        for line in np.flatnonzero(doom_map.line_special == number).tolist():
            arguments = (int(doom_map.line_fields[f"arg{index}"][line]) for index in range(5))
            line_specials[len(triggers)] = (number, *arguments)
            triggers.append(script_line_trigger(doom_map, line))
    rows = doom_map.things.special[is_present & (doom_map.things.special[:, 0] != 0)]
    thing_specials = list(dict.fromkeys(map(tuple, rows.tolist())))

    def is_level_special(special: Special) -> bool:
        return special_trigger(doom_map, special, specials) is not None

    map_number = int(match[1]) if (match := re.fullmatch(r"MAP(\d\d)", doom_map.name)) else 0
    program = compile_modules(modules, [*line_specials.values(), *thing_specials], map_number, is_level_special)
    first_trigger = len(triggers)
    triggers += filter(None, (special_trigger(doom_map, special, specials) for special in program.triggers))
    return LevelScripts(
        program=program,
        classes={role: _find_classes(program, role, classes) for role in _CLASS_ROLES},
        line_starts={trigger: program.starts[special] for trigger, special in line_specials.items()},
        thing_specials=thing_specials,
        first_trigger=first_trigger,
        changes=_find_changes(program, classes),
    )


def with_script_attributes(doom_map: DoomMap, index: int, thing: Thing, scripts: LevelScripts) -> Thing:
    """Gives the thing at an index of the map its thing id, and its special or else the rest of its patrol route."""
    special = tuple(doom_map.things.special[index].tolist())
    attributes = {TID: int(doom_map.things.tag[index])}
    if special[0]:
        attributes[PLACED_SPECIAL] = 1 + scripts.thing_specials.index(special)
    elif doom_map.things.type[index] == _PATROL_POINT:
        attributes |= {NEXT_GOAL: special[1], GOAL_DELAY: special[2]}
    return thing._replace(attributes=by_name(attributes))


def _find_classes(program: Program, role: Role, classes: Mapping[str, ActorClass]) -> dict[int, ActorClass]:
    """Returns the class of each string that can have a role. If the scripts compute that string, any can."""
    found = {}
    for index, string in enumerate(program.strings):
        is_named = index in program.constant_strings[role]
        actor = classes.get(string.casefold())
        if actor is not None and (is_named or role in program.computed_roles):
            found[index] = actor
            if actor.unsupported:
                program.unsupported[f"the actor class {actor.name} ({', '.join(actor.unsupported)})"] = None
            elif is_named and role == Role.SPAWNED_CLASS and not actor.spawns:
                program.unsupported[f"the actor class {actor.name}, as a thing to spawn"] = None
        elif is_named and string:
            program.unsupported[f"the unknown actor class {string[:64]!r}"] = None
    return found


def _find_changes(program: Program, classes: Mapping[str, ActorClass]) -> SectorChanges:
    flags = {flag: True for operation in program.operations for flag in NEEDED_CHANGES.get(operation, ())}
    return SectorChanges(
        **flags,  # type: ignore[arg-type]
        flats=_find_pictures(program, Role.FLAT, classes),
        wall_textures=_find_pictures(program, Role.WALL_TEXTURE, classes),
    )


def _find_pictures(program: Program, role: Role, classes: Mapping[str, ActorClass]) -> tuple[str, ...]:
    names = []
    for index, string in enumerate(program.strings):
        could_be = role in program.computed_roles and string.casefold() not in classes
        if index in program.constant_strings[role] or (could_be and _PICTURE_NAME.fullmatch(string)):
            names.append(picture_name(string))
    pictures = tuple(dict.fromkeys(names))
    if len(pictures) > MAX_TEXTURES:
        program.unsupported[f"more than {MAX_TEXTURES} textures"] = None
    return pictures[:MAX_TEXTURES]


def picture_name(string: str) -> str:
    """Returns a texture's name as a layout has it."""
    name = string.strip().upper()
    return {"-": "", SKY_FLAT: SKY}.get(name, name)
