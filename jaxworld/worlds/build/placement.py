"""Puts each level's players and things into entity slots."""

from collections.abc import Mapping

import numpy as np

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.monsters.behaviour import DEAF
from jaxworld.stages.spawning import Placements
from jaxworld.worlds.build.terrain import TerrainBuilder
from jaxworld.worlds.contents import Contents, Spots, join_spots, rank_in_level

MAX_PLACEMENTS = 2**25  # entity slots, over all levels


def find_usable_starts(terrain: TerrainBuilder, contents: Contents, kinds: Kinds) -> Spots:
    """Returns the player starts that lie inside their levels."""
    starts = contents.starts
    xy, cells = terrain.locate(starts, np.broadcast_to(kinds.radius[0], len(starts.level)))
    return starts._replace(pose=np.column_stack([xy, starts.pose[:, 2:]])).where(cells >= 0)


def place_things(
    terrain: TerrainBuilder,
    contents: Contents,
    kinds: Kinds,
    starts: Spots,
    needs_starts: bool,
    attribute_slots: Mapping[str, int],
) -> Placements:
    """Assigns a slot to every player and thing of every level. Things outside their level are left out.

    Args:
        terrain: Finds the cells.
        contents: The levels' things.
        kinds: The world's kinds and pools.
        starts: The usable player starts.
        needs_starts: Whether every player needs a start. If not, the world file's spawns will place them.
        attribute_slots: The length of each of the world's attributes. A thing's other attributes are left out.
    """
    shape = (contents.levels, kinds.pool_ends[-1])
    if shape[0] * shape[1] > MAX_PLACEMENTS:
        raise JaxworldValueError(
            f"{shape[0]:,} levels with {shape[1]:,} entity slots each are too many; the limit is {MAX_PLACEMENTS:,} in "
            "all. Use fewer levels."
        )
    players = _seat_players(terrain, contents, starts, kinds.pool_ends[Pool.PLAYERS], needs_starts)
    spots, order = join_spots([players, contents.things])

    def for_every_spot(values: np.ndarray) -> np.ndarray:
        """Extends a column of the things with zeros for the players, who are kind 0."""
        return np.pad(values, (len(players.level), 0))[order]

    kind_indices = {name: index for index, name in enumerate(kinds.names)}
    spot_kinds = for_every_spot(np.array([kind_indices[name] for name in contents.thing_kinds], int))
    pools = np.array(kinds.pools)[spot_kinds]
    _, _, yaws, lifts = spots.pose.T
    xy, cells = terrain.locate(spots, np.where(pools <= Pool.ACTORS, kinds.radius[spot_kinds], 0))
    z = np.where(kinds.hangs[spot_kinds], -kinds.height[spot_kinds] - lifts, lifts)

    slots = np.full(len(cells), -1)
    for pool in Pool:
        members = (pools == pool) & (cells >= 0)
        slots[members] = kinds.slots(pool).start + rank_in_level(spots.level[members])
    is_placed = slots >= 0

    def by_slot(values: np.ndarray, empty: int = 0) -> np.ndarray:
        table = np.full((*shape, *values.shape[1:]), empty, int if values.dtype.kind == "i" else float)
        table[spots.level[is_placed], slots[is_placed]] = values[is_placed]
        return table

    columns = {DEAF.name: np.zeros(len(contents.thing_kinds))} | contents.thing_attributes
    attributes = {
        name: by_slot(for_every_spot(columns[name]))[:, : attribute_slots[name]]
        for name in sorted(columns.keys() & attribute_slots.keys())
    }
    position = by_slot(np.column_stack([xy, z]))
    return from_numpy(Placements)(by_slot(spot_kinds, -1), position, by_slot(yaws), by_slot(cells), attributes)


def _seat_players(terrain: TerrainBuilder, contents: Contents, starts: Spots, seats: int, needs_starts: bool) -> Spots:
    """Returns a spot for each player of each level: a start, or for lack of one any place inside the level."""
    counts = starts.counts(contents.levels)
    lacking = np.flatnonzero(counts < seats)
    if needs_starts and len(lacking):
        count = counts[lacking[0]]
        problem = f"only {count} starts for {seats} players" if count else "no player start inside its rooms"
        raise JaxworldValueError(
            f"{contents.name(lacking[0])}: it has {problem}. Add one, or place the player from a world file with "
            '[[spawns]] and kind = "player".'
        )
    poses = np.array([terrain.fallback_start(index) for index in lacking.tolist()], float).reshape(-1, 4)
    fallbacks = Spots(lacking, poses).where(np.arange(len(lacking)).repeat(seats - counts[lacking]))
    players, _ = join_spots([starts.where(rank_in_level(starts.level) < seats), fallbacks])
    return players
