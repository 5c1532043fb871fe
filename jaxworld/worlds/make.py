"""`jw.make` and its options.

The signature and the docstring of `make` are the only declaration of the options. `OPTIONS` is read from them, and the
command line's flags and a training config's [world] table are generated from `OPTIONS`. So to add an option, add a key
to a table of `WorldSpec`, and a parameter of the same name to `make`, with a line under `Args:`.
"""

import dataclasses
import inspect
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from jaxworld.config.tables import merge
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, suggest_name
from jaxworld.validation import as_resolution
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.generators.own_grids import GeneratedGrids, read_grids
from jaxworld.worlds.recorded_files import FILE_OPTIONS, resolve_recorded_name, shareable_names
from jaxworld.worlds.sources import open_source, resolve_wad_paths
from jaxworld.worlds.spec import (
    MAX_GENERATED_LEVELS,
    MAX_LEVELS,
    MAX_TEXTURE_POOL,
    MAX_WADS,
    OPTION_SYNONYMS,
    Source,
    WorldSpec,
    validate_world_tables,
)

DEFAULT_RESOLUTION = (120, 160)

# `World.options` holds the text of the grids, so that a recording can make its world again, unless it is too long.
_MAX_STORED_GRIDS = 3_000_000  # characters
_OMITTED_GRIDS = {"omitted": "too long"}

# For each option that takes an iterable, the most items that are read from it
_MAX_ITEMS = {
    "wad": MAX_WADS,
    "map": MAX_LEVELS,
    "levels": MAX_GENERATED_LEVELS,
    "textures": MAX_TEXTURE_POOL,
    "biomes": MAX_TEXTURE_POOL,
}


# The string in each `Annotated` is the table of a world file in which the option sets the key of its name.
def make(
    source: str | os.PathLike[str],
    *,
    wad: Annotated[str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None, "terrain"] = None,
    map: Annotated[str | Iterable[str] | None, "terrain"] = None,
    levels: Annotated[int | Iterable[int] | None, "terrain"] = None,
    grid: Annotated[str | Iterable[str] | Callable[..., Any] | None, "terrain"] = None,
    legend: Annotated[dict[str, dict[str, Any]] | None, "terrain"] = None,
    size: Annotated[int | None, "terrain"] = None,
    doors: Annotated[int | None, "terrain"] = None,
    resolution: tuple[int, int] = DEFAULT_RESOLUTION,
    monsters: Annotated[bool | None, "terrain"] = None,
    players: Annotated[int | None, "episode"] = None,
    bots: Annotated[int | None, "episode"] = None,
    skill: Annotated[int | None, "episode"] = None,
    specials: Annotated[bool | None, "terrain"] = None,
    voxels: Annotated[bool | float | None, "terrain"] = None,
    biomes: Annotated[str | Iterable[str] | None, "terrain"] = None,
    textures: Annotated[bool | Iterable[str | int] | None, "terrain"] = None,
    iwad: Annotated[str | os.PathLike[str] | None, "terrain"] = None,
    weapon: Annotated[bool | None, "view"] = None,
    crosshair: Annotated[bool | None, "view"] = None,
    greyscale: Annotated[bool | None, "view"] = None,
    status_bar: Annotated[bool | None, "view"] = None,
    combat: Annotated[bool | None, "episode"] = None,
    slots: Annotated[int | None, "episode"] = None,
    softness: Annotated[float | None, "gradients"] = None,
    float_textures: Annotated[bool | None, "gradients"] = None,
    ignore_scripts: bool = False,
    **unknown: Any,
) -> World:
    """Makes a world from a built-in name or a file.

    Each option overrides a key of the world's file. An option left as None keeps the world's own setting.

    Args:
        source: A built-in name such as "maze", "freedoom2/MAP01" or "doom/basic", or a .wad, .cfg, .vox or .toml file.
        wad: The WAD that a .cfg plays, in place of any that it names, or several, which become levels 0, 1 and so on.
        map: One map of a WAD, or several, which become levels 0, 1 and so on.
        levels: The numbers of the levels to generate, or to take from `grid`. A single number means that many, from 0.
        grid: Levels of your own, as text grids: one, any iterable of them, or a function that returns the grid for a
            level's number. If its parameter is called `rng`, it gets a NumPy generator that is seeded with the number.
        legend: What the characters of the grids mean, as in a world file.
        size: The rooms along a side of a generated maze, or the blocks along a side of a landscape.
        doors: How many locked doors each generated maze has, each with its key.
        resolution: The height and width of a frame, in pixels. It does not change the field of view.
        monsters: Place the map's own monsters. Without them, a bare map has no combat.
        players: How many players share the world. Each has an action, a view and a reward.
        bots: How many further players the built-in bot controls.
        skill: The difficulty, from 1 to 5. It decides which things are placed, and how hard monsters hit.
        specials: Simulate doors, lifts, teleports, exits, changing lights and animated textures.
        voxels: Turn a sector map into voxels. In Python or a config, a number also sets their size in units.
        biomes: The biomes that a landscape of blocks may have, such as "desert".
        textures: Randomise the textures at each reset (domain randomisation). They are drawn from the world's default
            pool, or from a list of texture names and numbers of generated textures.
        iwad: Where to find the pictures that a WAD lacks: "freedoom1", "freedoom2" or a path.
        weapon: Draw the weapon in hand.
        crosshair: Draw a crosshair.
        greyscale: Render in shades of grey, with three equal channels.
        status_bar: Draw Doom's status bar.
        combat: Simulate combat. Without it, nothing acts or is hurt, and only keys are picked up.
        slots: The capacity for each kind that rules spawn and for each delayed rule, in place of the estimate.
        softness: The width, in units, of the surrogate gradients of pickups, hits and rules' conditions; 0 for none.
        float_textures: Put the colours of all pictures in `world.params`, for gradients through smooth frames.
        ignore_scripts: Load a task without its scripts and anything else in it that is not simulated.
        **unknown: Any other keyword is an error, whose message names the option that was probably meant.

    Returns:
        The world, ready for `world.reset`.

    Raises:
        JaxworldValueError: If an option or the content of a file is wrong. The message gives the file and the line.
        JaxworldFileNotFoundError: If a file does not exist.
        JaxworldError: If the world needs the `doom` extra, and that is not installed.
    """
    arguments = dict(locals())
    options = {name: arguments[name] for name in OPTIONS}
    return assemble(*open_with_options(source, options | unknown)).world


