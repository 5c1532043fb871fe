"""Turns a jaxworld action back into the values of ViZDoom's buttons."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxworld.core.action import (
    BUTTONS,
    DELTA_BUTTONS,
    KEY_BITS,
    RUN_SIDEWAYS,
    RUNNING_LOOK_GAIN,
    WALK_SIDEWAYS,
    Action,
)
from jaxworld.errors import JaxworldValueError, join_names

_SIGNED_FIELDS = ("forward", "strafe", "turn")
_SWITCH_FIELDS = ("jump", "crouch", "sprint", "attack", "use")
_DELTA_BY_FIELD = {BUTTONS[button][0]: button for button in DELTA_BUTTONS if button not in KEY_BITS}
_MAX_IDLE_TURN = 1e-9  # `action_from_buttons` marks turn keys that are held but do not turn with a `turn` below this


def action_to_buttons(buttons: tuple[str, ...], action: Action, task: object) -> Float[np.ndarray, " buttons"]:
    """Returns the value of each button for one player's action. This is the inverse of `action_from_buttons`.

    Raises:
        JaxworldValueError: If the action does something that none of the buttons can do. The message names `task`.
    """
    amounts = {field: _effective_amount(field, raw) for field, raw in vars(action).items()}
    keys = int(amounts.pop("keys"))
    values = {button: 1.0 for button, bit in KEY_BITS.items() if keys & bit}
    if 0 < amounts["turn"] < _MAX_IDLE_TURN:
        amounts["turn"] = 0.0
        if "strafe" in values and amounts["strafe_delta"]:  # STRAFE made a turn key move the player sideways
            key = "turn_right" if amounts["strafe_delta"] > 0 else "turn_left"
            if key in buttons:
                values[key] = 1.0
                sideways = RUN_SIDEWAYS if amounts["sprint"] else WALK_SIDEWAYS
                amounts["strafe_delta"] -= math.copysign(sideways, amounts["strafe_delta"])
        elif "turn_left" in buttons and "turn_right" in buttons:
            values |= {"turn_left": 1.0, "turn_right": 1.0}

    for field, amount in amounts.items():
        if not amount:
            continue
        gain = RUNNING_LOOK_GAIN if field == "pitch" and amounts["sprint"] else 1.0
        button = _find_key(field, amount / gain)
        value = 1.0
        if field in _DELTA_BY_FIELD and button not in buttons:
            button = _DELTA_BY_FIELD[field]
            value = amount / BUTTONS[button][1]
        if button is None:
            raise JaxworldValueError(
                f"{task}: the agent chose Action({field}={amount:g}), which no key can do: in ViZDoom a key is either "
                "held or not."
            )
        if button not in buttons:
            raise _missing_button(task, f"Action({field}={amount:g})", button, buttons)
        values[button] = value
    for button in values.keys() - set(buttons):
        raise _missing_button(task, f"Action(keys={keys})", button, buttons)
    return np.array([values.get(button, 0.0) for button in buttons])


def _missing_button(task: object, choice: str, button: str, buttons: tuple[str, ...]) -> JaxworldValueError:
    return JaxworldValueError(
        f"{task}: the agent chose {choice}, which needs {button.upper()}. "
        f"The available_buttons are {join_names(buttons).upper()}."
    )


def _effective_amount(field: str, raw: Any) -> float:
    """Returns one field of an action as jaxworld would apply it: clipped or thresholded, and 0 unless finite."""
    amount = 0.0 if raw is None else np.asarray(raw, float).item()
    if not math.isfinite(amount):
        return 0.0
    if field in _SIGNED_FIELDS:
        return min(max(amount, -1.0), 1.0)
    return float(amount > 0.5) if field in _SWITCH_FIELDS else amount


def _find_key(field: str, amount: float) -> str | None:
    """Returns the key that sets an action's field to this amount, if there is one."""
    for button, (key_field, key_amount) in BUTTONS.items():
        if key_field == field and button not in DELTA_BUTTONS and math.isclose(key_amount, amount, rel_tol=1e-3):
            return button
    return None
