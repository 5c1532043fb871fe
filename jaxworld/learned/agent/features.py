"""A short observation vector computed from the state, for policies that do not use pixels."""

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

_NUM_RAYS = 12
_RANGE = 256.0  # units: the length of the rays to walls, and the distance at which an entity's proximity is 0.5
_RAY_HEIGHT = 25.0  # units above the feet, so that the rays pass over every step that a player can climb
_WALKING_SPEED = 8.0  # units a tick
_AIM_GAIN = 8.0  # magnifies small aiming errors, which decide whether a shot hits
# The features distinguish only these groups of entities. All other classes form one more group.
_ENTITY_GROUPS = (
    (Semantic.PLAYER, Semantic.MONSTER),
    (Semantic.PROJECTILE,),
    (Semantic.HEALTH,),
    (Semantic.WEAPON, Semantic.AMMO, Semantic.ARMOUR, Semantic.POWERUP),
    (Semantic.KEY, Semantic.GOAL),
)

Slot = Int[Array, ""] | int


@standard_promotion()
def state_features(world: World, state: State, player: Slot = 0) -> Float[Array, " n"]:
    """Describes a player and its surroundings as one vector.

    Args:
        world: The world, which alone determines the length of the vector.
        state: One state of that world.
        player: The index of the player.

    Returns:
        Features of about unit scale: the player's velocity, health, pitch and attributes, the world's variables, the
        player's position and heading, the distances to walls, and the nearest entities.
    """
    check_index(player, world.seats, "player")
    return jnp.concatenate([_player_features(state, player), _surroundings_features(world, state, player)])


def _player_features(state: State, player: Slot) -> Float[Array, " n"]:
    """Returns the player's velocity in its own frame, its health, pitch and attributes, and the world's variables."""
    entities = state.entities
    x, y, z = entities.velocity[player]
    cos = jnp.cos(entities.yaw[player])
    sin = jnp.sin(entities.yaw[player])
    velocity = jnp.stack([x * cos + y * sin, y * cos - x * sin, z]) / _WALKING_SPEED
    attributes = [values[player] for _, values in sorted(entities.attributes.items()) if len(values)]
    variables = [value for _, value in sorted(state.variables.items())]
    counters = jnp.array([*attributes, *variables], float)
    health_and_pitch = jnp.stack([entities.health[player] / 50 - 1, entities.pitch[player]])
    return jnp.concatenate([velocity, health_and_pitch, jnp.arcsinh(counters) / 4])


def _surroundings_features(world: World, state: State, player: Slot) -> Float[Array, " n"]:
    """Returns the player's position and heading, the distances to walls all round it, and the nearest entities."""
    entities = state.entities
    low, high = world.terrain.bounds(state.terrain)
    position = (entities.position[player, :2] - low) / (high - low) * 4 - 2

    # The first ray points straight ahead.
    angles = entities.yaw[player] + jnp.arange(_NUM_RAYS) * (2 * jnp.pi / _NUM_RAYS)
    cos = jnp.cos(angles)
    sin = jnp.sin(angles)
    rays = _RANGE * jnp.stack([cos, sin, jnp.zeros_like(angles)], axis=1)
    origins = jnp.broadcast_to(entities.position[player].at[2].add(_RAY_HEIGHT), rays.shape)
    cells = jnp.full(_NUM_RAYS, entities.cell[player])
    free_fraction = world.terrain.trace(state.terrain, cells, origins, rays, STOPS_PLAYERS)

    others = _entity_features(world, state, player, cos[0], sin[0])
    return jnp.concatenate([position, cos[:1], sin[:1], 2 * free_fraction - 1, others.ravel()])


def _entity_features(
    world: World, state: State, player: Slot, cos: Float[Array, ""], sin: Float[Array, ""]
) -> Float[Array, "groups 9"]:
    """Describes each group's nearest entity, the one most nearly ahead, and the nearest on each of four sides.

    `cos` and `sin` are those of the player's yaw. The row of a group without a living member is zero.
    """
    entities = state.entities
    x, y, _ = (entities.position - entities.position[player][None]).T
    ahead = x * cos + y * sin
    left = y * cos - x * sin
    distance = jnp.sqrt(ahead**2 + left**2 + 1)
    proximity = _RANGE / (_RANGE + distance)
    ahead = ahead / distance
    left = left / distance

    group_by_class = np.full(len(Semantic), len(_ENTITY_GROUPS))
    for index, classes in enumerate(_ENTITY_GROUPS):
        group_by_class[list(classes)] = index
    alive = entities.active & (entities.activity < Activity.DEATH) & (jnp.arange(len(x)) != player)
    group = jnp.where(alive, take(group_by_class, take(world.kinds.semantic, entities.kind)), -1)
    in_group = group[None] == jnp.arange(len(_ENTITY_GROUPS) + 1)[:, None]

    nearest = jnp.argmax(jnp.where(in_group, proximity[None], -2), axis=1)
    most_ahead = jnp.argmax(jnp.where(in_group, ahead[None], -2), axis=1)
    targets = [
        take(proximity, nearest),
        take(ahead, nearest),
        take(left, nearest),
        take(ahead, most_ahead),
        jnp.tanh(_AIM_GAIN * take(left, most_ahead)),
    ]

    # The sides are numbered counter-clockwise: ahead, left, behind, right.
    side = jnp.where(jnp.abs(ahead) > jnp.abs(left), jnp.where(ahead > 0, 0, 2), jnp.where(left > 0, 1, 3))
    on_side = in_group[:, None] & (side[None, None] == jnp.arange(4)[None, :, None])
    side_proximity = 2 * jnp.max(jnp.where(on_side, proximity[None, None], 0), axis=2)

    features = jnp.concatenate([jnp.stack(targets, axis=1), side_proximity], axis=1)
    return features * jnp.any(in_group, axis=1, keepdims=True)
