"""Reads a ViZDoom .cfg as the tables of a world file."""

import copy
import difflib
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.config.files import expand_path, find_file, find_ignoring_case, read_text
from jaxworld.config.tables import KeyPath, find_place
from jaxworld.core.action import BUTTONS, DELTA_BUTTONS, KEY_BITS
from jaxworld.errors import JaxworldValueError, warn
from jaxworld.stages.player.rewards import REWARD_KEYS
from jaxworld.worlds.formats.game_args import parse_game_args
from jaxworld.worlds.formats.world_file import Layer
from jaxworld.worlds.spec import RuleSpec, WorldSpec, validate_world_tables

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
    "item_reward": ("episode", "item_reward"),
    "secret_reward": ("episode", "secret_reward"),
    "frag_reward": ("episode", "frag_reward"),
    "hit_reward": ("episode", "hit_reward"),
    "hit_taken_penalty": ("episode", "hit_taken_penalty"),
    "hit_taken_reward": ("episode", "hit_taken_penalty"),
    "damage_made_reward": ("episode", "damage_made_reward"),
    "damage_taken_penalty": ("episode", "damage_taken_penalty"),
    "damage_taken_reward": ("episode", "damage_taken_penalty"),
    "health_reward": ("episode", "health_reward"),
    "armor_reward": ("episode", "armour_reward"),
    "episode_timeout": ("episode", "timeout"),
    "episode_start_time": ("episode", "start_tick"),
    "available_buttons": ("episode", "buttons"),
    "render_weapon": ("view", "weapon"),
    "render_crosshair": ("view", "crosshair"),
    "render_hud": ("view", "status_bar"),
    "render_effects_sprites": ("view", "splashes"),
    "render_screen_flashes": ("view", "flashes"),
    "screen_format": ("view", "greyscale"),
    "screen_resolution": ("view", "screen"),
}
DEFAULT_SCREEN = (240, 320)  # ViZDoom's
_PICTURE_KEYS = ("render_hud", "render_effects_sprites", "render_screen_flashes", "screen_resolution")
_LIST_KEYS = ("available_buttons", "game_args")
# The environments read these keys, or they concern only ViZDoom's window and process.
_QUIET_KEYS = (
    "available_game_variables", "depth_buffer_enabled", "labels_buffer_enabled",
    "automap_buffer_enabled", "window_visible", "mode", "ticrate", "console_enabled", "sound_enabled",
    "render_all_frames", "vizdoom_path", "audio_buffer_size", "audio_sampling_rate", "notifications_buffer_size",
    "automap_mode", "automap_rotate", "automap_render_textures",
)  # fmt: skip
# The value that jaxworld always has
_FIXED_SWITCHES = {
    "render_corpses": True,
    "render_decals": False,
    "render_particles": False,
    "render_messages": False,
    "render_minimal_hud": False,
    "objects_info_enabled": False,
    "sectors_info_enabled": False,
}
_MISSING_BUFFERS = {
    "audio_buffer_enabled": "there is no sound",
    "notifications_buffer_enabled": "there are no messages",
}
_FROM_GAME_ARGS = ", in game_args"  # ends the place of a key that they set
# ViZDoom ignores letter case and underscores, so these three are indexed by the result of `_fold`.
_KEY_BY_FOLDED = {key.replace("_", ""): key for key in _WORLD_KEYS}
_OTHER_KEY_BY_FOLDED = {key.replace("_", ""): key for key in (*_QUIET_KEYS, *_FIXED_SWITCHES, *_MISSING_BUFFERS)}
_BUTTON_BY_FOLDED = {button.replace("_", ""): button for button in BUTTONS}
_GAME_BY_FILE = {"freedoom1.wad": "freedoom1", "freedoom2.wad": "freedoom2"}
_KILL_RULE: dict[str, Any] = {
    "name": "kill_reward",
    "each": "monster",
    "when": "died(self)",
    "then": "reward(kill_reward)",
}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_TALL_PIXEL_SCREENS = ((200, 320), (400, 640))  # Doom's own, which filled a 4:3 monitor
_RESOLUTION = re.compile(r"RES_?(\d{1,5})X(\d{1,5})", re.IGNORECASE)
_SETTING = re.compile(r"(\w+)\s*(\+?=)\s*(.*)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


class Setting(NamedTuple):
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
    has_minimal_hud: bool = False
    omissions: list[str] = field(default_factory=list)  # these would change play in ViZDoom


def read_cfg(path: Path, quiet: bool = False, has_other_wad: bool = False) -> Layer:
    """Reads a .cfg. Unless `quiet` is set, it warns of what is lost and does not change play."""
    ignored = _Ignored()
    tables: dict[str, Any] = {"terrain": {}, "episode": {"start_tick": 1}, "movement": {}, "view": {}, "params": {}}
    places: dict[KeyPath, str] = {}
    for (table, name), setting in _effective_settings(path, ignored).items():
        is_replaced = has_other_wad and name == "wad"  # so the file need not exist
        tables[table][name] = setting.text if is_replaced else _parse_value(setting, path.parent, ignored)
        places[table, name] = setting.place
    tables["view"].setdefault("screen", list(DEFAULT_SCREEN))
    _derive_aspect_ratio(tables["view"])
    if ignored.has_minimal_hud:  # it takes the status bar's place, and leaves the view whole
        tables["view"]["status_bar"] = False
    _apply_game_args(tables, places, ignored)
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


def without_game_rules(layer: Layer) -> Layer:
    """Removes what `game_args` have set, other than -nomonsters. `ignore_scripts` leaves that out with the scripts."""
    tables = copy.deepcopy(layer.tables)
    for key, place in layer.places.items():
        if place.endswith(_FROM_GAME_ARGS):
            del tables[str(key[0])][key[1]]
    return Layer(tables, layer.places, layer.omissions)


def fingerprinted_spec(spec: WorldSpec) -> WorldSpec:
    """Returns a spec without the rewards and buttons that its fingerprint must leave out.

    With `ignore_scripts`, jaxworld 0.1 loaded a .cfg without them, and what it stored has that fingerprint.
    """
    if not spec.ignore_scripts:
        return spec
    added_buttons = {*KEY_BITS, *DELTA_BUTTONS} - {f"select_weapon{slot}" for slot in range(1, 10)}
    buttons = [button for button in spec.episode.buttons if button not in added_buttons]
    episode = spec.episode.model_copy(update={**dict.fromkeys(REWARD_KEYS, 0), "buttons": buttons})
    return spec.model_copy(update={"episode": episode})


def with_counted_kills(spec: WorldSpec) -> WorldSpec:
    """Pays a .cfg's `kill_reward` by KILLCOUNT, in place of the rule that `read_cfg` writes for it.

    A world with ACS or DECORATE needs that: a script can remove a monster before the rule sees it die.
    """
    rules = [rule for rule in spec.rules if rule != RuleSpec(**_KILL_RULE)]
    if len(rules) == len(spec.rules):
        return spec
    episode = spec.episode.model_copy(update={"kill_reward": spec.episode.kill_reward + spec.params["kill_reward"]})
    return spec.model_copy(update={"episode": episode, "rules": rules})


def read_raw_settings(path: Path) -> dict[str, str]:
    """Returns the unparsed value of each setting of a .cfg that jaxworld reads, by its key."""
    return {setting.key: setting.text for setting in _effective_settings(path, _Ignored()).values()}


def is_cfg_key(name: str) -> bool:
    """Returns whether a name is a key of a .cfg that jaxworld knows."""
    return _fold(name) in _KEY_BY_FOLDED | _OTHER_KEY_BY_FOLDED


def read_settings(path: Path | None, keywords: Mapping[str, str]) -> dict[str, Setting]:
    """Returns the setting that counts for each known key of a .cfg, if there is one, once `keywords` override it."""
    known = _KEY_BY_FOLDED | _OTHER_KEY_BY_FOLDED
    settings: dict[str, Setting] = {}
    for setting in (*(_parse_settings(path, _Ignored()) if path else ()), *_keyword_settings(keywords)):
        key = known.get(_fold(setting.key))
        if key is None or (setting.has_comment and key not in (*_LIST_KEYS, "available_game_variables")):
            continue  # ViZDoom too ignores a value with a comment after it
        text = f"{settings[key].text} {setting.text}" if setting.appends and key in settings else setting.text
        settings[key] = setting._replace(key=key, text=text)
    return settings


def read_keyword_tables(keywords: Mapping[str, str]) -> dict[str, Any]:
    """Returns what keys of a .cfg set in a world file, when they are given as keywords and not in a file."""
    ignored = _Ignored()
    tables: dict[str, Any] = {"terrain": {}, "episode": {}, "movement": {}, "view": {}, "params": {}}
    places: dict[KeyPath, str] = {}
    for (table, name), setting in _last_settings(_keyword_settings(keywords), ignored).items():
        tables[table][name] = _parse_value(setting, Path(), ignored)
        places[table, name] = setting.place
    _derive_aspect_ratio(tables["view"])
    _apply_game_args(tables, places, ignored)
    if tables["params"]:
        tables["rules"] = [dict(_KILL_RULE)]
    if ignored.omissions:
        raise JaxworldValueError(f"the keywords have {'; '.join(ignored.omissions)}, which jaxworld does not simulate.")
    if ignored.harmless:
        warn(f"these keywords have no effect in jaxworld: {', '.join(ignored.harmless)}.")
    tables = {name: table for name, table in tables.items() if table}
    return validate_world_tables(tables, lambda key: find_place(places, key, "the keywords"))


def parse_switch(setting: Setting) -> bool:
    """Returns the value of a setting that is true or false."""
    if setting.text.lower() not in _BOOLEANS:
        raise JaxworldValueError(f"{setting.place}: {setting.key} must be true or false, not {setting.text!r}")
    return _BOOLEANS[setting.text.lower()]


def parse_resolution(setting: Setting) -> tuple[int, int]:
    """Returns the height and the width that `screen_resolution` names."""
    match = _RESOLUTION.fullmatch(setting.text)
    if match is None:
        raise JaxworldValueError(
            f"{setting.place}: screen_resolution must be a name such as RES_320X240, not {setting.text!r}"
        )
    return int(match[2]), int(match[1])


def _derive_aspect_ratio(view: dict[str, Any]) -> None:
    """Adds the aspect ratio of the screen to a [view] table that has one."""
    if "screen" in view:
        height, width = view["screen"]
        view["aspect_ratio"] = _screen_aspect_ratio((height, width))


def _screen_aspect_ratio(resolution: tuple[int, int]) -> float:
    """Returns the aspect ratio for which ViZDoom draws a screen of this height and width."""
    height, width = resolution
    if resolution in _TALL_PIXEL_SCREENS:
        return 4 / 3
    return min((4 / 3, 16 / 10, 16 / 9), key=lambda ratio: abs(ratio * height - width))


def _keyword_settings(keywords: Mapping[str, str]) -> list[Setting]:
    return [Setting(key, False, text, f"the keyword {key}", False) for key, text in keywords.items()]


def _effective_settings(path: Path, ignored: _Ignored) -> dict[tuple[str, str], Setting]:
    """Returns the last setting for each key of a world file, with `+=` applied and its own key spelt canonically."""
    all_settings = list(_parse_settings(path, ignored))
    if not all_settings:
        raise JaxworldValueError(f"{path}: no line has the form `key = value`, so this is not a ViZDoom .cfg.")
    return _last_settings(all_settings, ignored)


def _last_settings(all_settings: Iterable[Setting], ignored: _Ignored) -> dict[tuple[str, str], Setting]:
    settings: dict[tuple[str, str], Setting] = {}
    for setting in all_settings:
        folded_key = _fold(setting.key)
        key = _KEY_BY_FOLDED.get(folded_key)
        if key is None:
            _note_other_setting(setting, ignored)
            continue
        if setting.has_comment and key in _PICTURE_KEYS:
            ignored.harmless.append(f"{key} (ViZDoom too ignores a value with a comment after it)")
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


def _note_other_setting(setting: Setting, ignored: _Ignored) -> None:
    """Notes a setting that is no key of a world file, unless nothing is lost without it."""
    key = _OTHER_KEY_BY_FOLDED.get(_fold(setting.key))
    value = _BOOLEANS.get(setting.text.lower())
    if key == "render_minimal_hud":
        ignored.has_minimal_hud = bool(value)
    if key in _FIXED_SWITCHES and value != _FIXED_SWITCHES[key]:
        ignored.harmless.append(setting.key)
    elif key in _MISSING_BUFFERS and value:
        ignored.harmless.append(f"{setting.key} ({_MISSING_BUFFERS[key]})")
    elif key is None:
        known = _KEY_BY_FOLDED | _OTHER_KEY_BY_FOLDED
        close_keys = difflib.get_close_matches(_fold(setting.key), known, n=1, cutoff=0.85)
        ignored.harmless.append(setting.key + (f" (did you mean {known[close_keys[0]]}?)" if close_keys else ""))


def _apply_game_args(tables: dict[str, Any], places: dict[KeyPath, str], ignored: _Ignored) -> None:
    """Replaces the text of `game_args`, which stands at terrain.monsters, with the keys that it comes to."""
    if "monsters" not in tables["terrain"]:
        return
    arguments = parse_game_args(tables["terrain"]["monsters"], tables["episode"].get("buttons", ()))
    tables["terrain"]["monsters"] = arguments.has_monsters
    for (table, key), value in arguments.rules.items():
        tables[table][key] = value
        places[table, key] = places["terrain", "monsters"] + _FROM_GAME_ARGS
    ignored.harmless += arguments.harmless
    ignored.omissions += arguments.omissions


def _parse_settings(path: Path, ignored: _Ignored) -> Iterator[Setting]:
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
        yield Setting(key, operator == "+=", text.strip().strip(_QUOTES), place, has_comment)


def _parse_value(setting: Setting, folder: Path, ignored: _Ignored) -> Any:
    """Returns a setting's value as the world file's key takes it."""
    text = setting.text
    match setting.key:
        case "doom_scenario_path":
            return str(find_file(text.replace("\\", "/"), folder, setting.place)) if text else ""
        case "doom_game_path":
            return _parse_game_path(text, folder)
        case "doom_map" | "game_args":
            return text
        case "available_buttons":
            return _parse_buttons(text, ignored)
        case "screen_format":
            if text.upper() == "DOOM_256_COLORS8":
                ignored.harmless.append(f"screen_format {text}")
            return text.upper() == "GRAY8"
        case "screen_resolution":
            return list(parse_resolution(setting))
        case "render_weapon" | "render_crosshair" | "render_hud" | "render_effects_sprites" | "render_screen_flashes":
            return parse_switch(setting)
        case "death_reward" | "hit_taken_reward" | "damage_taken_reward":
            return -_parse_number(setting)
        case _:
            return _parse_number(setting)


def _parse_number(setting: Setting) -> int | float:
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
