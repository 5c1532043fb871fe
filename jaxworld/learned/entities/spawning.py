"""Places the entities whose births the events stage has drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.step import footing_of
from jaxworld.core.world import World
from jaxworld.learned.entities.event_networks import BIRTH_UNITS
from jaxworld.learned.entities.features import Crowd, rotated
from jaxworld.learned.entities.sampling import Sampler
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.stages.spawning import spawn

if TYPE_CHECKING:
    from jaxworld.learned.entities.events import LearnedEvents

MOST_CHILDREN = 4  # in one tick; any more add to `state.overflow`


class Births(NamedTuple):
    child: Int[Array, " slots"]  # 0 for none, or 1 more than its place among the offspring
    arrival: Int[Array, ""]  # the same, for one that comes from nowhere
    scene: Float[Array, " width"]  # from which that was drawn


def bear(
    stage: LearnedEvents, world: World, state: State, action: Action, crowd: Crowd, births: Births, sampler: Sampler
) -> State:
    fixed_world, fixed, action = jax.lax.stop_gradient((world, state, action))
    (fates, scene), terrain, units = stage.networks, fixed_world.terrain, np.array(BIRTH_UNITS, np.float32)
    parents, exists = nth_true(births.child > 0, jnp.arange(MOST_CHILDREN, dtype=jnp.int32))

    def child_of(slot: Int[Array, ""]) -> tuple[Array, Array, Array]:
        percept, vitals = stage.sense(fixed_world, fixed, action, crowd, slot)
        own = sampler._replace(dice=sampler.dice.fork(slot))
        drawn: Any = fates.apply({"params": stage.weights["fates"]}, percept, vitals, own, take(births.child, slot))
        aimed, birth = drawn[1]
        angle = jnp.where(aimed > 0, percept.bearing, take(crowd.yaw, slot))
        offset, velocity = rotated((birth * units)[:6].reshape(2, 3), jnp.cos(angle), jnp.sin(angle))
        return take(crowd.position, slot) + offset, velocity, angle + jnp.arctan2(birth[7], birth[6])

    def arrival() -> tuple[Array, Array, Array]:
        weights = {"params": stage.weights["scene"]}
        birth: Any = scene.apply(weights, births.scene, births.arrival, sampler, method="place")
        low, high = terrain.bounds(fixed.terrain)
        xy = low + (high - low) * (birth[:2].clip(-1, 1) + 1) / 2
        floor = terrain.footing_at(fixed.terrain, jnp.append(xy, terrain.surface(fixed.terrain, xy))).floor
        scaled = birth * units
        return jnp.append(xy, floor + jnp.maximum(scaled[2], 0)), scaled[3:6], jnp.arctan2(birth[7], birth[6])

    position, velocity, yaw = jax.tree.map(
        lambda many, one: jnp.concatenate([many, one[None]]), jax.vmap(child_of)(parents), arrival()
    )
    born = jnp.append(take(births.child, parents) * exists, births.arrival)
    rows = [world.kinds.names.index(name) for name in stage.offspring]
    kind = take(np.array([0, *rows], np.int32), born)
    footing = jax.vmap(lambda kind, place: footing_of(fixed_world, fixed, kind, place))(kind, position)
    fields = {"velocity": velocity, "yaw": wrap_angle(yaw)}
    if "attacker" in state.entities.attributes:  # so that the written projectiles do not hit their own parents
        fields["attacker"] = jnp.append(parents, -1)
    for pool in sorted({world.kinds.pools[row] for row in rows}):
        wanted = (born > 0) & (take(np.array(world.kinds.pools), kind) == pool)
        state = spawn(world.kinds, state, pool, wanted, kind, position, footing, **fields)
    unborn = jnp.sum(births.child > 0, dtype=jnp.int32) - jnp.sum(exists, dtype=jnp.int32)
    return state.replace(overflow=state.overflow + unborn)
