"""Maps the columns of an imported table to the fields of a recording. docs/recordings.md lists the columns."""

import itertools
import math
import re

import numpy as np

from jaxworld.core.action import PLAIN_BUTTONS
from jaxworld.errors import JaxworldValueError, warn
from jaxworld.storage.recordings.cells import Table
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import ACTION_FIELDS

POSITION = "state/entities/position"
YAW = "state/entities/yaw"
PITCH = "state/entities/pitch"
HEALTH = "state/entities/health"

_ANGLES = ("yaw", "pitch")
# The column names for each target. A target is a field, an axis of the position, a button, "frame" or "episode".
_ALIASES = {
    **{f"action/{name}": (f"action_{name}", name) for name in ACTION_FIELDS},
    "action/yaw": ("action_yaw", "yaw_delta", "mouse_yaw"),
    "action/pitch": ("action_pitch", "pitch_delta", "mouse_pitch"),
    "x": ("x", "state_x", "pos_x", "pos_0", "position_x", "position_0", "state_position_x", "state_position_0"),
    "y": ("y", "state_y", "pos_y", "pos_1", "position_y", "position_1", "state_position_y", "state_position_1"),
    "z": ("z", "state_z", "pos_z", "pos_2", "position_z", "position_2", "state_position_z", "state_position_2"),
    YAW: ("state_yaw", "yaw"),
    PITCH: ("state_pitch", "pitch"),
    HEALTH: ("state_health", "health"),
    "reward": ("reward",),
    "is_terminal": ("is_terminal", "terminal", "terminated", "done"),
    "caption": ("caption", "prompt"),
    "frame": ("frame",),
    "episode": ("episode",),
    **{button: (button, f"action_{button}") for button in PLAIN_BUTTONS.keys() - ACTION_FIELDS},
}
_TARGETS = {alias: target for target, aliases in _ALIASES.items() for alias in aliases}
_UNIT_SUFFIX = re.compile(r"(?:(?<=yaw)|(?<=pitch)|(?<=delta))_(deg|degrees|rad|radians)$")
# An angle that is larger than this is probably in degrees.
_MAX_PLAUSIBLE_RADIANS = {YAW: 4 * math.pi, PITCH: math.pi, "action/yaw": math.pi, "action/pitch": math.pi}


def is_known_column(name: str) -> bool:
    """Returns whether a normalised column name means something to jaxworld."""
    return _UNIT_SUFFIX.sub("", name) in _TARGETS


def is_numeric_column(name: str) -> bool:
    """Returns whether a column can hold nothing but numbers."""
    return is_known_column(name) and _TARGETS.get(name) not in ("caption", "episode")


def table_to_fields(table: Table) -> Fields:
    """Converts a table with a row for each frame to the fields of one player."""
    columns = _match_columns(table)
    fields = extra_fields(table, [name for name in table.columns if not is_known_column(name)])
    for target, name in columns.items():
        if _is_simulator_field(target):
            fields[target] = _parse_column(table, name, target)[:, None]
    for button in sorted(columns.keys() & PLAIN_BUTTONS.keys()):
        action, amount = PLAIN_BUTTONS[button]
        pressed = table.parse_numbers(columns[button], blank=0)[:, None]
        previous = fields.get(f"action/{action}", 0)
        if action == "weapon":  # a choice, which does not add up
            fields[f"action/{action}"] = np.where(pressed, amount, previous)
        else:
            fields[f"action/{action}"] = previous + amount * pressed
    if axes := columns.keys() & set("xyz"):
        if not axes >= {"x", "y"}:
            raise JaxworldValueError(f"{table.path}: a position needs the columns x and y, and may have z")
        coordinates = [table.parse_numbers(columns[axis]) if axis in axes else np.zeros(len(table)) for axis in "xyz"]
        fields[POSITION] = np.stack(coordinates, axis=-1)[:, None]
    if "is_terminal" in columns:
        fields["is_terminal"] = table.parse_numbers(columns["is_terminal"], blank=0) != 0
    if "caption" in columns:
        fields["caption"] = np.array(table.columns[columns["caption"]], object)
    return cast_to_simulator_dtypes(fields)


def cast_to_simulator_dtypes(fields: Fields) -> Fields:
    """Casts actions, states and rewards to float32, and the weapon's number to int32."""
    result = dict(fields)
    for name in filter(_is_simulator_field, fields):
        result[name] = fields[name].astype(np.int32 if name == "action/weapon" else np.float32)
    return result


def extra_fields(table: Table, names: list[str]) -> Fields:
    """Keeps columns that mean nothing to jaxworld, as `extra/NAME`."""
    return {f"extra/{name}": table.parse_losslessly(name) for name in names if name}


def find_episode_ends(table: Table, fields: Fields) -> list[int]:
    """Returns the row after each episode's last.

    An episode ends at a terminal row, where the column `episode` changes, and at the end of the table.
    """
    is_last = fields.get("is_terminal", np.zeros(len(table), bool)).copy()
    if labels := table.columns.get("episode"):
        is_last[:-1] |= [label != following for label, following in itertools.pairwise(labels)]
    is_last[-1] = True
    if "frame" in table.columns:
        gaps = np.flatnonzero((np.diff(table.parse_numbers("frame")) != 1) & ~is_last[:-1])
        if gaps.size:
            previous = table.columns["frame"][gaps[0]]
            raise table.cell_error(gaps[0] + 1, "frame", f"after {previous}. Each frame needs a row, in order.")
    return (np.flatnonzero(is_last) + 1).tolist()


def _is_simulator_field(name: str) -> bool:
    return name.startswith(("action/", "state/")) or name == "reward"


def _match_columns(table: Table) -> dict[str, str]:
    """Returns the name of the column that gives each target.

    A bare `yaw` or `pitch` is the pose if the table has a position or a mouse column. Otherwise it is the mouse.
    """
    aliases = {name: _UNIT_SUFFIX.sub("", name) for name in table.columns if is_known_column(name)}
    if not aliases:
        raise JaxworldValueError(f"{table.path}: it has no known column. docs/recordings.md lists them.")
    has_pose = any(_TARGETS[alias] in ("x", "action/yaw", "action/pitch") for alias in aliases.values())
    columns: dict[str, str] = {}
    for name, alias in aliases.items():
        target = f"action/{alias}" if alias in _ANGLES and not has_pose else _TARGETS[alias]
        if target in columns:
            raise JaxworldValueError(f"{table.path}: the columns {columns[target]} and {name} both give {target}")
        columns[target] = name
    return columns


def _parse_column(table: Table, name: str, target: str) -> np.ndarray:
    """Parses an action, a state or the reward, with angles in radians. Only a state may not have empty cells."""
    if target == "action/weapon":
        values = table.parse_numbers(name, blank=0, limit=1e9)
        fractional_rows = np.flatnonzero(values % 1)
        if fractional_rows.size:
            raise table.cell_error(fractional_rows[0], name, "and a weapon's number is whole")
        return values
    values = table.parse_numbers(name, blank=None if target.startswith("state/") else 0)
    if unit := _UNIT_SUFFIX.search(name):
        return np.radians(values) if unit[1].startswith("deg") else values
    largest = np.abs(values).max()
    if largest > _MAX_PLAUSIBLE_RADIANS.get(target, math.inf):
        warn(f"{table.path}: {name} is read as radians, but reaches {largest:g}. For degrees, name it {name}_degrees.")
    return values
