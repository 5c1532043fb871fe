"""The action spaces of ViZDoom's Gymnasium wrapper, and the values of buttons that their actions stand for."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float

from jaxworld.core.action import DELTA_BUTTONS
from jaxworld.envs.observations import FLOAT_LIMIT
from jaxworld.errors import JaxworldValueError
from jaxworld.validation import as_count

_MAX_DISCRETE_ACTIONS = 2**16


class ActionDecoder:
    """The action space for a task's buttons.

    Binary buttons make one of the spaces below, and delta buttons a `Box`. With both, the space is a `Dict` of "binary"
    and "continuous".

    Args:
        buttons: The names of the buttons.
        max_buttons_pressed: The binary space is `Discrete`, over the sets of at most this many buttons. With 0 it is
            `MultiBinary`.
        use_multi_binary_action_space: If False, `MultiDiscrete` takes the place of `MultiBinary`.

    Attributes:
        space: The action space.
    """

    def __init__(
        self, buttons: tuple[str, ...], max_buttons_pressed: int = 1, use_multi_binary_action_space: bool = True
    ) -> None:
        max_buttons_pressed = as_count(max_buttons_pressed, "max_buttons_pressed", least=0)
        self._is_delta = np.array([button in DELTA_BUTTONS for button in buttons], bool)
        num_delta = int(self._is_delta.sum())
        num_binary = len(buttons) - num_delta

        self._table: Bool[np.ndarray, "actions binary"] | None = None
        binary: spaces.Space[Any]
        if max_buttons_pressed > 0 or num_binary == 0:  # Gymnasium has no empty MultiBinary
            self._table = _list_button_sets(num_binary, max_buttons_pressed)
            binary = spaces.Discrete(len(self._table))
        elif use_multi_binary_action_space:
            binary = spaces.MultiBinary(num_binary)
        else:
            binary = spaces.MultiDiscrete([2] * num_binary)

        self._parts: dict[str, spaces.Space[Any]] = {}
        if num_binary or not num_delta:
            self._parts["binary"] = binary
        if num_delta:
            self._parts["continuous"] = spaces.Box(-FLOAT_LIMIT, FLOAT_LIMIT, (num_delta,), np.float32)
        self.space = spaces.Dict(self._parts) if len(self._parts) > 1 else next(iter(self._parts.values()))

    def decode(self, actions: Any, batch_shape: tuple[int, ...] = ()) -> Float[np.ndarray, "*batch buttons"]:
        """Checks an action, or a batch of them, against the space, and returns the value of each button."""
        parts = actions if len(self._parts) > 1 else dict.fromkeys(self._parts, actions)
        if not self._is_valid(parts, batch_shape):
            expected = f"{batch_shape[0]} actions, each" if batch_shape else "an action"
            raise JaxworldValueError(f"step takes {expected} in {self.space}, not {actions!r:.120}")

        values = np.zeros((*batch_shape, len(self._is_delta)), np.float32)
        if "binary" in parts:
            binary = np.asarray(parts["binary"]).astype(int)
            values[..., ~self._is_delta] = binary if self._table is None else self._table[binary]
        if "continuous" in parts:
            values[..., self._is_delta] = parts["continuous"]
        return values

    def _is_valid(self, parts: Any, batch_shape: tuple[int, ...]) -> bool:
        if not isinstance(parts, Mapping) or parts.keys() != self._parts.keys():
            return False
        for name, space in self._parts.items():
            try:
                array = np.asarray(parts[name])
            except ValueError:  # a ragged list
                return False
            if array.dtype.kind not in "biuf" or array.shape != (*batch_shape, *(space.shape or ())):
                return False
            if name == "continuous":
                is_inside = np.abs(array.astype(float)) <= FLOAT_LIMIT
            else:
                limit = 2 if self._table is None else len(self._table)
                is_inside = (array >= 0) & (array < limit) & (array == np.floor(array))
            if not is_inside.all():
                return False
        return True


def _list_button_sets(num_buttons: int, max_pressed: int) -> Bool[np.ndarray, "actions buttons"]:
    """Lists every set of at most `max_pressed` buttons.

    The order is ViZDoom's, which counts in binary: no button, then the last button alone, and so on.
    """
    set_sizes = range(min(max_pressed, num_buttons) + 1)
    num_actions = sum(math.comb(num_buttons, size) for size in set_sizes)
    if num_actions > _MAX_DISCRETE_ACTIONS:
        raise JaxworldValueError(
            f"max_buttons_pressed={max_pressed} would make {num_actions:,} actions. Pass 0, for MultiBinary."
        )
    rows = []
    for size in set_sizes:
        for pressed in itertools.combinations(range(num_buttons), size):
            rows.append([button in pressed for button in range(num_buttons)])
    return np.array(sorted(rows), bool)
