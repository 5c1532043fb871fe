"""Puts each level's things into slots."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.errors import JaxworldError
from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.trees import from_numpy
from jaxworld.rules.spawning import Placements
from jaxworld.terrain.sectors.layout import NO_SECTOR
from jaxworld.terrain.sectors.mesh import Mesh, locate
from jaxworld.terrain.sectors.plan import Plan
from jaxworld.worlds.levels import Level, Spot, Thing

_NUDGES = np.array([[0, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]]) / 64  # for what stands exactly on an outer wall


def place_things(plan: Plan, levels: Sequence[Level], kinds: Kinds, needs_start: bool, hears: bool) -> Placements:
    """Things outside the level are left out. Without `needs_start`, a spawn will place the players."""
    shape, players = (len(levels), kinds.pool_ends[-1]), kinds.pool_ends[Pool.PLAYERS]
    kind, cell, deaf = np.full(shape, -1), np.zeros(shape, int), np.zeros(shape)
    position, yaw = np.zeros((*shape, 3)), np.zeros(shape)
    numbers = {name: number for number, name in enumerate(kinds.names)}
    for index, (level, mesh) in enumerate(zip(levels, plan.meshes, strict=True)):
        things = [Thing("player", start) for start in _starts(level, mesh, players, needs_start)] + level.things
        spots = np.array([thing.spot for thing in things])
        xy, triangle = _settle(mesh, spots[:, :2])
        number = np.array([numbers[thing.kind] for thing in things])
        z = np.where(kinds.hangs[number], -kinds.height[number] - spots[:, 3], spots[:, 3])
        for pool in Pool:
            chosen = np.flatnonzero((np.array(kinds.pools)[number] == pool) & (triangle >= 0))
            at = index, kinds.slots(pool).start + np.arange(len(chosen))
            kind[at], yaw[at], cell[at] = number[chosen], spots[chosen, 2], plan.first_cell[index] + triangle[chosen]
            position[at] = np.column_stack([xy, z])[chosen]
            deaf[at] = [things[thing].deaf for thing in chosen]
    attributes = {"deaf": deaf[:, : kinds.pool_ends[Pool.ACTORS]]} if hears else {}
    return from_numpy(Placements)(kind, position, yaw, cell, attributes)


def _starts(level: Level, mesh: Mesh, players: int, needed: bool) -> list[Spot]:
    inside = _settle(mesh, np.array([start[:2] for start in level.starts]).reshape(-1, 2))[1] >= 0
    starts = [start for start, usable in zip(level.starts, inside, strict=True) if usable]
    if needed and len(starts) < players:
        found = f"only {len(starts)} starts for {players} players" if starts else "no player start inside its rooms"
        raise JaxworldError(
            f"{level.layout.name}: it has {found}. Add one, or place the player from a world file with "
            '[[spawns]] and kind = "player".'
        )
    anywhere = Spot(*mesh.corners[np.argmax(mesh.sector != NO_SECTOR)].mean(axis=0))
    return (starts + [anywhere] * players)[:players]


def _settle(mesh: Mesh, xy: Float[np.ndarray, "n 2"]) -> tuple[Float[np.ndarray, "n 2"], Int[np.ndarray, " n"]]:
    """Each point, moved a hair if that brings it inside, and its triangle, or -1 outside."""
    xy, triangle = xy.copy(), np.full(len(xy), -1)
    for nudge in _NUDGES:
        if len(lost := np.flatnonzero(triangle < 0)):
            found = locate(mesh, xy[lost] + nudge)
            inside = (found >= 0) & (mesh.sector[found] != NO_SECTOR)
            triangle[lost[inside]] = found[inside]
            xy[lost[inside]] += nudge
    return xy, triangle
