"""Floors that hurt."""

from flax import struct
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World

INTERVAL = 32  # ticks


class Hazards(struct.PyTreeNode):
    """Every INTERVAL ticks of the level's own clock, a floor hurts the players who stand on it."""

    slots: int = struct.field(pytree_node=False)
    missed: int = struct.field(pytree_node=False, default=0)  # hits before the first state, which the first tick deals

    writes = ("entities.attributes.hurt",)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(world.seats)
        damage = world.terrain.hazard(state.terrain, players.cell, players.position[:, 2])
        if "shielded" in players.attributes:
            damage *= players.attributes["shielded"] <= 0
        due = (state.tick + world.spawner.head_start) % INTERVAL == 0
        if self.missed:
            due = due + (state.tick == 0) * self.missed
        return state.replace(entities=state.entities.with_head(hurt=players.attributes["hurt"] + due * damage))
