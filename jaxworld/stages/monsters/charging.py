"""The stage for monsters that attack by flying at their target, like the lost soul."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import HEIGHT, Attribute, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_MONSTERS, Body
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import ATTACKED, TARGET
from jaxworld.stages.collision import Boxes, body_height
from jaxworld.stages.combat.attacks import INFLICT_WRITES, Attacks, aim_direction, inflict
from jaxworld.stages.context import BuildContext
from jaxworld.stages.monsters.steering import MONSTER_STEP_HEIGHT

CHARGING = Attribute("charging", Pool.ACTORS, "1 while this stage moves the monster")


class _Collisions(NamedTuple):
    """What each charging monster meets in this tick."""

    victim: Int[Array, " actors"]  # a slot, or -1
    stops: Bool[Array, " actors"]
    cell: Int[Array, " actors"]
    floor: Float[Array, " actors"]
    ceiling: Float[Array, " actors"]


class Charges(struct.PyTreeNode):
    """A charge goes straight on until it hits a wall or a body, or the monster flinches."""

    speed: Float[Array, " kinds"]  # units per tick; 0 for a kind that does not charge
    impact: Attacks
    slots: int = struct.field(pytree_node=False)  # the players and actors

    tunable = ("speed", "impact/damage")
    adds = (CHARGING, ATTACKED)
    reads = paths(ATTACKED, TARGET, HEIGHT)
    writes = paths(
        "entities.position",
        "entities.velocity",
        "entities.cell",
        "entities.floor",
        "entities.activity",
        "entities.since",
        CHARGING,
        *INFLICT_WRITES,
    )

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some monster's ranged attack is a charge."""
        attacks = context.kind_table.ranged_attacks
        speed = np.array([attack.charge for attack in attacks], float)
        if not (context.has_monsters and speed.any()):
            return None
        return from_numpy(cls)(speed, Attacks.from_specs(context, attacks), context.pool_end(Pool.ACTORS))

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        actors = state.entities.head(self.slots)
        starts = ATTACKED.read(state) & (take(self.speed, actors.kind) > 0)
        charging = starts | (CHARGING.read(actors) > 0)
        return if_any_in_batch(
            charging, lambda state: self._fly(world, state, HashRng.from_key(key), starts, charging), state
        )

    def _fly(
        self, world: World, state: State, rng: HashRng, starts: Bool[Array, " actors"], charging: Bool[Array, " actors"]
    ) -> State:
        actors = state.entities.head(self.slots)
        height = body_height(world.kinds, actors)
        velocity = tree_where(starts, self._launch_velocity(actors, height), actors.velocity)
        destination = actors.position + velocity
        flying = charging & actors.active & (actors.activity == Activity.RANGED)
        collisions = self._find_collisions(world, state, flying, destination)
        continues = flying & ~collisions.stops

        # It bounces off floors and ceilings.
        z = jnp.maximum(jnp.minimum(destination[:, 2], collisions.ceiling - height), collisions.floor)
        velocity = velocity.at[:, 2].multiply(jnp.where(z == destination[:, 2], 1, -1))
        entities = state.entities.with_head(
            position=tree_where(continues, destination.at[:, 2].set(z), actors.position),
            velocity=tree_where(charging, velocity * continues[:, None], actors.velocity),
            cell=collisions.cell,
            floor=jnp.where(flying, collisions.floor, actors.floor),
            activity=jnp.where(collisions.stops, Activity.MOVE, actors.activity),
            since=jnp.where(collisions.stops, state.tick + 1, actors.since),
        )
        state = state.replace(entities=CHARGING.write(entities, continues))
        damage = self.impact.roll_damage(actors.kind, rng.uniform("damage", continues.shape))
        return inflict(state, collisions.victim >= 0, collisions.victim, damage, jnp.arange(self.slots))

    def _launch_velocity(self, actors: Entities, height: Float[Array, " actors"]) -> Float[Array, "actors 3"]:
        """Returns the velocity of a charge that starts now, aimed at the height of the target's middle."""
        target = jnp.maximum(TARGET.read(actors), 0).astype(jnp.int32)
        speed = take(self.speed, actors.kind)
        dx, dy, dz = (take(actors.position, target) - actors.position).T
        slope = (dz + take(height, target) / 2) * lax.rsqrt(dx**2 + dy**2 + speed**2 + 1)
        return aim_direction(actors.yaw, slope) * speed[:, None]

    def _find_collisions(
        self, world: World, state: State, flying: Bool[Array, " actors"], destination: Float[Array, "actors 3"]
    ) -> _Collisions:
        kinds = world.kinds
        actors = state.entities.head(self.slots)
        solids = Boxes.solid(kinds, state.entities)

        def collide(slot: Int[Array, ""]) -> _Collisions:
            kind = take(actors.kind, slot)
            body = Body(take(kinds.radius, kind), take(kinds.height, kind), MONSTER_STEP_HEIGHT, STOPS_MONSTERS)
            start = take(actors.position, slot)
            end = take(destination, slot).at[2].set(start[2])
            overlaps = solids.without(slot).overlaps(end, body._replace(step=0.0))
            first_overlap = jnp.min(jnp.where(overlaps, jnp.arange(len(overlaps), dtype=jnp.int32), len(overlaps)))
            victim = jnp.where(first_overlap < self.slots, first_overlap, -1)

            # It moves farther than its radius, so without the test at the midpoint it could pass through a wall.
            walls = world.terrain.nearby(state.terrain, start)
            stops = jnp.any(overlaps) | walls.blocks(end, body) | walls.blocks((start + end) / 2, body)
            footing = walls.footing(jnp.where(stops, start, end), body)
            return _Collisions(victim, stops, footing.cell, footing.floor, footing.ceiling)

        at_rest = _Collisions(jnp.full(self.slots, -1, jnp.int32), flying, actors.cell, actors.floor, actors.floor)
        return search_where(flying, collide, at_rest)
