"""Reads the `game_args` of a ViZDoom .cfg, which are the engine's command line, as keys of a world file."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.worlds.formats.wad.tables import omission_table

# A switch, and the table, key and value that it sets when it is on
_SWITCHES: dict[str, tuple[str, str, Any]] = {
    "+sv_noautoaim": ("episode", "autoaim", False),
    "+sv_infiniteammo": ("episode", "infinite_ammo", True),
    "+sv_nojump": ("movement", "jump_speed", 0),
    "+sv_nofreelook": ("movement", "pitch_range", [0, 0]),
}
# Switches that are off by default, so that turning them off changes nothing
_OFF_BY_DEFAULT = (*_SWITCHES, "+sv_nocrouch", "+sv_forcerespawn", "+sv_respawnprotect", "+sv_spawnfarthest")
_ON = ("1", "true")
_OFF = ("0", "false")
_MIN_RESPAWN_TICKS = 35


@dataclass
class GameArgs:
    """What a command line comes to."""

    has_monsters: bool = True
    rules: dict[tuple[str, str], Any] = field(default_factory=dict)  # by the table and the key of a world file
    harmless: list[str] = field(default_factory=list)  # what is left out with only a warning
    omissions: list[str] = field(default_factory=list)  # those that change play and are not simulated


def parse_game_args(text: str, buttons: Collection[str]) -> GameArgs:
    """Parses a command line. `buttons` are the task's, since forbidding a move matters only if it has a button."""
    arguments = {}
    for argument in re.split(r"\s(?=[-+][A-Za-z])", text):
        name, _, value = " ".join(argument.split()).partition(" ")
        if name:
            arguments[name.lower()] = value
    result = GameArgs(has_monsters=arguments.pop("-nomonsters", None) is None)
    result.rules |= _take_multiplayer_rules(arguments)
    if ("episode", "respawn") in result.rules:
        result.harmless.append("the part of -deathmatch by which items respawn and weapons stay")

    tables = omission_table()["harmless"]
    for name, value in arguments.items():
        is_off = name in _OFF_BY_DEFAULT and value.lower() in _OFF
        if is_off or name.startswith(tuple(tables["idle_arguments"])):
            continue
        if name == "+sv_nocrouch" and "crouch" not in buttons:
            continue
        if name in _SWITCHES and value.lower() in _ON:
            table, key, setting = _SWITCHES[name]
            result.rules[table, key] = setting
        else:
            notes = result.harmless if name.startswith(tuple(tables["arguments"])) else result.omissions
            notes.append(f"game_args {name} {value}".strip())
    return result


def _take_multiplayer_rules(arguments: dict[str, str]) -> dict[tuple[str, str], Any]:
    """Removes the arguments of a hosted deathmatch that a world can honour, and returns their keys."""
    rules = {}
    if arguments.get("-host", "").isdecimal():
        rules["episode", "players"] = int(arguments.pop("-host"))
    if "-deathmatch" in arguments and arguments.get("+sv_forcerespawn", "").lower() in _ON:
        del arguments["-deathmatch"], arguments["+sv_forcerespawn"]
        seconds = int(arguments.pop("+viz_respawn_delay")) if arguments.get("+viz_respawn_delay", "").isdecimal() else 0
        rules["episode", "respawn"] = max(seconds * TICKS_PER_SECOND, _MIN_RESPAWN_TICKS)
    return rules
