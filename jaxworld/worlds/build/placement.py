"""Puts each level's things into slots."""

from collections.abc import Sequence

import numpy as np

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.spawning import Placements
from jaxworld.worlds.build.terrain import Land
from jaxworld.worlds.level import Level, Spot, Thing


def usable_starts(land: Land, levels: Sequence[Level], kinds: Kinds) -> list[list[Spot]]:
    """Each level's that lie inside it."""
    found = []
    for index, level in enumerate(levels):
        given = np.array([start[:2] for start in level.starts]).reshape(-1, 2)
        xy, cell = land.settle(index, given, np.full(len(given), kinds.radius[0]))
        starts = [start._replace(x=x, y=y) for start, (x, y) in zip(level.starts, xy.tolist(), strict=True)]
        found.append([start for start, inside in zip(starts, cell >= 0, strict=True) if inside])
    return found


def place_things(
    land: Land, levels: Sequence[Level], kinds: Kinds, starts: Sequence[list[Spot]], needs_start: bool, hears: bool
) -> Placements:
    """Things outside the level are left out. Without `needs_start`, a spawn will place the players."""
    shape, seats = (len(levels), kinds.pool_ends[-1]), kinds.pool_ends[Pool.PLAYERS]
    kind, cell, deaf = np.full(shape, -1), np.zeros(shape, int), np.zeros(shape)
    position, yaw = np.zeros((*shape, 3)), np.zeros(shape)
    numbers = {name: number for number, name in enumerate(kinds.names)}
    for index, (level, own) in enumerate(zip(levels, starts, strict=True)):
        if needs_start and len(own) < seats:
            found = f"only {len(own)} starts for {seats} players" if own else "no player start inside its rooms"
            raise JaxworldValueError(
                f"{level.layout.name}: it has {found}. Add one, or place the player from a world file with "
                '[[spawns]] and kind = "player".'
            )
        things = [Thing("player", start) for start in (own + [land.anywhere(index)] * seats)[:seats]] + level.things
        spots, number = np.array([thing.spot for thing in things]), np.array([numbers[thing.kind] for thing in things])
        pools = np.array(kinds.pools)[number]
        xy, cells = land.settle(index, spots[:, :2], np.where(pools <= Pool.ACTORS, kinds.radius[number], 0))
        z = np.where(kinds.hangs[number], -kinds.height[number] - spots[:, 3], spots[:, 3])
        for pool in Pool:
            chosen = np.flatnonzero((pools == pool) & (cells >= 0))
            at = index, kinds.slots(pool).start + np.arange(len(chosen))
            kind[at], yaw[at], cell[at] = number[chosen], spots[chosen, 2], cells[chosen]
            position[at] = np.column_stack([xy, z])[chosen]
            deaf[at] = [things[thing].deaf for thing in chosen]
    attributes = {"deaf": deaf[:, : kinds.pool_ends[Pool.ACTORS]]} if hears else {}
    return from_numpy(Placements)(kind, position, yaw, cell, attributes)
