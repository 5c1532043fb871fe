"""Reads a ViZDoom .cfg as the tables of a world file."""

import difflib
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.config.files import expand_path, find_file, find_ignoring_case, read_text
from jaxworld.config.tables import KeyPath, find_place
from jaxworld.core.action import BUTTONS
from jaxworld.errors import JaxworldValueError, warn
from jaxworld.worlds.formats.wad.tables import omission_table
from jaxworld.worlds.formats.world_file import Layer
from jaxworld.worlds.spec import validate_world_tables

MAX_LINES = 4096  # not counting blank lines and comments

# The table and the key of a world file that each key of a .cfg sets. Of two that set the same one, the later wins.
_WORLD_KEYS = {
    "doom_scenario_path": ("terrain", "wad"),
    "doom_game_path": ("terrain", "iwad"),
    "doom_map": ("terrain", "map"),
    "game_args": ("terrain", "monsters"),
    "doom_skill": ("episode", "skill"),
    "living_reward": ("episode", "living_reward"),
    "death_penalty": ("episode", "death_penalty"),
    "death_reward": ("episode", "death_penalty"),
    "map_exit_reward": ("episode", "exit_reward"),
    "kill_reward": ("params", "kill_reward"),
    "episode_timeout": ("episode", "timeout"),
    "episode_start_time": ("episode", "start_tick"),
    "available_buttons": ("episode", "buttons"),
    "render_weapon": ("view", "weapon"),
    "render_crosshair": ("view", "crosshair"),
    "screen_format": ("view", "greyscale"),
}
_LIST_KEYS = ("available_buttons", "game_args")
# ViZDoom ignores letter case and underscores, so these two are indexed by the result of `_fold`.
_KEY_BY_FOLDED = {key.replace("_", ""): key for key in _WORLD_KEYS}
_BUTTON_BY_FOLDED = {button.replace("_", ""): button for button in BUTTONS}
_GAME_BY_FILE = {"freedoom1.wad": "freedoom1", "freedoom2.wad": "freedoom2"}
_KILL_RULE = {"name": "kill_reward", "each": "monster", "when": "died(self)", "then": "reward(kill_reward)"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_SETTING = re.compile(r"(\w+)\s*(\+?=)\s*(.*)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_ZERO = re.compile(r"[-+]?0*\.?0*")
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


class _Setting(NamedTuple):
    """One `key = value` or `key += value`."""

    key: str
    appends: bool
    text: str  # the value, without quotes or braces
    place: str  # such as "task.cfg, line 3"
    has_comment: bool  # on the same line


@dataclass
class _Ignored:
    """Collects descriptions of what a file has that has no effect here."""

    harmless: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)  # these would change play in ViZDoom


def read_cfg(path: Path, quiet: bool = False, has_other_wad: bool = False) -> Layer:
    """Reads a .cfg. Unless `quiet` is set, one warning names everything that is ignored and does not change play."""
    ignored = _Ignored()
    tables: dict[str, Any] = {"terrain": {}, "episode": {"start_tick": 1}, "view": {}, "params": {}}
    places: dict[KeyPath, str] = {}
    for (table, name), setting in _effective_settings(path, ignored).items():
        is_replaced = has_other_wad and name == "wad"  # so the file need not exist
        tables[table][name] = setting.text if is_replaced else _parse_value(setting, path.parent, ignored)
        places[table, name] = setting.place
    if tables["params"].get("kill_reward"):
        tables["rules"] = [dict(_KILL_RULE)]
    else:
        del tables["params"]

    terrain = tables["terrain"]
    if terrain.get("wad"):
        terrain.setdefault("map", "MAP01")
    if terrain.get("wad") or has_other_wad:
        iwad = Path(terrain.get("iwad", ""))
        if iwad.name.lower() == "doom2.wad" and not find_ignoring_case(iwad):
            terrain["iwad"] = "freedoom2"
            ignored.harmless.append("doom_game_path (doom2.wad is not there, so Freedoom's pictures stand in)")
    else:  # without a scenario, ViZDoom plays the IWAD's own maps
        terrain["wad"] = terrain.setdefault("iwad", "freedoom2")
        places["terrain", "wad"] = places.get(("terrain", "iwad"), str(path))

    tables = validate_world_tables(tables, lambda key: find_place(places, key, str(path)))
    if ignored.harmless and not quiet:
        warn(f"{path}: these have no effect in jaxworld: {', '.join(dict.fromkeys(ignored.harmless))}.")
    omissions = "; ".join(dict.fromkeys(ignored.omissions))
    return Layer(tables, places, (f"{path.name} has {omissions}",) if omissions else ())


def read_raw_settings(path: Path) -> dict[str, str]:
    """Returns the unparsed value of each setting of a .cfg that jaxworld reads, by its key."""
    return {setting.key: setting.text for setting in _effective_settings(path, _Ignored()).values()}


def read_game_variables(path: Path) -> list[str]:
    """Returns the names under `available_game_variables` in a .cfg."""
    names: list[str] = []
    for setting in _parse_settings(path, _Ignored()):
        if _fold(setting.key) == "availablegamevariables":
            if not setting.appends:
                names.clear()
            names += _split_list(setting.text)
    return names


def _effective_settings(path: Path, ignored: _Ignored) -> dict[tuple[str, str], _Setting]:
    """Returns the last setting for each key of a world file, with `+=` applied and its own key spelt canonically."""
    all_settings = list(_parse_settings(path, ignored))
    if not all_settings:
        raise JaxworldValueError(f"{path}: no line has the form `key = value`, so this is not a ViZDoom .cfg.")
    unsimulated_rewards = {_fold(name) for name in omission_table()["cfg"]["rewards"]}

    settings: dict[tuple[str, str], _Setting] = {}
    for setting in all_settings:
        folded_key = _fold(setting.key)
        if folded_key in unsimulated_rewards:
            if not _ZERO.fullmatch(setting.text):
                ignored.omissions.append(setting.key)
            continue
        key = _KEY_BY_FOLDED.get(folded_key)
        if key is None:
            close_keys = difflib.get_close_matches(folded_key, _KEY_BY_FOLDED, n=1, cutoff=0.85)
            advice = f" (did you mean {_KEY_BY_FOLDED[close_keys[0]]}?)" if close_keys else ""
            ignored.harmless.append(setting.key + advice)
            continue
        if setting.appends and key not in _LIST_KEYS:
            raise JaxworldValueError(f"{setting.place}: {key} is not a list, so it takes `=` and not `+=`")
        if setting.has_comment and key not in _LIST_KEYS:
            ignored.omissions.append(
                f"a comment after the value of {key}, for which ViZDoom ignores the value (give it a line of its own)"
            )
        earlier = settings.get(_WORLD_KEYS[key])
        text = f"{earlier.text} {setting.text}" if earlier and setting.appends else setting.text
        settings[_WORLD_KEYS[key]] = setting._replace(key=key, text=text)
    return settings


def _parse_settings(path: Path, ignored: _Ignored) -> Iterator[_Setting]:
    """Yields every setting in the file. A list in braces may span lines, and may begin on the line after its key."""
    raw_lines = read_text(path).split("\n")
    stripped_lines = (_COMMENT.sub("", line).strip() for line in raw_lines)
    lines = deque((number, line) for number, line in enumerate(stripped_lines, 1) if line)
    if len(lines) > MAX_LINES:
        raise JaxworldValueError(f"{path}: the file has {len(lines):,} lines of settings; the limit is {MAX_LINES:,}.")

    while lines:
        number, line = lines.popleft()
        place = f"{path}, line {number}"
        match = _SETTING.fullmatch(line)
        if not match:
            ignored.harmless.append(f"line {number} (it is not `key = value`)")
            continue
        key, operator, text = match.groups()
        if not text and lines and lines[0][1].startswith("{"):
            _, text = lines.popleft()
        if text.startswith("{"):
            parts = [text[1:]]
            while "}" not in parts[-1]:
                if not lines or "=" in lines[0][1]:
                    raise JaxworldValueError(f"{place}: the list of {key} has no closing }}")
                parts.append(lines.popleft()[1])
            text = " ".join(parts).partition("}")[0]
        has_comment = bool(_COMMENT.search(raw_lines[number - 1]))
        yield _Setting(key, operator == "+=", text.strip().strip(_QUOTES), place, has_comment)


def _parse_value(setting: _Setting, folder: Path, ignored: _Ignored) -> Any:
    """Returns a setting's value as the world file's key takes it."""
    text = setting.text
    match setting.key:
        case "doom_scenario_path":
            return str(find_file(text.replace("\\", "/"), folder, setting.place)) if text else ""
        case "doom_game_path":
            return _parse_game_path(text, folder)
        case "doom_map":
            return text
        case "game_args":
            return _allows_monsters(text, ignored)
        case "available_buttons":
            return _parse_buttons(text, ignored)
        case "screen_format":
            if text.upper() not in ("GRAY8", "RGB24"):
                ignored.harmless.append(f"screen_format {text}")
            return text.upper() == "GRAY8"
        case "render_weapon" | "render_crosshair":
            if text.lower() not in _BOOLEANS:
                raise JaxworldValueError(f"{setting.place}: {setting.key} must be true or false, not {text!r}")
            return _BOOLEANS[text.lower()]
        case "death_reward":
            return -_parse_number(setting)
        case _:
            return _parse_number(setting)


def _parse_number(setting: _Setting) -> int | float:
    try:
        number = float(setting.text)
    except ValueError:
        raise JaxworldValueError(
            f"{setting.place}: {setting.key} must be a number such as 3 or -0.5, not {setting.text!r}"
        ) from None
    return int(number) if number.is_integer() else number


def _parse_game_path(text: str, folder: Path) -> str:
    """Returns a path or an installed game's name. A missing file is no error yet, since `iwad=` may replace it."""
    if not text:
        return "freedoom2"
    path = expand_path(text.replace("\\", "/"), folder)
    return str(find_ignoring_case(path) or _GAME_BY_FILE.get(path.name.lower(), path))


def _allows_monsters(game_args: str, ignored: _Ignored) -> bool:
    """Returns whether `-nomonsters` is absent from `game_args`, and notes every other argument as ignored."""
    harmless_prefixes = tuple(omission_table()["harmless"]["arguments"])
    has_monsters = True
    for argument in re.split(r"\s(?=[-+][A-Za-z])", game_args):
        argument = argument.strip()
        if argument.lower() == "-nomonsters":
            has_monsters = False
        elif argument.lower().startswith(harmless_prefixes):
            ignored.harmless.append(f"game_args {argument}")
        elif argument:
            ignored.omissions.append(f"game_args {argument}")
    return has_monsters


def _parse_buttons(text: str, ignored: _Ignored) -> list[str]:
    buttons = []
    for name in _split_list(text):
        if button := _BUTTON_BY_FOLDED.get(_fold(name)):
            buttons.append(button)
        else:
            ignored.omissions.append(f"the button {name}")
    return buttons


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _fold(name: str) -> str:
    return name.lower().replace("_", "")
