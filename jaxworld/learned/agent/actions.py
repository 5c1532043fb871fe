"""Discrete action sets, in which each action is a combination of buttons; groups of them; and continuous actions."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxworld.core.action import DELTA_BUTTONS, Action, action_from_buttons
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.ops.indexing import take

# For each action, its presses: the name of a key, or a delta with its value, such as "turn_left_right_delta=-5".
ActionSet = tuple[tuple[str, ...], ...]

# For each continuous action, its name and its largest magnitude. The name is a delta's or one of MOUSE_FIELDS.
ContinuousActions = tuple[tuple[str, float], ...]

MAX_ACTIONS = 1024
MOUSE_FIELDS = ("yaw", "pitch")  # of an Action. Every world takes them, whatever its buttons.

_PLUS = re.compile(r"(?<!=)\+")  # between buttons, and not the sign of a value


def default_actions(buttons: tuple[str, ...]) -> ActionSet:
    """Returns the default action set: a no-op, then each button on its own. A delta has an action for each sign."""
    presses = []
    for button in buttons:
        size = DELTA_BUTTONS.get(button)
        presses += [button] if size is None else [_format_press(button, -size), _format_press(button, size)]
    return ((), *((press,) for press in presses))


def parse_actions(names: Iterable[str], buttons: tuple[str, ...]) -> ActionSet:
    """Parses action names into an action set.

    Args:
        names: Names such as "move_forward+turn_left" or "attack+turn_left_right_delta=-5". "none" or "" is the no-op.
            A name with alternatives, such as "none|attack + turn_left|turn_right", stands for all their combinations.
        buttons: The buttons that a name may use. Each action lists its buttons in this order.

    Raises:
        JaxworldValueError: If there are no names, a name is not a string, or it has an unknown button or a wrong value.
    """
    actions = []
    for name in names:
        if not isinstance(name, str):
            raise JaxworldValueError(f'an action must be a name such as "move_forward+turn_left", not {name!r}')
        where = f"action {name!r}"
        parts = _PLUS.split(name) if name.strip() else []
        groups = [[_parse_press(word, buttons, where) for word in part.split("|")] for part in parts]
        if (count := math.prod(map(len, groups))) > MAX_ACTIONS:
            raise JaxworldValueError(f"{where}: it has {count:,} combinations; the limit is {MAX_ACTIONS:,}.")
        for combination in itertools.product(*groups):
            values = {button: value for press in combination for button, value in press.items()}
            actions.append(tuple(_format_press(button, values[button]) for button in buttons if button in values))
    if not actions:
        raise JaxworldValueError("the list of actions is empty")
    return tuple(actions)


def split_press(press: str) -> tuple[str, float]:
    """Returns the button and the value of one press of an action."""
    button, _, value = press.partition("=")
    return button, float(value or 1)


def button_values(actions: ActionSet, buttons: tuple[str, ...]) -> Float[np.ndarray, "actions buttons"]:
    """Returns the value that each action gives each button, as ViZDoom takes it."""
    presses = [dict(map(split_press, action)) for action in actions]
    return np.array([[values.get(button, 0) for button in buttons] for values in presses], np.float32)


def pressed_buttons(actions: ActionSet) -> tuple[str, ...]:
    """Returns the buttons that any of the actions presses, in order of first use."""
    return tuple(dict.fromkeys(split_press(press)[0] for action in actions for press in action))


def index_to_action(actions: ActionSet, index: Int[Array, "*n"]) -> Action:
    """Converts an index into the action set to an `Action`. An index that is out of range is clipped."""
    return action_from_buttons(*_look_up_buttons(actions, index))


def factored_to_action(
    groups: Sequence[ActionSet],
    continuous: ContinuousActions,
    indices: Sequence[Int[Array, "*n"]],
    values: Float[Array, "*n continuous"],
) -> Action:
    """Combines a choice in each group with continuous values, which are clipped to [-1, 1] and scaled to their limits.

    No button may be in two groups, or both in a group and continuous.
    """
    columns: dict[str, Array] = {}
    for group, index in zip(groups, indices, strict=True):
        buttons, row = _look_up_buttons(group, index)
        columns |= {button: row[..., number] for number, button in enumerate(buttons)}
    for number, (name, limit) in enumerate(continuous):
        columns[name] = limit * jnp.clip(values[..., number], -1, 1)

    mouse = {field: columns.pop(field) for field in MOUSE_FIELDS if field in columns}
    action = action_from_buttons(tuple(columns), jnp.stack(list(columns.values()), axis=-1)) if columns else Action()
    for field, amount in mouse.items():
        by_buttons = getattr(action, field)
        action = action.replace(**{field: amount if by_buttons is None else by_buttons + amount})
    return action


def _look_up_buttons(actions: ActionSet, index: Int[Array, "*n"]) -> tuple[tuple[str, ...], Float[Array, "*n buttons"]]:
    buttons = pressed_buttons(actions)
    return buttons, take(button_values(actions, buttons), jnp.clip(index, 0, len(actions) - 1))


def _format_press(button: str, value: float) -> str:
    return f"{button}={value:g}" if button in DELTA_BUTTONS else button


def _parse_press(word: str, buttons: tuple[str, ...], where: str) -> dict[str, float]:
    """Returns the value by button for a word such as "attack" or "turn_left_right_delta=5". "none" has no button."""
    if word.strip().casefold() == "none":
        return {}
    name, has_value, text = word.partition("=")
    button = match_name(name, buttons, "button", where)
    if button not in DELTA_BUTTONS:
        if has_value:
            raise JaxworldValueError(f"{where}: {button} is either held or not, so it takes no value.")
        return {button: 1.0}
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise JaxworldValueError(f"{where}: {button} needs a number, as in {button}={-DELTA_BUTTONS[button]:g}.")
    return {button: value}
