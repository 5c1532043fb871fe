"""Finds the ViZDoom task that a world is scored in or compared with, and puts it on the world's own map."""

import contextlib
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, JaxworldWarning, join_names
from jaxworld.rollouts.scripted import has_status_bar
from jaxworld.vizdoom.map_settings import MAP_OPTIONS, MapSettings
from jaxworld.vizdoom.tasks import TaskSettings, read_settings
from jaxworld.worlds.make import make, open_with_options
from jaxworld.worlds.recorded_files import FILE_OPTIONS, find_option_files
from jaxworld.worlds.spec import Source
from jaxworld.worlds.task_files import find_vizdoom_config

WorldSource = str | os.PathLike[str]


def find_task(world: WorldSource, options: Mapping[str, Any]) -> TaskSettings:
    """Returns the .cfg that a source is or extends, with the map and status bar of `jw.make(world, **options)`."""
    settings = read_settings(_require_config(world))
    source = _open_quietly(world, options)
    return settings._replace(map_settings=MapSettings.of(source), status_bar=source.spec.view.status_bar)


def open_world_and_task(
    world: World | WorldSource, config: str | Path | None, options: Mapping[str, Any]
) -> tuple[World, TaskSettings]:
    """Returns a world, and the task to compare it with.

    A `config` is played as it is, so that it shows up a world file's wrong skill or map. Only the options change it.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(world, World) and options:
        raise JaxworldValueError(f"{world.name} is already made, so pass {join_names(options)} to jw.make instead.")
    source = world.name if isinstance(world, World) else world
    settings = read_settings(config or _require_config(source))  # first, so that a mistake in it is reported at once
    if isinstance(world, World):
        options = _recover_options(world, settings.path.parent)
    else:
        world = make(source, **options)

    shared = [name for name in MAP_OPTIONS if name in options or config is None]
    if "wad" in shared:
        shared.append("map")
    if shared:
        settings = settings._replace(map_settings=MapSettings.of(_open_quietly(source, options), shared))
    return world, settings._replace(status_bar=has_status_bar(world))


def _require_config(world: WorldSource) -> Path:
    config = find_vizdoom_config(world)
    if config is None:
        raise JaxworldValueError(
            f"{os.fsdecode(world)}: ViZDoom needs a .cfg. Pass one, a world file that extends one, or a name such as "
            "doom/basic."
        )
    return config


def _open_quietly(world: WorldSource, options: Mapping[str, Any]) -> Source:
    """Reads a source for ViZDoom, to which it does not matter what jaxworld would ignore or refuse."""
    with warnings.catch_warnings(action="ignore", category=JaxworldWarning):
        source, _ = open_with_options(world, {**options, "ignore_scripts": True})
    return source


def _recover_options(world: World, config_folder: Path) -> dict[str, Any]:
    """Returns the options that a world was made with. It may keep only the names of files, so they are looked for."""
    options = json.loads(world.options)
    files = sorted(options.keys() & FILE_OPTIONS)
    if not files:
        return options
    options = find_option_files(options, world.origin, config_folder)
    with contextlib.suppress(JaxworldError), warnings.catch_warnings(action="ignore", category=JaxworldWarning):
        if make(world.name, **options).origin == world.origin:
            return options
    raise JaxworldValueError(
        f"{world.name}: the files that this world was made from are not in the working directory or beside the .cfg. "
        f"Pass its source and its options in place of the world, as in compare({world.name!r}, {files[-1]}=PATH)."
    )
