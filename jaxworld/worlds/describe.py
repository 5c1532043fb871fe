"""What a world holds, and what in its files is not simulated."""

import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxworld.core.memory import tree_bytes
from jaxworld.core.world import World
from jaxworld.worlds.assemble import Assembly, assemble
from jaxworld.worlds.levels import Level
from jaxworld.worlds.options import open_with_options
from jaxworld.worlds.spec import KindSpec

_GIFTS = ("weapon", "ammo", "key", "powerup")
# Each tells from a kind's name and spec whether it is drawn but does less than in the game.
_INERT: dict[str, Callable[[str, KindSpec], bool]] = {
    "attacks of these monsters, which stand still": lambda name, kind: kind.category == "monster" and not kind.hunts,
    "these items, which give nothing": lambda name, kind: kind.category in _GIFTS and not kind.gives,
    "explosions of barrels": lambda name, kind: "barrel" in (name, kind.inherits),
}


def describe(source: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Facts about the world that `jw.make(source, **options)` makes, as plain JSON values."""
    made = assemble(*open_with_options(source, options))
    world, spec = made.world, made.cast.source.spec
    triangles = np.diff(made.plan.first_cell).tolist()
    return {
        "name": world.name,
        "description": spec.description,
        "fingerprint": world.fingerprint,
        "levels": list(world.levels),
        "maps": [_map(made, *parts) for parts in zip(world.levels, made.levels, triangles, strict=True)],
        "players": world.players,
        "slots": world.kinds.pool_ends[-1],
        "state_bytes": state_bytes(world),
        "buttons": list(world.buttons),
        "stages": list(world.stages),
        "params": {name: float(str(np.asarray(value))) for name, value in world.params.items() if not value.ndim},
        "repairs": _notes(made, lambda level: level.facts.get("repairs", [])),
        "missing_pictures": made.missing_pictures,
        "not_simulated": _notes(made, lambda level: level.unsimulated) + _inert(made),
    }


def state_bytes(world: World) -> int:
    """The size of one state, found without compiling."""
    return tree_bytes(jax.eval_shape(lambda world: world.reset(jax.random.key(0)), world))


def _map(made: Assembly, number: int, level: Level, triangles: int) -> dict[str, Any]:
    generator = made.cast.source.spec.terrain.generator
    return {
        "level": number,
        "name": level.facts.get("map", f"{generator} {number}" if generator else "grid"),
        "format": level.facts.get("format", "generated" if generator else "text"),
        "lines": len(level.layout.lines.ends),
        "sectors": len(level.layout.sectors.floor),
        "triangles": triangles,
        "things": dict(Counter(thing.kind for thing in level.things).most_common()),
    }


def _notes(made: Assembly, of: Callable[[Level], Any]) -> list[str]:
    several = len(made.levels) > 1
    return [f"{level.facts['map']}: {note}" if several else note for level in made.levels for note in of(level)]


def _inert(made: Assembly) -> list[str]:
    """A file's own kinds are left out: its rules may well give them their behaviour."""
    spec = made.cast.source.spec
    kinds = {
        name: kind for name, kind in made.cast.kinds.items() if name not in spec.kinds or spec.kinds[name].inherits
    }
    notes = [
        f"{what}: {', '.join(names)}"
        for what, applies in _INERT.items()
        if (names := [name for name, kind in kinds.items() if applies(name, kind)])
    ]
    notes += ["animated and scrolling textures"] * bool(spec.terrain.wad)
    return notes + ["combat, pickups and damaging floors, as `combat` is off"] * (not spec.episode.combat)
