"""Samples random poses for an episode to start from."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.indexing import take
from jaxworld.stages.collision import Boxes
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.vizdoom.env import Pose

_CANDIDATES_PER_ROUND = 64
_MAX_ROUNDS = 2000


def check_random_starts(world: World) -> None:
    """Raises unless the world's episodes can start at random poses."""
    if not isinstance(world.terrain, SectorTerrain) or world.players != 1:
        raise JaxworldValueError(f"{world.name}: random starts need a sector map with one player.")


def sample_start(world: World, state: State, rng: np.random.Generator) -> Pose:
    """Samples a pose uniformly from those where the player fits, reachable or not, by rejection.

    The coordinates are whole numbers, since ViZDoom can warp only to those.
    """
    low, high = np.asarray(world.terrain.bounds(state.terrain))
    for _ in range(_MAX_ROUNDS):
        candidates = np.round(rng.uniform(low, high, (_CANDIDATES_PER_ROUND, 2)))
        accepted = candidates[np.asarray(player_fits(world, state, candidates))]
        if len(accepted):
            x, y = accepted[0].tolist()
            return Pose(x, y, rng.uniform(-np.pi, np.pi))
    raise JaxworldValueError(f"{world.name}: found no place where the player fits, so it cannot start at random.")


@jax.jit
@standard_promotion()
def player_fits(world: World, state: State, points: Float[Array, "n 2"]) -> Bool[Array, " n"]:
    """Returns whether the first player could stand at each point, clear of walls, ceilings and solid entities."""
    kind = state.entities.kind[0]
    body = Body(take(world.kinds.radius, kind), take(world.kinds.height, kind))
    obstacles = Boxes.solid(world.kinds, state.entities).without(jnp.int32(0))

    def fits(xy: Float[Array, "2"]) -> Bool[Array, ""]:
        position = jnp.append(xy, 0.0)
        footing = world.terrain.nearby(state.terrain, position).footing(position, body)
        has_headroom = footing.ceiling - footing.floor >= body.height
        return footing.clear & has_headroom & ~jnp.any(obstacles.overlaps_xy(position, body.radius))

    return jax.vmap(fits)(points)
