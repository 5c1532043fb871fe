"""A learned stage that turns and tilts the players' view."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.learned.binding import Binding, read_memory
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.numerics import clip_to_unit
from jaxworld.stages.player.control import FROZEN_UNTIL, can_move

MAX_HELD_TICKS = 15  # the time for which a turn key has been held is clipped to this
TURN_SCALE = 0.1  # radians a tick, for a weight of 1

_LABEL = "the learned control"


class TurnMemory(NamedTuple):
    """What the stage remembers between ticks."""

    held: Int[Array, " players"]  # the ticks for which a turn key has been held


class LearnedControl(struct.PyTreeNode):
    """A stage that turns each player at a speed that depends on how long the key has been held.

    Attributes:
        weights: "speed" is the usual turning speed. "walking" adds to it by the ticks that the key has been held, and
            "running" adds to that while the player sprints. "mouse" has the gains of yaw and pitch.
        pitch_range: The limits down and up, in radians.
    """

    weights: dict[str, Any]
    pitch_range: Float[Array, "2"]

    replaces = "control"
    writes = ("entities.yaw", "entities.pitch", "memory")

    def bind(self, world: World) -> "LearnedControl":
        """Checks that the world has players that can turn."""
        Binding(attributes=(FROZEN_UNTIL.name,)).bind(world, _LABEL)
        return self

    def init(self, world: World, state: State) -> TurnMemory:
        """Returns the stage's memory at the start of an episode."""
        return TurnMemory(jnp.zeros(world.seats, jnp.int32))

    def predict(self, action: Action, held: Int[Array, " n"]) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """Returns the changes of yaw and of pitch in one tick, in radians."""
        weights = self.weights
        speed = weights["speed"] + weights["walking"][held] + (action.sprint > 0.5) * weights["running"][held]
        yaw = TURN_SCALE * speed * clip_to_unit(action.turn) + weights["mouse"][0] * action.yaw
        return yaw, weights["mouse"][1] * action.pitch

    def __call__(
        self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str = "control"
    ) -> State:
        (held,) = read_memory(state, stage_name, _LABEL)
        players = state.entities.head(world.seats)
        turn, tilt = self.predict(action, held)
        yaw = wrap_angle(players.yaw + can_move(players, state.tick) * turn)
        pitch = jnp.clip(players.pitch + (players.activity < Activity.DEATH) * tilt, *self.pitch_range)
        memory = TurnMemory(jnp.where(action.turn != 0, jnp.minimum(held + 1, MAX_HELD_TICKS), 0))
        entities = state.entities.with_head(yaw=yaw, pitch=pitch)
        return state.replace(entities=entities, memory=state.memory | {stage_name: memory})
