"""A scripted player that explores and fights. It uses only the keys, and only what is in front of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_PLAYERS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.angles import vector_angle, wrap_angle
from jaxworld.ops.indexing import take
from jaxworld.ops.random import HashRng
from jaxworld.stages.attributes import ATTACKER
from jaxworld.stages.collision import has_line_of_sight

_PROBE_ANGLES = np.radians([0.0, 25.0, -25.0, 70.0, -70.0])  # of the rays that look for walls; left is positive
_PROBE_RANGE = 192.0  # units
_PROBE_HEIGHT = 25.0  # units above the feet, just over the highest step
_MIN_CLEARANCE = 64.0  # units; it turns away from a wall that is closer
_SIGHT_RANGE = 1536.0  # units
_FIGHTING_DISTANCE = 256.0  # units; it approaches an enemy that is farther
_HALF_FIELD_OF_VIEW = np.radians(60.0)
_AIM_TOLERANCE = np.radians(2.0)
_DECISION_PERIOD = 24  # ticks for which its random choices last
_WANDER_PROBABILITY = 0.3  # of turning at random in such a period
_USE_PERIOD = 16  # ticks between presses of "use" at a wall


class _Enemy(NamedTuple):
    """The nearest enemy that a bot sees."""

    is_visible: Bool[Array, ""]  # if not, the other fields are meaningless
    bearing: Float[Array, ""]  # radians
    distance: Float[Array, ""]  # units
    half_width: Float[Array, ""]  # radians


class Bot(struct.PyTreeNode):
    """Hunts the nearest enemy in view, or the last that hurt it, and otherwise roams. It has no memory."""

    aim_error: Float[Array, ""] | float = np.radians(6.0)  # radians; the most by which it misjudges a bearing

    def __call__(self, world: World, state: State, slots: Int[Array, " n"], key: PRNGKeyArray) -> Action:
        """Returns the next action of the players in `slots`."""
        bot, world, state = lax.stop_gradient((self, world, state))
        return jax.vmap(lambda slot: bot._act(world, state, slot))(slots)

    def _act(self, world: World, state: State, slot: Int[Array, ""]) -> Action:
        # These come from the episode's key and not the tick's, so that a random choice lasts.
        episode_rng = HashRng.from_key(state.key).fold_in(slot)
        period_rng = episode_rng.fold_in(state.tick // _DECISION_PERIOD)
        random_side = jnp.sign(period_rng.triangular("side"))

        # Fighting
        enemy = _find_enemy(world, state, slot)
        error = wrap_angle(
            enemy.bearing - take(state.entities.yaw, slot) + self.aim_error * period_rng.triangular("aim")
        )
        approaches = (enemy.distance > _FIGHTING_DISTANCE) & (jnp.abs(error) < _HALF_FIELD_OF_VIEW)
        aiming_turn = jnp.sign(error) * (jnp.abs(error) > _AIM_TOLERANCE)
        is_on_target = jnp.abs(error) < enemy.half_width + 2 * _AIM_TOLERANCE

        # Roaming
        ahead, left, right, far_left, far_right = _wall_distances(world, state, slot)
        is_blocked = jnp.minimum(ahead, 1.5 * jnp.minimum(left, right)) < _MIN_CLEARANCE
        extra_room_left = left + far_left - right - far_right
        favourite_side = jnp.sign(episode_rng.triangular("hand"))
        avoiding_turn = jnp.where(jnp.abs(extra_room_left) > _MIN_CLEARANCE, jnp.sign(extra_room_left), favourite_side)
        wandering_turn = jnp.where(period_rng.uniform("wander") < _WANDER_PROBABILITY, random_side, 0)
        wandering_turn *= state.tick % _DECISION_PERIOD < _DECISION_PERIOD // 2
        is_stuck = jnp.max(jnp.abs(take(state.entities.velocity, slot)[:2])) < 1

        return Action(
            forward=jnp.where(enemy.is_visible, approaches, ahead > _MIN_CLEARANCE / 2).astype(float),
            strafe=jnp.where(enemy.is_visible | is_stuck, random_side, 0),
            turn=jnp.where(enemy.is_visible, aiming_turn, jnp.where(is_blocked, avoiding_turn, wandering_turn)),
            attack=(enemy.is_visible & is_on_target).astype(float),
            use=(is_blocked & (state.tick % _USE_PERIOD < _USE_PERIOD // 2)).astype(float),
        )


def _wall_distances(world: World, state: State, slot: Int[Array, ""]) -> Float[Array, " probes"]:
    entities = state.entities
    angles = take(entities.yaw, slot) + _PROBE_ANGLES
    rays = _PROBE_RANGE * jnp.stack([jnp.cos(angles), jnp.sin(angles), 0 * _PROBE_ANGLES], axis=1)
    origins = jnp.broadcast_to(take(entities.position, slot).at[2].add(_PROBE_HEIGHT), rays.shape)
    cells = jnp.full(len(rays), take(entities.cell, slot))
    return _PROBE_RANGE * world.terrain.trace(state.terrain, cells, origins, rays, STOPS_PLAYERS)


def _find_enemy(world: World, state: State, slot: Int[Array, ""]) -> _Enemy:
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    slots = jnp.arange(len(actors.id))
    dx, dy, _ = (actors.position - take(actors.position, slot)[None]).T
    distance = jnp.hypot(dx, dy)
    bearing = vector_angle(dx, dy)
    is_noticed = jnp.abs(wrap_angle(bearing - take(actors.yaw, slot))) < _HALF_FIELD_OF_VIEW
    if ATTACKER.is_in(actors):
        is_noticed |= slots == take(ATTACKER.read(actors), slot)

    semantic = take(world.kinds.semantic, actors.kind)
    is_enemy = ((semantic == Semantic.PLAYER) | (semantic == Semantic.MONSTER)) & (slots != slot)
    is_alive = actors.active & (actors.activity < Activity.DEATH)
    candidates = is_enemy & is_alive & is_noticed & (distance < _SIGHT_RANGE)
    is_visible = has_line_of_sight(world, state, jnp.full_like(slots, slot), slots, candidates)
    nearest = jnp.argmin(jnp.where(is_visible, distance, jnp.inf))
    half_width = vector_angle(take(distance, nearest), take(world.kinds.radius, take(actors.kind, nearest)))
    return _Enemy(jnp.any(is_visible), take(bearing, nearest), take(distance, nearest), half_width)
