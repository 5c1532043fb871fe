"""A state as one short vector, for networks that need not look."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.checks import check_index
from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity
from jaxworld.core.protocols import STOPS_PLAYERS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take

_DIRECTIONS = 12
_REACH = 256.0  # units, of the rays to walls, and at which an entity is half near
_WAIST = 25.0  # units; over every step
_WALKING = 8.0  # units a tick
_SHARPNESS = 8.0  # of the bearing that tells whether a shot would hit
# Entities are told apart only so far. Whatever is not listed is in one more group.
_GROUPS = (
    (Semantic.PLAYER, Semantic.MONSTER),
    (Semantic.PROJECTILE,),
    (Semantic.HEALTH,),
    (Semantic.WEAPON, Semantic.AMMO, Semantic.ARMOUR, Semantic.POWERUP),
    (Semantic.KEY, Semantic.GOAL),
)

Slot = Int[Array, ""] | int


@standard_promotion()
def state_features(world: World, state: State, player: Slot = 0) -> Float[Array, " n"]:
    """A player's situation, in numbers of about unit size. Its length depends on the world alone."""
    check_index(player, world.seats, "player")
    return jnp.concatenate([_self(state, player), _surroundings(world, state, player)])


def _surroundings(world: World, state: State, player: Slot) -> Float[Array, " n"]:
    """Where the player is, and where walls and entities are."""
    entities = state.entities
    yaw, (low, high) = entities.yaw[player], world.terrain.bounds(state.terrain)
    place = (entities.position[player, :2] - low) / (high - low) * 4 - 2
    angle = yaw + jnp.arange(_DIRECTIONS) * (2 * jnp.pi / _DIRECTIONS)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    rays = _REACH * jnp.stack([cos, sin, jnp.zeros_like(angle)], axis=1)
    origins = jnp.broadcast_to(entities.position[player].at[2].add(_WAIST), rays.shape)
    cells = jnp.full(_DIRECTIONS, entities.cell[player])
    free = world.terrain.trace(state.terrain, cells, origins, rays, STOPS_PLAYERS)
    others = _others(world, state, player, cos[0], sin[0])
    return jnp.concatenate([place, cos[:1], sin[:1], 2 * free - 1, others.ravel()])


def _self(state: State, player: Slot) -> Float[Array, " n"]:
    entities = state.entities
    (x, y, z), cos, sin = entities.velocity[player], jnp.cos(entities.yaw[player]), jnp.sin(entities.yaw[player])
    motion = jnp.stack([x * cos + y * sin, y * cos - x * sin, z]) / _WALKING
    own = [field[player] for _, field in sorted(entities.attributes.items()) if len(field)]
    counts = jnp.array([*own, *(value for _, value in sorted(state.variables.items()))], float)
    vitals = jnp.stack([entities.health[player] / 50 - 1, entities.pitch[player]])
    return jnp.concatenate([motion, vitals, jnp.arcsinh(counts) / 4])


def _others(
    world: World, state: State, player: Slot, cos: Float[Array, ""], sin: Float[Array, ""]
) -> Float[Array, "groups 9"]:
    """For each group: the nearest one, the one most nearly ahead, and the nearest on each of four sides."""
    entities = state.entities
    x, y, _ = (entities.position - entities.position[player][None]).T
    ahead, left = x * cos + y * sin, y * cos - x * sin
    distance = jnp.sqrt(ahead**2 + left**2 + 1)
    nearness, ahead, left = _REACH / (_REACH + distance), ahead / distance, left / distance
    group_of = np.full(len(Semantic), len(_GROUPS))
    for number, classes in enumerate(_GROUPS):
        group_of[list(classes)] = number
    present = entities.active & (entities.activity < Activity.DEATH) & (jnp.arange(len(x)) != player)
    group = jnp.where(present, take(group_of, take(world.kinds.semantic, entities.kind)), -1)
    member = group[None] == jnp.arange(len(_GROUPS) + 1)[:, None]

    nearest, aimed = (jnp.argmax(jnp.where(member, rank[None], -2), axis=1) for rank in (nearness, ahead))
    side = jnp.where(jnp.abs(ahead) > jnp.abs(left), jnp.where(ahead > 0, 0, 2), jnp.where(left > 0, 1, 3))
    on_side = member[:, None] & (side[None, None] == jnp.arange(4)[None, :, None])
    picked = [take(field, nearest) for field in (nearness, ahead, left)]
    picked += [take(ahead, aimed), jnp.tanh(_SHARPNESS * take(left, aimed))]
    sides = 2 * jnp.max(jnp.where(on_side, nearness[None, None], 0), axis=2)
    return jnp.concatenate([jnp.stack(picked, axis=1), sides], axis=1) * jnp.any(member, axis=1, keepdims=True)
