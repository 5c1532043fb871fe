"""The stage for monsters that spawn others as an attack or as they die, like the pain elemental."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import by_name, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_MONSTERS, UP, Body, Footing
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.searching import search_where
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import ATTACKED, TARGET
from jaxworld.stages.collision import Boxes
from jaxworld.stages.combat.attacks import aim_direction
from jaxworld.stages.context import BuildContext
from jaxworld.stages.monsters.goals import HATE_ATTRIBUTES, HATED
from jaxworld.stages.spawning import SPAWN_READS, SPAWN_WRITES, spawn

_SPAWN_GAP = 4.0  # units added to the distance between the summoner and the new monster
_SPAWN_HEIGHT = 8.0  # units above the summoner's feet


class Summoning(struct.PyTreeNode):
    """A summoned monster attacks its summoner's target at once. None appears where its body would not fit."""

    ranged: Int[Array, " kinds"]  # the kind that its ranged attack summons, or -1
    last: Int[Array, " kinds"]  # the kind that its death summons, or -1
    brood: Int[Array, " kinds"]  # how many its death summons; they appear one per tick, all around it
    fuse: Int[Array, " kinds"]  # ticks from its death to the first of them
    windup: Int[Array, " kinds"]  # ticks from the start of its ranged clip to the attack; -1 if it has none
    slots: int = struct.field(pytree_node=False)  # the players and actors

    adds = (ATTACKED,)
    reads = paths(ATTACKED, TARGET, *SPAWN_READS)
    writes = SPAWN_WRITES

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some monster's attack or death summons another."""
        table = context.kind_table
        if not (context.has_monsters and any(attack.summons for attack in table.ranged_attacks + table.death_attacks)):
            return None
        ranged_clips = zip(table.kinds.values(), table.clips_for(Activity.RANGED), strict=True)
        return from_numpy(cls)(
            ranged=np.array([table.index(attack.summons) for attack in table.ranged_attacks]),
            last=np.array([table.index(attack.summons) for attack in table.death_attacks]),
            brood=np.array([attack.count for attack in table.death_attacks]),
            fuse=table.death_attack_delays,
            windup=np.array([clip.first_attack if kind.ranged else -1 for kind, clip in ranged_clips]),
            slots=context.pool_end(Pool.ACTORS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        actors = state.entities.head(self.slots)
        count = take(self.brood, actors.kind)
        index = state.tick - actors.since - take(self.fuse, actors.kind)  # of the monster that a death summons now
        is_dying = actors.active & (actors.activity >= Activity.DEATH) & (index >= 0) & (index < count)
        kind = jnp.where(is_dying, take(self.last, actors.kind), take(self.ranged, actors.kind))
        summons = (is_dying | ATTACKED.read(state)) & (kind >= 0)
        yaw = actors.yaw + is_dying * (index + 1) * 2 * jnp.pi / (count + 1)

        def summon(state: State) -> State:
            return self._summon(world, state, summons, jnp.maximum(kind, 0), yaw)

        return if_any_in_batch(summons, summon, state)

    def _summon(
        self, world: World, state: State, summons: Bool[Array, " n"], kind: Int[Array, " n"], yaw: Float[Array, " n"]
    ) -> State:
        kinds = world.kinds
        actors = state.entities.head(self.slots)
        distance = _SPAWN_GAP + 1.5 * (take(kinds.radius, actors.kind) + take(kinds.radius, kind))
        position = actors.position + aim_direction(yaw, jnp.zeros_like(yaw)) * distance[:, None]
        position = position.at[:, 2].add(_SPAWN_HEIGHT)
        footing = self._find_room(world, state, summons, kind, position)

        # It starts so far into its ranged clip that the attack cue comes in the next tick.
        windup = take(self.windup, kind)
        attacks = (windup >= 0) & (TARGET.read(actors) >= 0)
        fields = {
            "yaw": yaw,
            "activity": jnp.where(attacks, Activity.RANGED, Activity.IDLE),
            "since": state.tick + 1 - attacks * windup,
            **by_name({TARGET: TARGET.read(actors)}),
        }
        if HATED.is_in(actors):
            fields |= by_name({attribute: attribute.read(actors) for attribute in HATE_ATTRIBUTES})
        return spawn(kinds, state, Pool.ACTORS, footing.clear, kind, position, footing, **fields)

    def _find_room(
        self,
        world: World,
        state: State,
        summons: Bool[Array, " n"],
        kind: Int[Array, " n"],
        position: Float[Array, "n 3"],
    ) -> Footing:
        """Returns the footing of each new monster. `clear` is set if it fits and no wall parts it from its summoner."""
        kinds = world.kinds
        terrain = world.terrain
        actors = state.entities.head(self.slots)
        solids = Boxes.solid(kinds, state.entities)

        def try_position(slot: Int[Array, ""]) -> Footing:
            new_kind = take(kind, slot)
            body = Body(take(kinds.radius, new_kind), take(kinds.height, new_kind), 0.0, STOPS_MONSTERS)
            start = take(actors.position, slot) + _SPAWN_HEIGHT * UP
            end = take(position, slot)
            footing = terrain.nearby(state.terrain, end).footing(end, body)
            fraction = terrain.trace(state.terrain, take(actors.cell, slot), start, end - start, STOPS_MONSTERS)
            fits = ~body.is_stopped(footing.floor, footing.ceiling, end[2]) & ~jnp.any(solids.overlaps(end, body))
            return footing._replace(clear=footing.clear & (fraction >= 1) & fits)

        zeros = jnp.zeros(self.slots)
        return search_where(summons, try_position, Footing(actors.cell, zeros, zeros, zeros, summons))
