"""Reads an environment's world and observations from its source, the source's .cfg and the keywords it was given.

As in ViZDoom's wrapper, any key of a .cfg can be a keyword, which overrides the file.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from jaxworld.core.world import World
from jaxworld.envs.observations import ObservationSpec
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.render.sectors.automap import AUTOMAP_MODES, AutomapStyle
from jaxworld.worlds.formats.cfg import (
    DEFAULT_SCREEN,
    Setting,
    is_cfg_key,
    parse_resolution,
    parse_switch,
    read_keyword_tables,
    read_settings,
)
from jaxworld.worlds.make import OPTIONS, open_with_options
from jaxworld.worlds.spec import Source
from jaxworld.worlds.task_files import find_vizdoom_config

_SCREEN_FORMATS = (
    "RGB24", "GRAY8", "CRCGCB", "CBCGCR", "BGR24", "RGBA32", "ARGB32", "BGRA32", "ABGR32", "DOOM_256_COLORS8",
)  # fmt: skip
_MISSING_BUFFERS = {"audio_buffer_enabled": "sound", "notifications_buffer_enabled": "messages"}


class EnvSettings(NamedTuple):
    """What an environment is made from."""

    source: Source | World  # a world only if the user had made it
    observations: ObservationSpec  # with the game variables as the user spelt them
    variables_place: str  # the file or the option that lists those, for messages


def read_env_settings(source: Any, game_variables: Any, options: Mapping[str, Any]) -> EnvSettings:
    """Reads an environment's settings, without building its world.

    Args:
        source: A world, or a name or a file for `jw.make`.
        game_variables: The names of the game variables, or None for those of the .cfg.
        options: Options of `jw.make` and keys of a .cfg. If both set the same thing, the option wins.
    """
    if source is None:
        raise JaxworldValueError(
            'this id needs a source, as in gymnasium.make("jaxworld/World-v0", source="game.toml")'
        )
    make_options = {name: value for name, value in options.items() if name in OPTIONS or not is_cfg_key(name)}
    keywords = {name: _as_cfg_text(value) for name, value in options.items() if name not in make_options}
    cfg_path = find_vizdoom_config(source) if isinstance(source, str | os.PathLike) else None
    settings = read_settings(cfg_path, keywords)
    _refuse_missing_buffers(settings)
    screen_format = _read_choice(settings, "screen_format", _SCREEN_FORMATS)

    if isinstance(source, World):
        _refuse_changes(source, make_options, keywords)
        resolution = source.resolution
        is_grey = False
    else:
        if make_options.get("resolution") is None:
            default = DEFAULT_SCREEN if cfg_path else None
            screen = settings.get("screen_resolution")
            make_options["resolution"] = default if screen is None else parse_resolution(screen)
        source, resolution = open_with_options(source, make_options, read_keyword_tables(keywords))
        is_grey = screen_format == "GRAY8" and source.spec.view.greyscale

    names, variables_place = _list_game_variables(game_variables, settings)
    observations = ObservationSpec(
        resolution=resolution,
        channels=1 if is_grey else 3,  # ViZDoom's wrapper turns every other format into RGB24
        has_depth=_read_switch(settings, "depth_buffer_enabled"),
        has_labels=_read_switch(settings, "labels_buffer_enabled"),
        automap=_read_automap(settings, is_grey),
        game_variables=names,
    )
    return EnvSettings(source, observations, variables_place)


def _as_cfg_text(value: Any) -> str:
    """Writes a keyword's value as a .cfg would. It may be a list, or one of ViZDoom's enums."""
    if isinstance(value, list | tuple):
        return " ".join(map(_as_cfg_text, value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(getattr(value, "name", value)).strip().removeprefix("{").removesuffix("}")


def _refuse_missing_buffers(settings: Mapping[str, Setting]) -> None:
    for key, content in _MISSING_BUFFERS.items():
        if _read_switch(settings, key):
            raise JaxworldValueError(
                f"{settings[key].place}: {key} is on, and jaxworld simulates no {content}. "
                f"To play without that observation, pass {key}=False."
            )


def _refuse_changes(world: World, make_options: Mapping[str, Any], keywords: Mapping[str, str]) -> None:
    """Raises if an option or a keyword would change a world that is already made."""
    if make_options:
        raise JaxworldValueError(
            f"{world.name} is already made, so pass {join_names(make_options)} to jw.make instead."
        )
    for name, text in keywords.items():
        if read_keyword_tables({name: text}) or "screen_resolution" in read_settings(None, {name: text}):
            raise JaxworldValueError(
                f"{world.name} is already made, so {name} cannot change it. Pass its name or its file as the source."
            )


def _read_switch(settings: Mapping[str, Setting], key: str, default: bool = False) -> bool:
    return parse_switch(settings[key]) if key in settings else default


def _read_choice(settings: Mapping[str, Setting], key: str, choices: tuple[str, ...]) -> str:
    """Returns the value of a key that names one of ViZDoom's constants. The first choice is the default."""
    return match_name(settings[key].text, choices, key, settings[key].place) if key in settings else choices[0]


def _read_automap(settings: Mapping[str, Setting], is_grey: bool) -> AutomapStyle | None:
    if not _read_switch(settings, "automap_buffer_enabled"):
        return None
    return AutomapStyle(
        mode=_read_choice(settings, "automap_mode", AUTOMAP_MODES),
        rotates=_read_switch(settings, "automap_rotate"),
        has_textures=_read_switch(settings, "automap_render_textures", default=True),
        greyscale=is_grey,
    )


def _list_game_variables(names: Any, settings: Mapping[str, Setting]) -> tuple[tuple[str, ...], str]:
    """Returns the names of the game variables to observe, and the place that lists them."""
    if names is not None:
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise JaxworldValueError(f'game_variables must be a list such as ["HEALTH", "AMMO2"], not {names!r}')
        return tuple(str(getattr(name, "name", name)) for name in names), "game_variables"
    setting = settings.get("available_game_variables")
    if setting is None:
        return (), ""
    # ViZDoom keeps only the first of two equal names.
    return tuple(dict.fromkeys(setting.text.replace(",", " ").upper().split())), setting.place
