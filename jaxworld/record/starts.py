"""Random places for an episode to start at."""

import numpy as np

from jaxworld.core.errors import JaxworldError
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.engine.maps import Pose
from jaxworld.evaluate.sites import fits_at
from jaxworld.terrain.sectors.terrain import SectorTerrain

_DRAWS, _MOST_ROUNDS = 64, 2000


def check_random_starts(world: World) -> None:
    if not isinstance(world.terrain, SectorTerrain) or world.players != 1:
        raise JaxworldError(f"{world.name}: random starts need a sector map with one player.")


def random_start(world: World, state: State, random: np.random.Generator) -> Pose:
    """Uniform over the whole-numbered places where the player fits, reachable or not."""
    least, greatest = np.asarray(world.terrain.bounds(state.terrain))
    for _ in range(_MOST_ROUNDS):
        places = np.round(random.uniform(least, greatest, (_DRAWS, 2)))
        if len(fitting := places[np.asarray(fits_at(world, state, places))]):
            return Pose(float(fitting[0, 0]), float(fitting[0, 1]), random.uniform(-np.pi, np.pi))
    raise JaxworldError(f"{world.name}: found no place where the player fits, so it cannot start at random.")
