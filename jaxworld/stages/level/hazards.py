"""The stage for damaging floors, such as lava and nukage."""

from typing import Self, cast

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import paths
from jaxworld.core.kinds import Pool
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.random import HashRng
from jaxworld.stages.attributes import HURT
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.pickups import RADIATION_SUIT
from jaxworld.terrain.sectors.layout import DAMAGE_INTERVAL
from jaxworld.terrain.sectors.terrain import SectorTerrain

_MAX_HEALED = 100.0  # the health up to which a floor heals


class Hazards(struct.PyTreeNode):
    """Every 32 ticks of the level's own clock, a damaging floor hurts the players who stand on it.

    In a world with timed damage, each floor has its own interval and leakiness, and may heal. A hit can then come in
    every tick, so the stage runs before the players move, as in ViZDoom.
    """

    slots: int = struct.field(pytree_node=False)  # the players
    missed: int = struct.field(pytree_node=False, default=0)  # hits before the initial state, dealt in the first tick
    is_timed: bool = struct.field(pytree_node=False, default=False)

    reads = paths(RADIATION_SUIT)

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that the stage may change."""
        return paths(HURT, "entities.health") if self.is_timed else paths(HURT)

    @classmethod
    def build(cls, context: BuildContext, is_timed: bool = False) -> Self | None:
        """Builds the stage if some floor does damage."""
        terrain = context.terrain
        if not (context.has_combat and terrain.has_damaging_floors and terrain.has_timed_damage == is_timed):
            return None
        # In a Doom map, floors also hurt before the initial state. A `health` that the world file gives the player
        # already accounts for that.
        spec = context.spec
        sets_health = "player" in spec.kinds and "health" in spec.kinds["player"].model_fields_set
        missed = 0
        if spec.terrain.wad is not None and not sets_health and not context.simulates_start:
            missed = len(range(0, spec.episode.start_tick, DAMAGE_INTERVAL))
        return cls(context.pool_end(Pool.PLAYERS), missed, is_timed)

    @classmethod
    def build_timed(cls, context: BuildContext) -> Self | None:
        """Builds the stage for a world with timed damage."""
        return cls.build(context, is_timed=True)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(world.seats)
        damage = world.terrain.hazard(state.terrain, players.cell, players.position[:, 2])
        if self.is_timed:
            return self._apply_timed(world, state, players, damage, key)
        if RADIATION_SUIT.is_in(players):
            damage *= RADIATION_SUIT.read(players) <= 0
        hits = (state.tick + world.spawner.head_start) % DAMAGE_INTERVAL == 0
        if self.missed:
            hits = hits + (state.tick == 0) * self.missed
        return state.replace(entities=HURT.write(state.entities, HURT.read(players) + hits * damage))

    def _apply_timed(
        self, world: World, state: State, players: Entities, damage: Float[Array, " players"], key: PRNGKeyArray
    ) -> State:
        floor = cast(SectorTerrain, world.terrain).floor_damage(state.terrain, players.cell)
        head_start = world.spawner.head_start
        hits = (state.tick + head_start) % floor.interval == 0
        if self.missed:
            hits = hits + (state.tick == 0) * -(-head_start // floor.interval)
        healing = hits * jnp.maximum(-damage, 0) * (players.health > 0)
        health = jnp.maximum(players.health, jnp.minimum(players.health + healing, _MAX_HEALED))
        damage = hits * jnp.maximum(damage, 0)
        if RADIATION_SUIT.is_in(players):
            leaks = HashRng.from_key(key).uniform("leak", damage.shape) < floor.leakiness
            damage *= (RADIATION_SUIT.read(players) <= 0) | leaks
        entities = state.entities.with_head(health=jnp.where(healing > 0, health, players.health))
        return state.replace(entities=HURT.write(entities, HURT.read(players) + damage))
