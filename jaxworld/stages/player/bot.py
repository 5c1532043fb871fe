"""A player who explores and fights with the keys alone, from what is in front of it."""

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
from jaxworld.ops.angles import bearing_of, wrap_angle
from jaxworld.ops.indexing import take
from jaxworld.ops.random import HashRng
from jaxworld.stages.collision import in_sight

_FEELERS = np.radians([0.0, 25.0, -25.0, 70.0, -70.0])
_FEELER_REACH, _WAIST, _CRAMPED = 192.0, 25.0, 64.0
_SIGHT, _CLOSE = 1536.0, 256.0
_FIELD_OF_VIEW = np.radians(60.0)  # to each side
_WHIM_TICKS, _USE_TICKS = 24, 16
_AIMED = np.radians(2.0)


class Bot(struct.PyTreeNode):
    """It hunts the nearest foe in view or the last that hurt it, and else roams. It keeps no memory."""

    aim_error: Float[Array, ""] | float = np.radians(6.0)  # the most by which it misjudges a bearing

    def __call__(self, world: World, state: State, slots: Int[Array, " n"], key: PRNGKeyArray) -> Action:
        own, world, state = lax.stop_gradient((self, world, state))
        return jax.vmap(lambda slot: own._play(world, state, slot))(slots)

    def _play(self, world: World, state: State, slot: Int[Array, ""]) -> Action:
        entities = state.entities
        position, yaw = take(entities.position, slot), take(entities.yaw, slot)
        # From the episode's key and a slow clock, so that a whim lasts.
        whim = HashRng.of(state.key).fork(slot).fork(state.tick // _WHIM_TICKS)
        sees, bearing, distance, width = _nearest_foe(world, state, slot)
        error = wrap_angle(bearing - yaw + self.aim_error * whim.swing("aim"))

        rays = _FEELER_REACH * jnp.stack([jnp.cos(yaw + _FEELERS), jnp.sin(yaw + _FEELERS), 0 * _FEELERS], axis=1)
        origins, cells = (
            jnp.broadcast_to(position.at[2].add(_WAIST), rays.shape),
            jnp.full(len(rays), take(entities.cell, slot)),
        )
        ahead, left, right, far_left, far_right = _FEELER_REACH * world.terrain.trace(
            state.terrain, cells, origins, rays, STOPS_PLAYERS
        )
        cramped = jnp.minimum(ahead, 1.5 * jnp.minimum(left, right)) < _CRAMPED
        side, roomier = jnp.sign(whim.swing("side")), left + far_left - right - far_right
        wanders = jnp.where(whim.uniform("wander") < 0.3, side, 0) * (state.tick % _WHIM_TICKS < _WHIM_TICKS // 2)
        veers = jnp.where(
            jnp.abs(roomier) > _CRAMPED, jnp.sign(roomier), jnp.sign(HashRng.of(state.key).fork(slot).swing("hand"))
        )
        stuck = jnp.max(jnp.abs(take(entities.velocity, slot)[:2])) < 1
        return Action(
            forward=jnp.where(
                sees, (distance > _CLOSE) & (jnp.abs(error) < _FIELD_OF_VIEW), ahead > _CRAMPED / 2
            ).astype(float),
            strafe=jnp.where(sees | stuck, side, 0),
            turn=jnp.where(sees, jnp.sign(error) * (jnp.abs(error) > _AIMED), jnp.where(cramped, veers, wanders)),
            attack=(sees & (jnp.abs(error) < width + 2 * _AIMED)).astype(float),
            use=(cramped & (state.tick % _USE_TICKS < _USE_TICKS // 2)).astype(float),
        )


def _nearest_foe(world: World, state: State, slot: Int[Array, ""]) -> tuple[Bool[Array, ""], Array, Array, Array]:
    """Whether it sees one, and that one's bearing, distance and half its angular width."""
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    every, semantic = jnp.arange(len(actors.id)), take(world.kinds.semantic, actors.kind)
    dx, dy, _ = (actors.position - take(actors.position, slot)[None]).T
    distance, bearing = jnp.hypot(dx, dy), bearing_of(dx, dy)
    noticed = jnp.abs(wrap_angle(bearing - take(actors.yaw, slot))) < _FIELD_OF_VIEW
    if "attacker" in actors.attributes:
        noticed |= every == take(actors.attributes["attacker"], slot)
    foes = actors.active & (actors.activity < Activity.DEATH) & (every != slot) & noticed & (distance < _SIGHT)
    foes &= (semantic == Semantic.PLAYER) | (semantic == Semantic.MONSTER)
    seen = in_sight(world, state, jnp.full_like(every, slot), every, foes)
    foe = jnp.argmin(jnp.where(seen, distance, jnp.inf))
    width = bearing_of(take(distance, foe), take(world.kinds.radius, take(actors.kind, foe)))
    return jnp.any(seen), take(bearing, foe), take(distance, foe), width
