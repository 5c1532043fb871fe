"""Monsters that attack by flying at their target."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity
from jaxworld.core.protocols import STOPS_MONSTERS, Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.stages.collision import Boxes
from jaxworld.stages.combat.attacks import HURT_WRITES, Attacks, direction_of, inflict

_STEP = 24.0


class _Dash(NamedTuple):
    victim: Int[Array, " n"]  # or -1
    stops: Bool[Array, " n"]
    cell: Int[Array, " n"]
    floor: Float[Array, " n"]
    ceiling: Float[Array, " n"]


class Charges(struct.PyTreeNode):
    """A charge goes straight on until it meets a wall or a body, or the monster is hurt."""

    speed: Float[Array, " kinds"]  # 0 for a kind that does not charge
    impact: Attacks
    slots: int = struct.field(pytree_node=False)

    tunable = ("speed", "impact/damage")
    writes = (
        *(f"entities.{name}" for name in ("position", "velocity", "cell", "floor", "activity", "since")),
        *("entities.attributes.charging", *HURT_WRITES),
    )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own = state.entities.head(self.slots)
        starts = state.events["attacked"] & (take(self.speed, own.kind) > 0)
        busy = starts | (own.attributes["charging"] > 0)
        return if_any_in_batch(busy, lambda state: self._dash(world, state, HashRng.of(key), starts, busy), state)

    def _dash(
        self, world: World, state: State, dice: HashRng, starts: Bool[Array, " n"], busy: Bool[Array, " n"]
    ) -> State:
        own, kinds = state.entities.head(self.slots), world.kinds
        target, tall = jnp.maximum(own.attributes["target"], 0).astype(jnp.int32), take(kinds.height, own.kind)
        dx, dy, dz = (take(own.position, target) - own.position).T
        slope = (dz + take(tall, target) / 2) * lax.rsqrt(dx**2 + dy**2 + take(self.speed, own.kind) ** 2 + 1)
        velocity = tree_where(starts, direction_of(own.yaw, slope) * take(self.speed, own.kind)[:, None], own.velocity)
        flying = busy & own.active & (own.activity == Activity.RANGED)
        solids, position = Boxes.solid(kinds, state.entities), own.position + velocity

        def dash(slot: Int[Array, ""]) -> _Dash:
            start, kind = take(own.position, slot), take(own.kind, slot)
            body = Body(take(kinds.radius, kind), take(kinds.height, kind), _STEP, STOPS_MONSTERS)
            walls, end = world.terrain.nearby(state.terrain, start), take(position, slot).at[2].set(start[2])
            touched = solids.without(slot).touched(end, body._replace(step=0.0))
            victim = jnp.min(jnp.where(touched, jnp.arange(len(touched), dtype=jnp.int32), len(touched)))
            # It moves farther than its radius, so the middle of the move could jump a wall.
            stops = jnp.any(touched) | walls.blocks(end, body) | walls.blocks((start + end) / 2, body)
            footing = walls.footing(jnp.where(stops, start, end), body)
            return _Dash(
                jnp.where(victim < self.slots, victim, -1), stops, footing.cell, footing.floor, footing.ceiling
            )

        still = _Dash(jnp.full_like(target, -1), flying, own.cell, own.floor, own.floor)
        found = search_where(flying, dash, still)
        goes = flying & ~found.stops
        z = jnp.maximum(jnp.minimum(position[:, 2], found.ceiling - tall), found.floor)
        velocity = velocity.at[:, 2].multiply(jnp.where(z == position[:, 2], 1, -1))
        entities = state.entities.with_head(
            position=tree_where(goes, position.at[:, 2].set(z), own.position),
            velocity=tree_where(busy, velocity * goes[:, None], own.velocity),
            cell=found.cell,
            floor=jnp.where(flying, found.floor, own.floor),
            activity=jnp.where(found.stops, Activity.MOVE, own.activity),
            since=jnp.where(found.stops, state.tick + 1, own.since),
            charging=goes,
        )
        amount = self.impact.roll(own.kind, dice.uniform("damage", goes.shape))
        return inflict(
            state.replace(entities=entities), found.victim >= 0, found.victim, amount, jnp.arange(self.slots)
        )
