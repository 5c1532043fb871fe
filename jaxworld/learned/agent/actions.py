"""A discrete set of actions, each a set of buttons held together."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxworld.core.action import Action, press
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.ops.indexing import take

Actions = tuple[tuple[str, ...], ...]


def usual_actions(buttons: tuple[str, ...]) -> Actions:
    """No button, then each alone."""
    return ((), *((button,) for button in buttons))


def parse_actions(names: Iterable[str], buttons: tuple[str, ...]) -> Actions:
    """Reads names such as "move_forward+turn_left". "none" or "" holds no button."""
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


def action_at(actions: Actions, index: Int[Array, "*n"]) -> Action:
    """An index outside the set takes the nearest end."""
    buttons = tuple(dict.fromkeys(button for held in actions for button in held))
    table = np.array([[button in held for button in buttons] for held in actions], bool)
    return press(buttons, take(table, jnp.clip(index, 0, len(actions) - 1)))