class Option(NamedTuple):
    """One keyword argument of `jw.make`."""

    name: str
    types: tuple[Any, ...]  # the members of its union without None, such as (int, Iterable[int])
    table: str | None  # of a world file; None for `ignore_scripts`, a top-level key, and `resolution`, which is no key
    help: str

    @property
    def spec_default(self) -> Any:
        """The value of its key in a world file that does not set it."""
        defaults = WorldSpec()
        return getattr(getattr(defaults, self.table) if self.table else defaults, self.name)


def _read_options() -> dict[str, Option]:
    """Reads the options from the signature and the docstring of `make`."""
    # An entry under `Args:` is indented by four spaces, and continues on lines that are indented by eight.
    entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(make) or "", re.MULTILINE)
    help_texts = {name: " ".join(text.split()) for name, text in entries}
    options = {}
    for name, parameter in inspect.signature(make).parameters.items():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        if get_origin(parameter.annotation) is Annotated:
            union, table = get_args(parameter.annotation)
            types = tuple(member for member in get_args(union) if member is not NoneType)
        else:
            table = None
            types = (parameter.annotation,)
        options[name] = Option(name, types, table, help_texts.get(name, ""))
    return options


OPTIONS = _read_options()


def open_with_options(
    source: Any, options: Mapping[str, Any], tables: Mapping[str, Any] | None = None
) -> tuple[Source, tuple[int, int]]:
    """Returns the validated source and the resolution for `jw.make(source, **options)`, without building the world.

    `tables`, in the shape of a world file, override the source, and the options override those.
    """
    name = _to_python(source)
    if not isinstance(name, str):
        raise JaxworldValueError(f'the source must be a name such as "maze" or the path of a file, not {source!r}')
    for option in options:
        if option not in OPTIONS:
            raise JaxworldValueError(f"unknown option {option!r}. {_unknown_option_advice(option)}")

    options = {option: value for option, value in options.items() if value is not None}
    resolution = options.pop("resolution", DEFAULT_RESOLUTION)
    resolution = as_resolution(resolution.tolist() if hasattr(resolution, "tolist") else resolution)

    grid_maker = ""
    if "grid" in options:
        options = _with_grids_as_text(options, name)
        grid_maker = options["grid"].maker if isinstance(options["grid"], GeneratedGrids) else ""
    overrides = options_to_tables(options, name)
    typed_files = {key: overrides["terrain"][key] for key in options if key in FILE_OPTIONS}
    for key, value in typed_files.items():
        overrides["terrain"][key] = resolve_wad_paths(value, Path(), f"{name}: `{key}`")
    if not overrides.get("ignore_scripts"):  # False is the default, so it must not override the file
        overrides.pop("ignore_scripts", None)
    opened = open_source(name, merge(dict(tables or {}), overrides))
    shareable = _shareable_options(opened.spec, options, typed_files)
    return dataclasses.replace(opened, options=shareable, grid_maker=grid_maker), resolution


