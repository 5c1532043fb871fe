"""Turns a tab's keyboard and mouse input into actions."""

from collections.abc import Collection, Sequence

import numpy as np

from jaxworld.core.action import BUTTONS, PLAIN_BUTTONS, Action
from jaxworld.errors import match_name
from jaxworld.play.messages import Input
from jaxworld.storage.recordings.states import ACTION_FIELDS

PlayerAction = dict[str, float]  # one player's action, by the field of `Action`


class Controls:
    """The input that one tab has sent since the last tick."""

    def __init__(self) -> None:
        self._held: set[str] = set()
        self._pressed_since_tick: set[str] = set()  # so that a press shorter than a tick still counts
        self._yaw = 0.0  # radians that the mouse has turned
        self._pitch = 0.0

    @property
    def is_active(self) -> bool:
        """Whether there is any input."""
        return bool(self._held or self._pressed_since_tick or self._yaw or self._pitch)

    def update(self, message: Input) -> None:
        """Adds the input of a message."""
        self._held = {match_name(button, BUTTONS, "button") for button in message.held}
        self._pressed_since_tick |= self._held
        self._yaw += message.yaw
        self._pitch += message.pitch

    def clear(self) -> None:
        """Drops all input except the buttons that are still held."""
        self._pressed_since_tick = set()
        self._yaw = 0.0
        self._pitch = 0.0

    def next_action(self, buttons: Collection[str], use_mouse: bool) -> PlayerAction:
        """Consumes the input and returns it as an action. Any button that is not in `buttons` is ignored."""
        action = no_op()
        if use_mouse:
            action["yaw"] = self._yaw
            action["pitch"] = self._pitch
        for button in sorted((self._held | self._pressed_since_tick) & set(buttons) & PLAIN_BUTTONS.keys()):
            field, amount = BUTTONS[button]
            action[field] = amount if field == "weapon" else action[field] + amount
        self.clear()
        return action


def no_op() -> PlayerAction:
    """Returns the action that does nothing."""
    return dict.fromkeys(ACTION_FIELDS, 0.0)


def stack_actions(actions: Sequence[PlayerAction]) -> Action:
    """Joins the players' actions into one `Action` whose fields have shape [players]."""
    dtypes = dict.fromkeys(ACTION_FIELDS, np.float32) | {"weapon": np.int32}
    return Action(**{field: np.array([action[field] for action in actions], dtype) for field, dtype in dtypes.items()})
