"""What the two export formats share: the first player's actions, the metadata, and the optional libraries."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Shaped

from jaxworld.core.action import BUTTONS, PLAIN_BUTTONS
from jaxworld.errors import JaxworldError, JaxworldOSError, install_advice
from jaxworld.storage.recordings.action_index import ACTION_INDEX, CONTINUOUS_FIELDS, NO_ACTION, ActionList
from jaxworld.storage.recordings.fields import TEXT, Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import shorten_error
from jaxworld.storage.versions import Format, package_version

_MAX_PART_BYTES = 2**25  # of the rows that are in memory at once
_MOUSE_BUTTONS = ("turn_left_right_delta", "look_up_down_delta")  # what "mouse" stands for in `about["buttons"]`


class ExportSource:
    """A recording as an export reads it.

    A recording without `action_index`, such as an imported one, gets that field as it is read.

    Attributes:
        recording: The recording.
        action_names: Its fields `action/...` that have one number for each player.
        buttons: The buttons that it was recorded with, or else `pressed_buttons`.
        action_list: The actions that `action_index` numbers, or None if there is no such list.
        has_index: Whether the parts have `action_index`.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.action_names = [name for name in self.per_player_fields() if name.startswith("action/")]
        self.buttons = self._recorded_buttons() or self.pressed_buttons
        self._stores_index = ACTION_INDEX in self.per_player_fields()
        if self._stores_index:
            self.action_list = ActionList.from_about(recording.about)
        else:
            self.action_list = ActionList.from_buttons(self.buttons) if self.action_names else None
        self.has_index = self._stores_index or self.action_list is not None

    def per_player_fields(self) -> list[str]:
        """Returns the fields of numbers that have shape `[T]` or `[T, players]`."""
        specs = self.recording.fields
        return [name for name, spec in specs.items() if spec.dtype != TEXT and len(spec.shape) < 2 and all(spec.shape)]

    def parts(self, episode: int, names: list[str], max_rows: int | None = None) -> Iterator[Fields]:
        """Yields an episode in parts, with the named fields, the actions and their index, and `is_last`."""
        recording = self.recording
        names = [*names, *self.action_names, *([ACTION_INDEX] if self._stores_index else [])]
        row_bytes = sum(recording.fields[name].row_bytes for name in names)
        max_rows = max_rows or max(_MAX_PART_BYTES // max(row_bytes, 1), 1)
        rows_left = int(recording.lengths[episode])
        for part in recording.episode_parts(episode, max_rows, names):
            rows = max(map(len, part.values()), default=rows_left)
            rows_left -= rows
            part["is_last"] = (np.arange(rows) == rows - 1) & (rows_left == 0)
            if self.action_list is not None and not self._stores_index:
                actions = {name: first_player(part[name]) for name in self.action_names}
                part[ACTION_INDEX] = self.action_list.find(actions, (rows,))
                if "fingerprint" in recording.about:  # in a simulated episode, no action is taken in the last row
                    part[ACTION_INDEX][part["is_last"]] = NO_ACTION
            yield part

    def action_parts(self) -> Iterator[Fields]:
        """Yields the parts of all episodes, with only the actions."""
        for episode in range(len(self.recording)):
            yield from self.parts(episode, [])

    def describe(self, format: Format) -> dict[str, Any]:
        """Returns the metadata that every export has, for JSON."""
        header = {"format": format.name, "format_version": format.version, "jaxworld_version": package_version()}
        return header | {"about": self.recording.about}

    def _recorded_buttons(self) -> tuple[str, ...]:
        buttons = self.recording.about.get("buttons")
        if "fingerprint" not in self.recording.about or not isinstance(buttons, list):
            return ()
        mouse = _MOUSE_BUTTONS if "mouse" in buttons else ()
        return (*(button for button in BUTTONS if button in buttons), *mouse)

    @functools.cached_property
    def pressed_buttons(self) -> tuple[str, ...]:
        """The keys that the first player ever pressed, and a delta for each continuous field that it changed."""
        pressed: set[str] = set()
        for episode in range(len(self.recording) if self.action_names else 0):
            for name, values in self.recording.episode(episode, self.action_names).items():
                pressed.update(_buttons_of(name.removeprefix("action/"), first_player(values)))
        return tuple(button for button in BUTTONS if button in pressed)


def first_player(values: Shaped[np.ndarray, " rows *players"]) -> Shaped[np.ndarray, " rows"]:
    """Returns the first player's column of a field."""
    return values if values.ndim == 1 else values[:, 0]


def import_library(name: str, format: str) -> ModuleType:
    """Imports a library of the `data` extra, or raises an error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        library = name.partition(".")[0]
        raise JaxworldError(f"exporting to {format} needs {library}. {install_advice('data')}.") from error


@contextlib.contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Both libraries report a failed write, such as on a full disk, in a long message and often as a `RuntimeError`."""
    try:
        yield
    except JaxworldError:
        raise
    except (OSError, RuntimeError) as error:
        raise JaxworldOSError(f"{path}: cannot be written: {shorten_error(error)}") from error


def _buttons_of(field: str, values: np.ndarray) -> Iterator[str]:
    """Yields the buttons that explain the values of one field of an `Action`."""
    for button, (button_field, amount) in BUTTONS.items():
        if button_field != field:
            continue
        if field in CONTINUOUS_FIELDS:
            is_pressed = button not in PLAIN_BUTTONS and values.any()
        elif field == "keys":
            is_pressed = (values.astype(np.int64) & int(amount)).any()
        else:
            is_pressed = (values == amount if field == "weapon" else values * amount > 0).any()
        if is_pressed:
            yield button
