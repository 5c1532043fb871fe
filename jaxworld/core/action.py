"""What players do in a tick, and the named buttons that map to it."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from flax import struct

from jaxworld.errors import JaxworldValueError

# For each button: the field of an Action that it changes, and the amount that holding it adds.
BUTTONS: dict[str, tuple[str, float]] = {
    "move_forward": ("forward", 1),
    "move_backward": ("forward", -1),
    "move_left": ("strafe", -1),
    "move_right": ("strafe", 1),
    "turn_left": ("turn", 1),
    "turn_right": ("turn", -1),
    "jump": ("jump", 1),
    "crouch": ("crouch", 1),
    "speed": ("sprint", 1),
    "attack": ("attack", 1),
    "use": ("use", 1),
    "look_up": ("pitch", 0.0431),
    "look_down": ("pitch", -0.0431),
} | {f"select_weapon{slot}": ("weapon", slot) for slot in range(1, 10)}
WALKING_BUTTONS = ("move_forward", "move_backward", "move_left", "move_right", "turn_left", "turn_right")


class Action(struct.PyTreeNode):
    """The players' input for one tick.

    Each field is a scalar, which applies to every player, or an array of shape `[players]`. A field that is left out
    counts as 0, and so does a value that is not finite.

    Attributes:
        forward: The move keys, from -1 (backward) to 1 (forward).
        strafe: The strafe keys, from -1 (left) to 1 (right).
        turn: The turn keys, from -1 (right) to 1 (left).
        yaw: Horizontal mouse movement, in radians per tick. Left is positive.
        pitch: Vertical mouse movement, in radians per tick. Up is positive.
        jump: Jumps. This button and the next four count as pressed above 0.5.
        crouch: Crouches.
        sprint: Runs and turns faster.
        attack: Fires the current weapon, or digs out a voxel.
        use: Operates a door or a switch, or places a voxel.
        weapon: The number key of the weapon to switch to, as an integer. 0 keeps the current weapon.
    """

    forward: Any = None
    strafe: Any = None
    turn: Any = None
    yaw: Any = None
    pitch: Any = None
    jump: Any = None
    crouch: Any = None
    sprint: Any = None
    attack: Any = None
    use: Any = None
    weapon: Any = None

    def for_players(self, players: int) -> "Action":
        """Fills in and broadcasts every field. This is the form in which stages receive an action.

        Args:
            players: The number of players.

        Returns:
            An action whose fields all have shape `[players]`. `weapon` is int32 and the others are floats.

        Raises:
            JaxworldValueError: If a field is neither a scalar nor of shape `[players]`.
        """
        filled = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            dtype = jnp.int32 if field.name == "weapon" else float
            array = jnp.asarray(0 if value is None else value, dtype)
            if array.shape not in ((), (players,)):
                raise JaxworldValueError(
                    f"Action.{field.name} has shape {array.shape}; it must be a scalar or have shape ({players},), "
                    "one value a player. To step a batch, use jax.vmap or jw.rollout."
                )
            # A NaN from a diverged policy would otherwise stay in the state for good.
            filled[field.name] = jnp.broadcast_to(jnp.where(jnp.isfinite(array), array, 0), (players,))
        return Action(**filled)


def action_from_buttons(buttons: tuple[str, ...], held: Any) -> Action:
    """Converts button states to an action.

    Args:
        buttons: Keys of `BUTTONS`.
        held: Whether each button is held, of shape `[..., buttons]`.
    """
    fields: dict[str, Any] = {}
    for index, button in enumerate(buttons):
        name, amount = BUTTONS[button]
        if name == "weapon":
            fields[name] = jnp.where(held[..., index], amount, fields.get(name, 0))
        else:
            fields[name] = fields.get(name, 0.0) + amount * jnp.asarray(held[..., index], float)
    return Action(**fields)
