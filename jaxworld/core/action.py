"""What players do in a tick, and the named buttons that map to it."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from flax import struct

from jaxworld.errors import JaxworldValueError
from jaxworld.ops.surrogates import straight_through

MOUSE_STEP = 2 * math.pi / 65536  # radians; ViZDoom turns by whole multiples of this
# ViZDoom's units of movement, in which the movement deltas are given
WALK_FORWARD = 25
WALK_SIDEWAYS = 24
RUN_SIDEWAYS = 40
MAX_MOVE = 50

# These act once, in the tick in which they are pressed. Of several that select a weapon, the last one here wins.
COMMAND_BUTTONS = (
    *(f"select_weapon{slot}" for slot in (1, 2, 3, 4, 5, 6, 7, 8, 9, 0)),
    "select_next_weapon",
    "select_prev_weapon",
    "drop_selected_weapon",
    "activate_selected_item",  # there is never such an item, so it only cancels the choice of a weapon
    "turn180",
)
# Doom has no use for these: its weapons have one mode, its items act when they are picked up, and nobody flies.
INERT_BUTTONS = (
    "altattack",
    "reload",
    "zoom",
    "move_up",
    "move_down",
    "land",
    "select_next_item",
    "select_prev_item",
    "drop_selected_item",
    "move_up_down_delta",
)
KEY_BITS = {button: 1 << bit for bit, button in enumerate((*COMMAND_BUTTONS, "strafe", *INERT_BUTTONS))}  # Action.keys

# The buttons that take a number, each with the size at which it acts about as much as a key does.
DELTA_BUTTONS: dict[str, float] = {
    "look_up_down_delta": 2.5,  # degrees up
    "turn_left_right_delta": 3.5,  # degrees to the right
    "move_forward_backward_delta": WALK_FORWARD,
    "move_left_right_delta": WALK_SIDEWAYS,  # to the right
    "move_up_down_delta": WALK_FORWARD,
}

# For each button: the field of an Action that it changes, and the amount that holding it, or a delta of 1, adds.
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
    "look_up": ("pitch", 450 * MOUSE_STEP),
    "look_down": ("pitch", -450 * MOUSE_STEP),
    **{button: ("keys", bit) for button, bit in KEY_BITS.items()},
    **{f"select_weapon{slot}": ("weapon", slot) for slot in range(1, 10)},
    "look_up_down_delta": ("pitch", math.radians(1)),
    "turn_left_right_delta": ("yaw", -math.radians(1)),
    "move_forward_backward_delta": ("forward_delta", 1),
    "move_left_right_delta": ("strafe_delta", 1),
}
# The keys that set one of an Action's own fields. Only these have a column of their own in a table of actions.
PLAIN_BUTTONS = {
    button: (name, amount)
    for button, (name, amount) in BUTTONS.items()
    if name != "keys" and button not in DELTA_BUTTONS
}
WALKING_BUTTONS = ("move_forward", "move_backward", "move_left", "move_right", "turn_left", "turn_right")
OPTIONAL_FIELDS = ("forward_delta", "strafe_delta", "keys")  # of an Action; they stay None unless they are given
INTEGER_FIELDS = ("weapon", "keys")

RUNNING_LOOK_GAIN = 512 / 450
# The `turn` of keys that are held but do not turn, such as both at once. The time for which they are held still counts.
_IDLE_TURN = 2.0**-60
_ROUNDING_SLACK = 1e-3  # of a step, so that float32 cannot tip a delta that lies on a step into the one before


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
        forward_delta: ViZDoom's MOVE_FORWARD_BACKWARD_DELTA. It adds to the move keys, where walking is 25, and the
            sum is limited to 50.
        strafe_delta: ViZDoom's MOVE_LEFT_RIGHT_DELTA, likewise. Walking to the right is 24.
        keys: Which of ViZDoom's other buttons are held, such as TURN180 and SELECT_NEXT_WEAPON, as a bit mask.
            `jaxworld.core.action.action_from_buttons` sets it.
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
    forward_delta: Any = None
    strafe_delta: Any = None
    keys: Any = None

    def for_players(self, players: int) -> "Action":
        """Fills in and broadcasts every field. This is the form in which stages receive an action.

        Args:
            players: The number of players.

        Returns:
            An action whose fields all have shape `[players]`. `weapon` and `keys` are int32 and the others are floats.
            `forward_delta`, `strafe_delta` and `keys` stay None if they are.

        Raises:
            JaxworldValueError: If a field is neither a scalar nor of shape `[players]`.
        """
        filled = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and field.name in OPTIONAL_FIELDS:
                continue
            dtype = jnp.int32 if field.name in INTEGER_FIELDS else float
            array = jnp.asarray(0 if value is None else value, dtype)
            if array.shape not in ((), (players,)):
                raise JaxworldValueError(
                    f"Action.{field.name} has shape {array.shape}; it must be a scalar or have shape ({players},), "
                    "one value a player. To step a batch, use jax.vmap or jw.rollout."
                )
            # A NaN from a diverged policy would otherwise stay in the state for good.
            filled[field.name] = jnp.broadcast_to(jnp.where(jnp.isfinite(array), array, 0), (players,))
        return Action(**filled)


def join_actions(first: Action, second: Action) -> Action:
    """Concatenates the actions of two groups of players, each as `for_players` returns it."""
    joined = {}
    for name, left in vars(first).items():
        right = getattr(second, name)
        if left is not None or right is not None:
            dtype = jnp.int32 if name in INTEGER_FIELDS else float
            left = jnp.zeros(first.forward.shape, dtype) if left is None else left
            right = jnp.zeros(second.forward.shape, dtype) if right is None else right
            joined[name] = jnp.append(left, right)
    return Action(**joined)


def action_from_buttons(buttons: tuple[str, ...], values: Any) -> Action:
    """Converts the values of buttons, as ViZDoom's `make_action` takes them, to an action.

    Args:
        buttons: Keys of `BUTTONS`.
        values: Of shape `[..., buttons]`. A key is held unless its value is 0. The deltas that turn and look are in
            degrees per tick, and those that move are in ViZDoom's units, in which walking is 25.
    """
    columns = {button: values[..., index] for index, button in enumerate(buttons)}
    held = {button: jnp.asarray(column, bool) for button, column in columns.items()}
    runs = held.get("speed", False)

    fields: dict[str, Any] = {}
    for button, column in columns.items():
        name, amount = BUTTONS[button]
        if button in KEY_BITS:
            fields["keys"] = fields.get("keys", 0) | jnp.where(held[button], jnp.int32(KEY_BITS[button]), 0)
        if name == "weapon":
            fields[name] = jnp.where(held[button], amount, fields.get(name, 0))
        elif name != "keys":
            fields[name] = fields.get(name, 0.0) + _button_effect(button, column, runs)

    if "turn" in fields and "strafe" in held:  # while STRAFE is held, the turn keys move the player sideways
        sideways = -fields["turn"] * jnp.where(runs, float(RUN_SIDEWAYS), float(WALK_SIDEWAYS))
        fields["strafe_delta"] = fields.get("strafe_delta", 0.0) + jnp.where(held["strafe"], sideways, 0.0)
        fields["turn"] = jnp.where(held["strafe"], 0.0, fields["turn"])
    if "turn" in fields:
        holds_turn_key = held.get("turn_left", False) | held.get("turn_right", False)
        fields["turn"] = jnp.where(holds_turn_key & (fields["turn"] == 0), _IDLE_TURN, fields["turn"])
    return Action(**fields)


def _button_effect(button: str, value: Any, runs: Any) -> Any:
    """Returns what one button adds to its field."""
    name, amount = BUTTONS[button]
    if button in DELTA_BUTTONS:
        step = MOUSE_STEP if name in ("yaw", "pitch") else 1.0
        steps = jnp.asarray(value, float) * (abs(amount) / step)
        return math.copysign(step, amount) * straight_through(jnp.floor(steps + _ROUNDING_SLACK), steps)
    effect = amount * jnp.asarray(value, bool).astype(float)
    return jnp.where(runs, effect * RUNNING_LOOK_GAIN, effect) if name == "pitch" else effect
