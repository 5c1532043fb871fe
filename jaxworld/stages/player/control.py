"""The stage that turns and tilts the players' view."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import KEY_BITS, Action
from jaxworld.core.attributes import Attribute, paths
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.numerics import clip_to_unit
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.context import BuildContext

FROZEN_UNTIL = Attribute("still_until", Pool.PLAYERS, "first tick at which the player can move")
TURN_HELD = Attribute("turn_held", Pool.PLAYERS, "ticks for which a turn key has been held")
# Only for the game variable ON_GROUND
WAS_GROUNDED = Attribute("was_grounded", Pool.PLAYERS, "1 if the player stood when it last had control")
# Only in a world that has the button TURN180
HALF_TURN_LEFT = Attribute("half_turn_left", Pool.PLAYERS, "ticks for which the player goes on turning round")
HALF_TURN_HELD = Attribute("half_turn_held", Pool.PLAYERS, "1 if the button was held a tick ago")

FIRST_MOVE_TICK = 8  # on the level's own clock; players cannot move before it
_HALF_TURN_TICKS = 9
_MAX_PITCH = 89.9  # degrees; the pitch needs a finite tangent


class Control(struct.PyTreeNode):
    """Turns players by the keys and the mouse. A turn key starts slowly, which helps aiming."""

    turn_speed: Float[Array, "3"]  # radians per tick: at first, when walking and when running
    slow_ticks: Float[Array, ""]  # for how long the first of those speeds applies
    pitch_range: Float[Array, "2"]  # radians; the limits down and up
    slots: int = struct.field(pytree_node=False)  # the players

    adds = (FROZEN_UNTIL, TURN_HELD)
    reads = paths(FROZEN_UNTIL)
    writes = paths("entities.yaw", "entities.pitch", TURN_HELD, HALF_TURN_LEFT, HALF_TURN_HELD, WAS_GROUNDED)

    @classmethod
    def build(cls, context: BuildContext) -> Self:
        """Builds the stage, which every world has."""
        movement = context.spec.movement
        context.set_initial(FROZEN_UNTIL, max(FIRST_MOVE_TICK - context.spec.episode.start_tick, 0))
        if "turn180" in context.spec.episode.buttons:
            context.add(HALF_TURN_LEFT, HALF_TURN_HELD)
        return from_numpy(cls)(
            turn_speed=np.radians(movement.turn_speed),
            slow_ticks=np.float64(movement.slow_turn_ticks),
            pitch_range=np.radians(np.clip(movement.pitch_range, -_MAX_PITCH, _MAX_PITCH)),
            slots=context.pool_end(Pool.PLAYERS),
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        players = state.entities.head(self.slots)
        ticks_held = jnp.where(action.turn != 0, jnp.minimum(TURN_HELD.read(players), self.slow_ticks) + 1, 0)
        speed = jnp.where(action.sprint > 0.5, self.turn_speed[2], self.turn_speed[1])
        speed = jnp.where(ticks_held <= self.slow_ticks, self.turn_speed[0], speed)

        has_control = can_move(players, state.tick)
        turn = clip_to_unit(action.turn) * speed + action.yaw
        entities = TURN_HELD.write(state.entities, ticks_held)
        if HALF_TURN_LEFT.is_in(players):
            entities, turn = _turn_round(entities, action, has_control, turn)
        if WAS_GROUNDED.is_in(players):
            entities = WAS_GROUNDED.write(
                entities, jnp.where(has_control, players.grounded, WAS_GROUNDED.read(players))
            )

        is_alive = players.activity < Activity.DEATH  # a frozen player can still look up and down
        pitch = jnp.clip(players.pitch + is_alive * action.pitch, *self.pitch_range)
        return state.replace(entities=entities.with_head(yaw=wrap_angle(players.yaw + has_control * turn), pitch=pitch))


def _turn_round(
    entities: Entities, action: Action, has_control: Bool[Array, " players"], turn: Float[Array, " players"]
) -> tuple[Entities, Float[Array, " players"]]:
    """A press of TURN180 starts half a turn to the left. While that lasts, it takes the place of `turn`."""
    is_held = jnp.zeros_like(has_control) if action.keys is None else action.keys & KEY_BITS["turn180"] != 0
    is_pressed = is_held & (HALF_TURN_HELD.read(entities) == 0)
    ticks_left = jnp.where(is_pressed, _HALF_TURN_TICKS, HALF_TURN_LEFT.read(entities))
    is_turning = has_control & (ticks_left > 0)
    entities = HALF_TURN_LEFT.write(HALF_TURN_HELD.write(entities, is_held), ticks_left - is_turning)
    return entities, jnp.where(is_turning, jnp.pi / _HALF_TURN_TICKS, turn)


def can_move(players: Entities, tick: Int[Array, ""]) -> Bool[Array, "*players"]:
    """Returns which players are alive and not frozen, as they are at the start of a level and after a teleport."""
    return (players.activity < Activity.DEATH) & (tick >= FROZEN_UNTIL.read(players))
