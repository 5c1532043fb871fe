"""The operations by which scripts ask about the game and its players, compute roots, and leave the level."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxworld.core.action import Action
from jaxworld.ops.indexing import take
from jaxworld.stages.acs.arithmetic import Word
from jaxworld.stages.acs.machine import Machine
from jaxworld.stages.acs.operations import Call, control, query
from jaxworld.stages.player.pickups import ARMOUR

_SINGLE_PLAYER = 0
_COOPERATIVE = 1
_DEATHMATCH = 2


def button_bits(action: Action) -> Int[Array, " players"]:
    """Returns the buttons that each player holds, as the bits that GetPlayerInput reports."""
    is_held = {
        0: action.attack > 0.5,
        1: action.use > 0.5,
        2: action.jump > 0.5,
        3: action.crouch > 0.5,
        8: action.sprint > 0.5,
        10: action.strafe > 0.5,
        11: action.strafe < -0.5,
        12: action.forward < -0.5,
        13: action.forward > 0.5,
        14: action.turn < -0.5,
        15: action.turn > 0.5,
    }
    return sum((flag.astype(jnp.int32) << bit for bit, flag in is_held.items()), jnp.int32(0))


@query
def player_input(call: Call, which: str) -> Word:
    """Returns the "buttons" or the "old_buttons" of a player, or of the activator for a negative number."""
    player = jnp.where(call.arguments[0] < 0, call.activator, call.arguments[0])
    bits = button_bits(call.action) if which == "buttons" else call.machine.old_buttons
    assert bits is not None
    return jnp.where(_is_player(call, player), take(bits, jnp.clip(player, 0, len(bits) - 1)), 0)


@query
def player_number(call: Call) -> Word:
    """Returns which player the activator is, or -1."""
    return jnp.where(_is_player(call, call.activator), call.activator, -1)


@query
def player_count(call: Call) -> int:
    """Returns the number of players and bots."""
    return call.world.seats


@query
def player_in_game(call: Call) -> Bool[Array, ""]:
    """Returns whether there is a player or a bot with a number."""
    return _is_player(call, call.arguments[0])


@query
def player_is_bot(call: Call) -> Bool[Array, ""]:
    """Returns whether a number is that of a bot."""
    return _is_player(call, call.arguments[0]) & (call.arguments[0] >= call.world.players)


@query
def armour_points(call: Call) -> Array | int:
    """Returns the activator's armour."""
    if not ARMOUR.is_in(call.state.entities):
        return 0
    armour = ARMOUR.read(call.state.entities)
    return jnp.sum(jnp.where(jnp.arange(len(armour)) == call.activator, armour, 0))


@query
def timer(call: Call) -> Word:
    """Returns the ticks since the level began."""
    return call.state.tick + call.world.spawner.head_start


@query
def skill(call: Call) -> int:
    """Returns the skill, from 0 to 4."""
    return call.stage.skill - 1


@query
def game_type(call: Call) -> int:
    """Returns whether the game has one player, is cooperative or is a deathmatch."""
    if call.world.seats == 1:
        return _SINGLE_PLAYER
    return _DEATHMATCH if call.stage.is_deathmatch else _COOPERATIVE


@query
def is_multiplayer(call: Call) -> bool:
    """Returns whether there are several players."""
    return call.world.seats > 1


@query
def is_single_player(call: Call) -> bool:
    """Returns whether there is only one."""
    return call.world.seats == 1


@query
def string_length(call: Call) -> Word:
    """Returns the number of letters in a string."""
    return call.look_up(call.stage.strings.length, call.arguments[0])


@query
def square_root(call: Call) -> Array:
    """Returns a root times a factor, which is 256 for a fixed-point number. It is rounded down."""
    value, factor, *_ = call.arguments
    return jnp.sqrt(jnp.maximum(value, 0).astype(float)) * factor


@query
def vector_length(call: Call) -> Array:
    """Returns the length of a vector in the plane, rounded down."""
    x, y = (value.astype(float) for value in call.arguments[:2])
    return jnp.sqrt(x * x + y * y)


@control
def exit_level(call: Call) -> Machine:
    """Ends the episode. As in ViZDoom, that takes one more tick, in which no script runs."""
    return call.machine.replace(is_leaving=jnp.array(True))


def _is_player(call: Call, slot: Int[Array, ""]) -> Bool[Array, ""]:
    return (slot >= 0) & (slot < call.world.seats)
