"""Numbers each recorded action by its place in a list of actions, as a classifier or an embedding table needs it.

The index is found from the `action/...` fields after an episode, so it is the same whoever played and in which engine.
"""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxworld.core.action import BUTTONS, DELTA_BUTTONS, KEY_BITS, MOUSE_STEP, PLAIN_BUTTONS, Action
from jaxworld.learned.agent.actions import ActionSet, index_to_action, split_press

ACTION_INDEX = "action_index"  # the field: int32 [T, players]
NO_ACTION = -1  # the index of a row in which none of the listed actions was taken
MAX_COMBINATIONS = 4096  # in a list
# The fields of an `Action` that take any number, and not just a key's value.
CONTINUOUS_FIELDS = ("yaw", "pitch", "forward_delta", "strafe_delta")

_FIELDS = tuple(field.name for field in dataclasses.fields(Action))
_NO_BUTTON = "none"
_BETWEEN_PRESSES = re.compile(r"\+(?=[a-z])")  # and not the sign in a number
# A number key sets both `weapon` and its bit of `keys`, which a recording may lack.
_WEAPON_BITS = sum(bit for button, bit in KEY_BITS.items() if button in PLAIN_BUTTONS)


@dataclasses.dataclass(frozen=True)
class ActionList:
    """The actions that an index refers to.

    Attributes:
        actions: The buttons that each action presses.
        unindexed: The fields of an `Action` that the index says nothing about, such as the mouse's.
    """

    actions: ActionSet
    unindexed: tuple[str, ...]

    @classmethod
    def from_agent(cls, agent: Any, buttons: Iterable[str]) -> "ActionList | None":
        """Returns an agent's own list, or every combination of its groups, or None if it has neither.

        An agent with groups may also use the deltas among `buttons` as continuous actions.
        """
        if _is_action_set(getattr(agent, "actions", None)):
            return cls(tuple(agent.actions), ())
        groups = getattr(agent, "groups", None)
        if not isinstance(groups, tuple | list) or not groups or not all(map(_is_action_set, groups)):
            return None
        used = {BUTTONS[split_press(press)[0]][0] for group in groups for action in group for press in action}
        return cls._combine(groups, tuple(name for name in _delta_fields(buttons) if name not in used))

    @classmethod
    def from_buttons(cls, buttons: Iterable[str]) -> "ActionList | None":
        """Returns every combination of the keys with at most one for each control, or None if there are too many.

        A control is a field of an `Action`, so opposite keys share one. The first action presses nothing.
        """
        buttons = tuple(buttons)
        unindexed = _delta_fields(buttons)
        choices: dict[str, list[tuple[str, ...]]] = {}
        for button in buttons:
            if (control := BUTTONS[button][0]) not in unindexed:
                choices.setdefault(control, [()]).append((button,))
        return cls._combine(list(choices.values()), unindexed)

    @classmethod
    def _combine(cls, groups: Sequence[Sequence[tuple[str, ...]]], unindexed: tuple[str, ...]) -> "ActionList | None":
        if not groups or math.prod(map(len, groups)) > MAX_COMBINATIONS:
            return None
        return cls(tuple(sum(presses, ()) for presses in itertools.product(*groups)), unindexed)

    @classmethod
    def from_about(cls, about: Mapping[str, Any]) -> "ActionList | None":
        """Returns the list in a recording's metadata, or None if it has none."""
        names = about.get("actions")
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            return None
        actions = tuple(() if name == _NO_BUTTON else tuple(_BETWEEN_PRESSES.split(name)) for name in names)
        unindexed = about.get("unindexed_actions")
        return cls(actions, tuple(map(str, unindexed)) if isinstance(unindexed, list) else ())

    def to_about(self) -> dict[str, list[str]]:
        """Returns the list as metadata, with the names that a training config uses."""
        names = ["+".join(action) or _NO_BUTTON for action in self.actions]
        return {"actions": names, "unindexed_actions": list(self.unindexed)}

    def find(self, fields: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> Int[np.ndarray, "*shape"]:
        """Returns the index of each action in the `action/...` fields, which have that shape.

        Of several actions with the same effect it takes the first, and for one that is not listed, `NO_ACTION`.
        """
        effects = self._effects({name: fields.get(f"action/{name}") for name in _FIELDS}, shape)
        return np.array([self._index_by_effect.get(effect, NO_ACTION) for effect in effects], np.int32).reshape(shape)

    @functools.cached_property
    def _index_by_effect(self) -> dict[tuple[float, ...], int]:
        count = len(self.actions)
        effects = self._effects(vars(index_to_action(self.actions, jnp.arange(count, dtype=jnp.int32))), (count,))
        return {effect: index for index, effect in reversed(list(enumerate(effects)))}

    def _effects(self, values: Mapping[str, Any], shape: tuple[int, ...]) -> list[tuple[float, ...]]:
        """Returns a row of numbers for each action, which is equal for actions that do the same."""
        columns = []
        for name in _FIELDS:
            is_compared = values[name] is not None and name not in self.unindexed
            column = np.broadcast_to(np.asarray(values[name]) if is_compared else 0, shape).ravel()
            if name == "keys":
                column = column.astype(np.int64) & ~_WEAPON_BITS
            elif name in ("yaw", "pitch"):  # the two engines round these differently
                column = np.round(column / MOUSE_STEP)
            columns.append(column.tolist())
        return list(zip(*columns, strict=True))


def _delta_fields(buttons: Iterable[str]) -> tuple[str, ...]:
    """Returns the continuous fields that the deltas among the buttons change."""
    changed = {BUTTONS[button][0] for button in buttons if button in DELTA_BUTTONS}
    return tuple(name for name in CONTINUOUS_FIELDS if name in changed)


def _is_action_set(actions: Any) -> bool:
    """A user's own agent may keep anything under `actions`."""
    if not isinstance(actions, tuple | list) or not all(isinstance(action, tuple) for action in actions):
        return False
    presses = [press for action in actions for press in action]
    return bool(presses) and all(isinstance(press, str) and press.partition("=")[0] in BUTTONS for press in presses)