def _with_grids_as_text(options: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Runs a generator of grids. `levels` is read first, since the generator needs it and it may be an iterator."""
    options = dict(options)
    if isinstance(options["grid"], dict) and options["grid"].keys() == _OMITTED_GRIDS.keys():
        raise JaxworldValueError(f"its grids had more than {_MAX_STORED_GRIDS:,} characters, so they were not stored")
    if "levels" in options:
        options["levels"] = options_to_tables({"levels": options["levels"]}, where)["terrain"]["levels"]
    options["grid"] = read_grids(options["grid"], options.get("levels"))
    return options


def options_to_tables(options: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Validates options, and returns them in the shape of a world file.

    Args:
        options: Options of `jw.make` other than `resolution`. None of them may be None.
        where: What an error's message begins with.
    """
    tables: dict[str, Any] = {}
    for name, value in options.items():
        value = _to_python(value)
        if name in _MAX_ITEMS:
            value = _iterable_to_list(name, value)
        if name == "levels" and (callable(value) or (isinstance(value, list) and any(map(_is_grid, value[:1])))):
            raise JaxworldValueError(f"{where}: `levels` takes numbers. Pass levels of your own as `grid`.")
        if name == "biomes" and isinstance(value, str):
            value = [value]
        if table := OPTIONS[name].table:
            tables.setdefault(table, {})[name] = value
        else:
            tables[name] = value
    return validate_world_tables(tables, lambda key: where)


def _is_grid(value: Any) -> bool:
    return isinstance(value, str) and "\n" in value


def _unknown_option_advice(name: str) -> str:
    ours = OPTION_SYNONYMS.get(name)
    if ours is None:
        return suggest_name(name, OPTIONS)
    return f"Here it is called `{ours}`." if ours in OPTIONS else ours


def _shareable_options(spec: WorldSpec, options: Mapping[str, Any], typed_files: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options as the spec normalised them: JSON values that name no folder of this machine."""
    values = {}
    for name in sorted(options):
        if table := OPTIONS[name].table:
            values[name] = getattr(getattr(spec, table), name)
    for name, typed in typed_files.items():
        if isinstance(typed, list) or values[name] not in GAMES:
            values[name] = shareable_names(typed)
    if "legend" in values:
        values["legend"] = {
            symbol: values["legend"][symbol].model_dump(exclude_unset=True) for symbol in options["legend"]
        }
    if "grid" in values and len(json.dumps(values["grid"])) > _MAX_STORED_GRIDS:
        values["grid"] = _OMITTED_GRIDS
    if len(levels := values.get("levels", ())) > MAX_LEVELS:  # so many are always a range
        values["levels"] = {"start": levels[0], "stop": max(levels) + 1, "step": levels[1] - levels[0]}
    if options.get("ignore_scripts"):
        values["ignore_scripts"] = True
    return values


def _to_python(value: Any) -> Any:
    """Converts a NumPy or JAX scalar to a number, and a path or a name from a recording to a plain string."""
    if isinstance(value, str):
        return resolve_recorded_name(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.item() if getattr(value, "shape", None) == () else value


def _iterable_to_list(option: str, value: Any) -> Any:
    """Converts an array or another iterable to a list, and returns any other value as it is."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        return value
    # Only one item past the limit is read, since an iterable may have no end.
    max_items = _MAX_ITEMS[option]
    if hasattr(value, "tolist"):
        value = value[: max_items + 1].tolist()  # type: ignore[index]
    items = list(itertools.islice(value, max_items + 1))
    if len(items) > max_items:
        raise JaxworldValueError(f"`{option}` has too many items; the limit is {max_items:,}")

    items = [_to_python(item) for item in items]
    if isinstance(value, set | frozenset):
        # A set's order differs between processes, and the order of levels is part of a world.
        items.sort(key=lambda item: (len(str(item)), str(item)))
    return items
