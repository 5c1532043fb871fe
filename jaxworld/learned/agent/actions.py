"""Discrete action sets, in which each action is a combination of buttons."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxworld.core.action import Action, action_from_buttons
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.ops.indexing import take

ActionSet = tuple[tuple[str, ...], ...]  # for each action, the names of the buttons that it holds


def default_actions(buttons: tuple[str, ...]) -> ActionSet:
    """Returns the default action set: a no-op, followed by each button on its own."""
    return ((), *((button,) for button in buttons))


def parse_actions(names: Iterable[str], buttons: tuple[str, ...]) -> ActionSet:
    """Parses action names into an action set.

    Args:
        names: One name for each action, such as "move_forward+turn_left". "none" or "" is the no-op.
        buttons: The buttons that a name may use. Each action lists its buttons in this order.

    Raises:
        JaxworldValueError: If there are no names, or a name is not a string or has an unknown button.
    """
    actions = []
    for name in names:
        if not isinstance(name, str):
            raise JaxworldValueError(f'an action must be a name such as "move_forward+turn_left", not {name!r}')
        words = [] if name.strip().casefold() in ("", "none") else name.split("+")
        held = {match_name(word, buttons, "button", f"action {name!r}") for word in words}
        actions.append(tuple(button for button in buttons if button in held))
    if not actions:
        raise JaxworldValueError("the list of actions is empty")
    return tuple(actions)


def index_to_action(actions: ActionSet, index: Int[Array, "*n"]) -> Action:
    """Converts an index into the action set to an `Action`. An index that is out of range is clipped."""
    buttons = tuple(dict.fromkeys(button for held in actions for button in held))
    is_held = np.array([[button in held for button in buttons] for held in actions], bool)
    return action_from_buttons(buttons, take(is_held, jnp.clip(index, 0, len(actions) - 1)))
