"""Reports what a world holds, and what in its files is not simulated. `jaxworld info` prints this."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.backend.resources import tree_bytes
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.worlds.build.assemble import Assembly, assemble
from jaxworld.worlds.level import Level
from jaxworld.worlds.make import open_with_options


def describe(source: str | os.PathLike[str] | World, **options: Any) -> dict[str, Any]:
    """Describes the world that `jw.make(source, **options)` makes.

    Args:
        source: A built-in name or a file, as for `jw.make`. It may also be a `World`, such as a loaded one, which no
            longer knows its description, its maps or what is not simulated.
        **options: Any options of `jw.make`.

    Returns:
        Plain JSON values, as `jaxworld info --json` prints them: the world's name, dynamics, fingerprint, maps,
        players, buttons, stages and scalar parameters, the size of a state, the repairs made to its maps, and what is
        not simulated.

    Raises:
        JaxworldError: As `jw.make` does.
    """
    if isinstance(source, World):
        if options:
            raise JaxworldValueError(f"{source.label} is already made, so it is too late for {join_names(options)}")
        return _describe_world(source)
    assembly = assemble(*open_with_options(source, options))
    return _describe_world(assembly.world) | {
        "description": assembly.kind_table.source.spec.description,
        "maps": [_describe_level(assembly, index) for index in range(len(assembly.levels))],
        "repairs": _collect_notes(assembly, lambda level: level.metadata.get("repairs", [])),
        "missing_pictures": assembly.missing_pictures,
        "not_simulated": [
            *assembly.kind_table.source.omissions,
            *_collect_notes(assembly, lambda level: level.unsimulated),
            *_unsimulated_features(assembly),
        ],
    }


def _describe_world(world: World) -> dict[str, Any]:
    """Returns what a world knows of itself. What only its files know is left empty."""
    return {
        "name": world.name,
        "dynamics": world.dynamics,
        "description": "",
        "fingerprint": world.fingerprint,
        "levels": list(world.levels),
        "maps": [],
        "players": world.players,
        "bots": world.seats - world.players,
        "slots": world.kinds.pool_ends[-1],
        "state_bytes": state_bytes(world),
        "buttons": list(world.buttons),
        "stages": list(world.stages),
        # Going through `str` gives a float32's shortest decimal: 0.1, not 0.10000000149.
        "params": {name: float(str(np.asarray(value))) for name, value in world.params.items() if not value.ndim},
        "repairs": [],
        "missing_pictures": [],
        "not_simulated": [],
    }


def state_bytes(world: World) -> int:
    """Returns the size of one state in bytes, without compiling anything."""
    return tree_bytes(jax.eval_shape(lambda world: world.reset(jax.random.key(0)), world))


def _describe_level(assembly: Assembly, index: int) -> dict[str, Any]:
    generator = assembly.kind_table.source.spec.terrain.generator
    number = assembly.world.levels[index]
    level = assembly.levels[index]
    return {
        "level": number,
        "name": _level_name(assembly, index),
        "format": level.metadata.get("format", "generated" if generator else "text"),
        **assembly.terrain_builder.sizes(index),
        "specials": len(level.specials.triggers),
        "things": dict(Counter(thing.kind for thing in level.things).most_common()),
    }


def _level_name(assembly: Assembly, index: int) -> str:
    terrain = assembly.kind_table.source.spec.terrain
    level = assembly.levels[index]
    if len(terrain.wads) > 1:
        return f"{Path(terrain.wads[level.wad_index]).name} {level.metadata['map']}"
    default = f"{terrain.generator} {assembly.world.levels[index]}" if terrain.generator else "grid"
    return str(level.metadata.get("map", default))


def _collect_notes(assembly: Assembly, get_notes: Callable[[Level], Any]) -> list[str]:
    """Gathers the notes of all levels. If there are several levels, each note begins with its map's name."""
    notes = []
    for index, level in enumerate(assembly.levels):
        for note in get_notes(level):
            notes.append(f"{_level_name(assembly, index)}: {note}" if len(assembly.levels) > 1 else note)
    return notes


def _unsimulated_features(assembly: Assembly) -> list[str]:
    """Lists what Doom does and this world does not, whatever the level."""
    spec = assembly.kind_table.source.spec
    notes = []
    if "computer_map" in assembly.kind_table.kinds and "computer_map" not in spec.kinds:
        notes.append("what computer_map shows")
    if spec.terrain.wad and spec.episode.combat:
        notes.append("puffs, blood and the fog of teleports")
    if not spec.episode.combat:
        notes.append("combat, pickups other than keys, and damaging floors, as `combat` is off")
    return notes
