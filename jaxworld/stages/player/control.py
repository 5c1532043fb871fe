"""Where players look."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.numerics import clip_to_unit


class Control(struct.PyTreeNode):
    """Turns players by the keys and the mouse. A turn key starts slowly, for aiming."""

    turn_speed: Float[Array, "3"]  # radians a tick: at first, walking and running
    slow_ticks: Float[Array, ""]  # for how long the first of them holds
    pitch_range: Float[Array, "2"]  # the farthest down and up
    slots: int = struct.field(pytree_node=False)  # the players

    writes = ("entities.yaw", "entities.pitch", "entities.attributes.turn_held")

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(self.slots)
        alive = can_move(players, state.tick)
        held = jnp.where(action.turn != 0, jnp.minimum(players.attributes["turn_held"], self.slow_ticks) + 1, 0)
        speed = jnp.where(action.sprint > 0.5, self.turn_speed[2], self.turn_speed[1])
        speed = jnp.where(held <= self.slow_ticks, self.turn_speed[0], speed)
        yaw = players.yaw + alive * (clip_to_unit(action.turn) * speed + action.yaw)
        pitch = jnp.clip(players.pitch + alive * action.pitch, *self.pitch_range)
        return state.replace(entities=state.entities.with_head(yaw=wrap_angle(yaw), pitch=pitch, turn_held=held))


def can_move(players: Entities, tick: Int[Array, ""]) -> Bool[Array, "*players"]:
    return (players.activity < Activity.DEATH) & (tick >= players.attributes["still_until"])
