"""The stage for damaging floors, such as lava and nukage."""

from typing import Self

from flax import struct
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import paths
from jaxworld.core.kinds import Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.stages.attributes import HURT
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.pickups import RADIATION_SUIT

_DAMAGE_INTERVAL = 32  # ticks


class Hazards(struct.PyTreeNode):
    """Every 32 ticks of the level's own clock, a damaging floor hurts the players who stand on it."""

    slots: int = struct.field(pytree_node=False)  # the players
    missed: int = struct.field(pytree_node=False, default=0)  # hits before the initial state, dealt in the first tick

    reads = paths(RADIATION_SUIT)
    writes = paths(HURT)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if some floor does damage."""
        if not (context.has_combat and context.terrain.has_damaging_floors):
            return None
        # In a Doom map, floors also hurt before the initial state. A `health` that the world file gives the player
        # already accounts for that.
        spec = context.spec
        sets_health = "player" in spec.kinds and "health" in spec.kinds["player"].model_fields_set
        missed = 0
        if spec.terrain.wad is not None and not sets_health:
            missed = len(range(0, spec.episode.start_tick, _DAMAGE_INTERVAL))
        return cls(context.pool_end(Pool.PLAYERS), missed)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(world.seats)
        damage = world.terrain.hazard(state.terrain, players.cell, players.position[:, 2])
        if RADIATION_SUIT.is_in(players):
            damage *= RADIATION_SUIT.read(players) <= 0
        hits = (state.tick + world.spawner.head_start) % _DAMAGE_INTERVAL == 0
        if self.missed:
            hits = hits + (state.tick == 0) * self.missed
        return state.replace(entities=HURT.write(state.entities, HURT.read(players) + hits * damage))
