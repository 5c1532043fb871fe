"""Monsters that bring others into being, as an attack or as they die."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_MONSTERS, UP, Body, Footing
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.searching import search_where
from jaxworld.stages.collision import Boxes
from jaxworld.stages.combat.attacks import direction_of
from jaxworld.stages.spawning import SPAWN_WRITES, spawn

_GAP, _LIFT = 4.0, 8.0


class Summoning(struct.PyTreeNode):
    """What is summoned attacks its summoner's target at once. Where its body would not fit, none comes."""

    ranged: Int[Array, " kinds"]  # the kind that its ranged attack summons, or -1
    last: Int[Array, " kinds"]  # the same, for its death
    brood: Int[Array, " kinds"]  # how many come then, one a tick, all round it
    fuse: Int[Array, " kinds"]
    windup: Int[Array, " kinds"]  # ticks from the start of its ranged clip to the attack; -1 if it has none
    slots: int = struct.field(pytree_node=False)

    writes = SPAWN_WRITES

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        own = state.entities.head(self.slots)
        born, brood = state.tick - own.since - take(self.fuse, own.kind), take(self.brood, own.kind)
        dying = own.active & (own.activity >= Activity.DEATH) & (born >= 0) & (born < brood)
        kind = jnp.where(dying, take(self.last, own.kind), take(self.ranged, own.kind))
        wanted = (dying | state.events["attacked"]) & (kind >= 0)
        yaw = own.yaw + dying * (born + 1) * 2 * jnp.pi / (brood + 1)
        return if_any_in_batch(
            wanted, lambda state: self._summon(world, state, wanted, jnp.maximum(kind, 0), yaw), state
        )

    def _summon(
        self, world: World, state: State, wanted: Bool[Array, " n"], kind: Int[Array, " n"], yaw: Float[Array, " n"]
    ) -> State:
        own, kinds = state.entities.head(self.slots), world.kinds
        apart = _GAP + 1.5 * (take(kinds.radius, own.kind) + take(kinds.radius, kind))
        position = (own.position + direction_of(yaw, jnp.zeros_like(yaw)) * apart[:, None]).at[:, 2].add(_LIFT)
        solids, terrain = Boxes.solid(kinds, state.entities), world.terrain

        def room(slot: Int[Array, ""]) -> Footing:
            place, start, born = take(position, slot), take(own.position, slot) + _LIFT * UP, take(kind, slot)
            body = Body(take(kinds.radius, born), take(kinds.height, born), 0.0, STOPS_MONSTERS)
            footing = terrain.nearby(state.terrain, place).footing(place, body)
            free = terrain.trace(state.terrain, take(own.cell, slot), start, place - start, STOPS_MONSTERS) >= 1
            fits = ~body.is_stopped(footing.floor, footing.ceiling, place[2]) & ~jnp.any(solids.touched(place, body))
            return footing._replace(clear=footing.clear & free & fits)

        zeros = jnp.zeros(self.slots)
        footing = search_where(wanted, room, Footing(own.cell, zeros, zeros, zeros, wanted))
        attacks = (take(self.windup, kind) >= 0) & (own.attributes["target"] >= 0)
        return spawn(
            *(kinds, state, Pool.ACTORS, footing.clear, kind, position, footing),
            yaw=yaw,
            target=own.attributes["target"],
            activity=jnp.where(attacks, Activity.RANGED, Activity.IDLE),
            since=state.tick + 1 - attacks * take(self.windup, kind),
        )
