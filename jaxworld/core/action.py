"""What players do in a tick."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from flax import struct

from jaxworld.errors import JaxworldValueError


class Action(struct.PyTreeNode):
    """Each field is a scalar for all players or has shape [players]. One left out means 0."""

    forward: Any = None  # -1 to 1
    strafe: Any = None  # -1 to 1; right is +
    turn: Any = None  # the turn keys, -1 to 1; left is +
    yaw: Any = None  # the mouse, radians a tick; left is +
    pitch: Any = None  # the mouse, radians a tick; up is +
    jump: Any = None  # this and the next four are pressed above 0.5
    crouch: Any = None
    sprint: Any = None
    attack: Any = None
    use: Any = None
    weapon: Any = None  # the integer slot to switch to; 0 keeps the weapon in hand

    def for_players(self, players: int) -> "Action":
        """Every field as an array of shape [players], which is how stages see an action."""
        filled = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            array = jnp.asarray(0 if value is None else value, jnp.int32 if field.name == "weapon" else float)
            if array.shape not in ((), (players,)):
                raise JaxworldValueError(
                    f"Action.{field.name} has shape {array.shape}; it must be a scalar or have shape ({players},), "
                    "one value a player. To step a batch, use jax.vmap or jw.rollout."
                )
            # A NaN from a diverged policy would otherwise stay in the state for good.
            filled[field.name] = jnp.broadcast_to(jnp.where(jnp.isfinite(array), array, 0), (players,))
        return Action(**filled)


# What holding each button adds to which field.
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
WALKING_BUTTONS = tuple(BUTTONS)[:6]


def press(buttons: tuple[str, ...], held: Any) -> Action:
    """The action of holding the `buttons` that are set along the last axis of `held`."""
    fields: dict[str, Any] = {}
    for index, button in enumerate(buttons):
        name, amount = BUTTONS[button]
        if name == "weapon":
            fields[name] = jnp.where(held[..., index], amount, fields.get(name, 0))
        else:
            fields[name] = fields.get(name, 0.0) + amount * jnp.asarray(held[..., index], float)
    return Action(**fields)
