"""Reads a ViZDoom .cfg as the tables of a world file."""

import dataclasses
import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.config.files import existing, find_file, locate, read_text
from jaxworld.config.layers import Layer
from jaxworld.config.validation import check_tables
from jaxworld.core.action import BUTTONS
from jaxworld.errors import JaxworldValueError, warn
from jaxworld.worlds.formats.wad.tables import omission_table
from jaxworld.worlds.spec import Key

MAX_LINES = 4096  # apart from blank ones and comments

# What each key sets in a world file. Of two keys that set the same thing, the later wins.
_TARGETS = {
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
_KEYS = {key.replace("_", ""): key for key in _TARGETS}
_BUTTONS = {button.replace("_", ""): button for button in BUTTONS}
_FREE_GAMES = {"freedoom1.wad": "freedoom1", "freedoom2.wad": "freedoom2"}
_KILL_RULE = {"name": "kill_reward", "each": "monster", "when": "died(self)", "then": "reward(kill_reward)"}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_SETTING = re.compile(r"(\w+)\s*(\+?=)\s*(.*)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


class _Setting(NamedTuple):
    key: str
    appends: bool
    text: str
    place: str
    is_commented: bool  # on the same line


class _Leftovers(NamedTuple):
    """What a file has that does nothing here."""

    harmless: list[str]
    omissions: list[str]  # that change play in ViZDoom


def read_cfg(path: Path, quiet: bool = False) -> Layer:
    """Unless `quiet`, one warning names everything in the file that is ignored and does not change play."""
    left = _Leftovers([], [])
    settings = _last_settings(path, left)
    tables: dict[str, Any] = {"terrain": {}, "episode": {"start_tick": 1}, "view": {}, "params": {}}
    places: dict[Key, str] = {}
    for (table, name), setting in settings.items():
        tables[table][name] = _value(setting, path.parent, left)
        places[table, name] = setting.place
    if tables["params"].get("kill_reward"):
        tables["rules"] = [dict(_KILL_RULE)]
    else:
        del tables["params"]

    terrain = tables["terrain"]
    if terrain.get("wad"):
        terrain.setdefault("map", "MAP01")
        if Path(game := terrain.get("iwad", "")).name.lower() == "doom2.wad" and not existing(Path(game)):
            terrain["iwad"] = "freedoom2"
            left.harmless.append("doom_game_path (doom2.wad is not there, so Freedoom's pictures stand in)")
    else:
        terrain["wad"] = terrain.setdefault("iwad", "freedoom2")
        places["terrain", "wad"] = places.get(("terrain", "iwad"), str(path))
    layer = Layer(tables, places)
    layer = Layer(check_tables(tables, lambda key: layer.where(key, str(path))), places)
    if left.harmless and not quiet:
        warn(f"{path}: these have no effect in jaxworld: {', '.join(dict.fromkeys(left.harmless))}.")
    omitted = "; ".join(dict.fromkeys(left.omissions))
    return dataclasses.replace(layer, omissions=(f"{path.name} has {omitted}",) if omitted else ())


def listed_values(path: Path) -> dict[str, str]:
    """The text of each setting that jaxworld reads, by its key."""
    return {setting.key: setting.text for setting in _last_settings(path, _Leftovers([], [])).values()}


def listed_variables(path: Path) -> list[str]:
    """The names under `available_game_variables`."""
    names: list[str] = []
    for setting in _settings(path, []):
        if _bare(setting.key) == "availablegamevariables":
            names = names * setting.appends + setting.text.replace(",", " ").split()
    return names


def _last_settings(path: Path, left: _Leftovers) -> dict[tuple[str, str], _Setting]:
    settings: dict[tuple[str, str], _Setting] = {}
    written = list(_settings(path, left.harmless))
    if not written:
        raise JaxworldValueError(f"{path}: no line has the form `key = value`, so this is not a ViZDoom .cfg.")
    rewards = {_bare(name) for name in omission_table()["cfg"]["rewards"]}
    for setting in written:
        if _bare(setting.key) in rewards:
            left.omissions.extend([setting.key] * (not re.fullmatch(r"[-+]?0*\.?0*", setting.text)))
            continue
        if (key := _KEYS.get(_bare(setting.key))) is None:
            near = difflib.get_close_matches(_bare(setting.key), _KEYS, n=1, cutoff=0.85)
            left.harmless.append(setting.key + (f" (did you mean {_KEYS[near[0]]}?)" if near else ""))
            continue
        if setting.appends and key not in ("available_buttons", "game_args"):
            raise JaxworldValueError(f"{setting.place}: {key} is not a list, so it takes `=` and not `+=`")
        if setting.is_commented and key not in ("available_buttons", "game_args"):
            left.omissions.append(
                f"a comment after the value of {key}, for which ViZDoom ignores the value (give it a line of its own)"
            )
        earlier = settings.get(_TARGETS[key])
        text = f"{earlier.text} {setting.text}" if earlier and setting.appends else setting.text
        settings[_TARGETS[key]] = setting._replace(key=key, text=text)
    return settings


def _settings(path: Path, ignored: list[str]) -> Iterator[_Setting]:
    whole = read_text(path).split("\n")
    stripped = (_COMMENT.sub("", line).strip() for line in whole)
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line][::-1]
    if len(lines) > MAX_LINES:
        raise JaxworldValueError(f"{path}: the file has {len(lines):,} lines of settings; the limit is {MAX_LINES:,}.")
    while lines:
        number, line = lines.pop()
        if not (found := _SETTING.fullmatch(line)):
            ignored.append(f"line {number} (it is not `key = value`)")
            continue
        key, operator, text = found.groups()
        if not text and lines and lines[-1][1].startswith("{"):
            text = lines.pop()[1]
        if text.startswith("{"):
            parts = [text[1:]]
            while "}" not in parts[-1]:
                if not lines or "=" in lines[-1][1]:
                    raise JaxworldValueError(f"{path}, line {number}: the list of {key} has no closing }}")
                parts.append(lines.pop()[1])
            text = " ".join(parts).partition("}")[0]
        is_commented = bool(_COMMENT.search(whole[number - 1]))
        yield _Setting(key, operator == "+=", text.strip().strip(_QUOTES), f"{path}, line {number}", is_commented)


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def _value(setting: _Setting, folder: Path, left: _Leftovers) -> Any:
    key, text = setting.key, setting.text
    match key:
        case "doom_scenario_path":
            return text and str(find_file(text.replace("\\", "/"), folder, setting.place))
        case "doom_game_path":
            return _game(text, folder)
        case "doom_map":
            return text
        case "game_args":
            arguments = [argument.strip() for argument in re.split(r"\s(?=[-+][A-Za-z])", text) if argument.strip()]
            for argument in [argument for argument in arguments if argument.lower() != "-nomonsters"]:
                is_harmless = argument.lower().startswith(tuple(omission_table()["harmless"]["arguments"]))
                (left.harmless if is_harmless else left.omissions).append(f"game_args {argument}")
            return "-nomonsters" not in map(str.lower, arguments)
        case "available_buttons":
            words = text.replace(",", " ").split()
            left.omissions.extend(f"the button {word}" for word in words if _bare(word) not in _BUTTONS)
            return [_BUTTONS[_bare(word)] for word in words if _bare(word) in _BUTTONS]
        case "screen_format":
            left.harmless.extend([f"screen_format {text}"] * (text.upper() not in ("GRAY8", "RGB24")))
            return text.upper() == "GRAY8"
        case "render_weapon" | "render_crosshair":
            if text.lower() not in _TRUTHS:
                raise JaxworldValueError(f"{setting.place}: {key} must be true or false, not {text!r}")
            return _TRUTHS[text.lower()]
    try:
        number = -float(text) if key == "death_reward" else float(text)
    except ValueError:
        raise JaxworldValueError(f"{setting.place}: {key} must be a number such as 3 or -0.5, not {text!r}") from None
    return int(number) if number.is_integer() else number


def _game(written: str, folder: Path) -> str:
    """A game that is missing and is not Freedoom is refused only when it is opened, as `iwad=` may replace it."""
    path = locate(written.replace("\\", "/"), folder)
    if not written:
        return "freedoom2"
    return str(existing(path) or _FREE_GAMES.get(path.name.lower(), path))
