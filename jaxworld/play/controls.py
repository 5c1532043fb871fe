"""A tab's keys and mouse, as actions."""

from collections.abc import Collection, Sequence

import numpy as np

from jaxworld.core.action import BUTTONS, Action
from jaxworld.errors import match_name
from jaxworld.play.messages import Input
from jaxworld.storage.recordings.states import ACTION_FIELDS

Deed = dict[str, float]  # one player's action, by field


class Controls:
    def __init__(self) -> None:
        self._held: set[str] = set()
        self._tapped: set[str] = set()  # so that a press shorter than a tick still counts
        self._yaw = self._pitch = 0.0

    def hear(self, message: Input) -> None:
        self._held = {match_name(button, BUTTONS, "button") for button in message.held}
        self._tapped |= self._held
        self._yaw, self._pitch = self._yaw + message.yaw, self._pitch + message.pitch

    @property
    def is_active(self) -> bool:
        return bool(self._held or self._tapped or self._yaw or self._pitch)

    def forget(self) -> None:
        """Drops all but the buttons that are still held."""
        self._tapped, self._yaw, self._pitch = set(), 0.0, 0.0

    def take(self, buttons: Collection[str] = BUTTONS, mouse: bool = True) -> Deed:
        """What has been done since the last tick, with only these buttons."""
        deed = dict.fromkeys(ACTION_FIELDS, 0.0) | ({"yaw": self._yaw, "pitch": self._pitch} if mouse else {})
        for button in sorted((self._held | self._tapped) & set(buttons)):
            field, amount = BUTTONS[button]
            deed[field] = amount if field == "weapon" else deed[field] + amount
        self.forget()
        return deed


def action_of(deeds: Sequence[Deed]) -> Action:
    dtypes = dict.fromkeys(ACTION_FIELDS, np.float32) | {"weapon": np.int32}
    return Action(**{field: np.array([deed[field] for deed in deeds], dtype) for field, dtype in dtypes.items()})
