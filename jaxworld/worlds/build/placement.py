"""Puts each level's players and things into entity slots."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.monsters.behaviour import DEAF
from jaxworld.stages.spawning import Placements
from jaxworld.worlds.build.terrain import TerrainBuilder
from jaxworld.worlds.level import Level, Spot, Thing


def find_usable_starts(terrain: TerrainBuilder, levels: Sequence[Level], kinds: Kinds) -> list[list[Spot]]:
    """Returns for each level the player starts that lie inside it."""
    usable = []
    for index, level in enumerate(levels):
        xy = np.array([start[:2] for start in level.starts]).reshape(-1, 2)
        xy, cells = terrain.locate(index, xy, np.full(len(xy), kinds.radius[0]))
        located = zip(level.starts, xy.tolist(), cells, strict=True)
        usable.append([start._replace(x=x, y=y) for start, (x, y), cell in located if cell >= 0])
    return usable


def place_things(
    terrain: TerrainBuilder,
    levels: Sequence[Level],
    kinds: Kinds,
    starts: Sequence[list[Spot]],
    needs_starts: bool,
    attribute_slots: Mapping[str, int],
) -> Placements:
    """Assigns a slot to every player and thing of every level. Things outside their level are left out.

    Args:
        terrain: Finds the cells.
        levels: The world's levels.
        kinds: The world's kinds and pools.
        starts: Each level's usable player starts.
        needs_starts: Whether every player needs a start. If not, the world file's spawns will place them.
        attribute_slots: The length of each of the world's attributes. A thing's other attributes are left out.
    """
    shape = (len(levels), kinds.pool_ends[-1])
    kind = np.full(shape, -1)
    position = np.zeros((*shape, 3))
    yaw = np.zeros(shape)
    cell = np.zeros(shape, int)
    names = {DEAF.name, *(name for level in levels for thing in level.things for name in thing.attributes)}
    attributes = {name: np.zeros(shape) for name in sorted(names) if name in attribute_slots}
    kind_indices = {name: index for index, name in enumerate(kinds.names)}
    seats = kinds.pool_ends[Pool.PLAYERS]

    for index, (level, level_starts) in enumerate(zip(levels, starts, strict=True)):
        if needs_starts:
            _check_enough_starts(level, len(level_starts), seats)
        player_starts = (level_starts + [terrain.fallback_start(index)] * seats)[:seats]
        things = [Thing("player", start) for start in player_starts] + level.things
        thing_kinds = np.array([kind_indices[thing.kind] for thing in things])
        pools = np.array(kinds.pools)[thing_kinds]
        spots = np.array([thing.spot for thing in things])
        _, _, yaws, lifts = spots.T
        xy, cells = terrain.locate(index, spots[:, :2], np.where(pools <= Pool.ACTORS, kinds.radius[thing_kinds], 0))
        z = np.where(kinds.hangs[thing_kinds], -kinds.height[thing_kinds] - lifts, lifts)

        for pool in Pool:
            members = np.flatnonzero((pools == pool) & (cells >= 0))
            slots = kinds.slots(pool).start + np.arange(len(members))
            kind[index, slots] = thing_kinds[members]
            position[index, slots] = np.column_stack([xy, z])[members]
            yaw[index, slots] = yaws[members]
            cell[index, slots] = cells[members]
            for name, values in attributes.items():
                values[index, slots] = [_read_attribute(things[member], name) for member in members]

    attributes = {name: values[:, : attribute_slots[name]] for name, values in attributes.items()}
    return from_numpy(Placements)(kind, position, yaw, cell, attributes)


def _read_attribute(thing: Thing, name: str) -> float:
    return thing.deaf if name == DEAF.name else thing.attributes.get(name, 0)


def _check_enough_starts(level: Level, starts: int, seats: int) -> None:
    if starts < seats:
        problem = f"only {starts} starts for {seats} players" if starts else "no player start inside its rooms"
        raise JaxworldValueError(
            f"{level.layout.name}: it has {problem}. Add one, or place the player from a world file with "
            '[[spawns]] and kind = "player".'
        )
