"""What a world holds, and what in its files is not simulated."""

import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxworld.backend.resources import tree_bytes
from jaxworld.core.world import World
from jaxworld.worlds.build.assemble import Assembly, assemble
from jaxworld.worlds.level import Level
from jaxworld.worlds.options import open_with_options


def describe(source: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Facts about the world that `jw.make(source, **options)` makes, as plain JSON values."""
    made = assemble(*open_with_options(source, options))
    world, spec = made.world, made.cast.source.spec
    return {
        "name": world.name,
        "description": spec.description,
        "fingerprint": world.fingerprint,
        "levels": list(world.levels),
        "maps": [_map(made, index) for index in range(len(made.levels))],
        "players": world.players,
        "bots": world.seats - world.players,
        "slots": world.kinds.pool_ends[-1],
        "state_bytes": state_bytes(world),
        "buttons": list(world.buttons),
        "stages": list(world.stages),
        "params": {name: float(str(np.asarray(value))) for name, value in world.params.items() if not value.ndim},
        "repairs": _notes(made, lambda level: level.facts.get("repairs", [])),
        "missing_pictures": made.missing_pictures,
        "not_simulated": [*made.cast.source.omissions, *_notes(made, lambda level: level.unsimulated), *_inert(made)],
    }


def state_bytes(world: World) -> int:
    """The size of one state, found without compiling."""
    return tree_bytes(jax.eval_shape(lambda world: world.reset(jax.random.key(0)), world))


def _map(made: Assembly, index: int) -> dict[str, Any]:
    generator, number, level = made.cast.source.spec.terrain.generator, made.world.levels[index], made.levels[index]
    return {
        "level": number,
        "name": level.facts.get("map", f"{generator} {number}" if generator else "grid"),
        "format": level.facts.get("format", "generated" if generator else "text"),
        **made.land.sizes(index),
        "specials": len(level.wiring.triggers),
        "things": dict(Counter(thing.kind for thing in level.things).most_common()),
    }


def _notes(made: Assembly, of: Callable[[Level], Any]) -> list[str]:
    several = len(made.levels) > 1
    return [f"{level.facts['map']}: {note}" if several else note for level in made.levels for note in of(level)]


def _inert(made: Assembly) -> list[str]:
    spec, kinds = made.cast.source.spec, made.cast.kinds
    notes = [f"what {name} shows" for name in ("computer_map",) if name in kinds and name not in spec.kinds]
    notes += ["puffs, blood and the fog of teleports"] * bool(spec.terrain.wad and spec.episode.combat)
    return notes + ["combat, pickups other than keys, and damaging floors, as `combat` is off"] * (
        not spec.episode.combat
    )
