"""What the columns of an imported table mean."""

import itertools
import math
import re

import numpy as np

from jaxworld.core.action import BUTTONS
from jaxworld.errors import JaxworldValueError, warn
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import ACTION_FIELDS
from jaxworld.storage.recordings.tables import TypedTable

POSITION, YAW, PITCH, HEALTH = (f"state/entities/{name}" for name in ("position", "yaw", "pitch", "health"))

_ANGLES = ("yaw", "pitch")
_SPELLINGS = {
    **{f"action/{name}": (f"action_{name}", name) for name in ACTION_FIELDS},
    **{f"action/{name}": (f"action_{name}", f"{name}_delta", f"mouse_{name}") for name in _ANGLES},
    **{
        axis: (
            axis,
            f"state_{axis}",
            *(f"{word}_{end}" for word in ("pos", "position", "state_position") for end in (axis, index)),
        )
        for index, axis in enumerate("xyz")
    },
    YAW: ("state_yaw", "yaw"),
    PITCH: ("state_pitch", "pitch"),
    HEALTH: ("state_health", "health"),
    "reward": ("reward",),
    "is_terminal": ("is_terminal", "terminal", "terminated", "done"),
    "caption": ("caption", "prompt"),
    "frame": ("frame",),
    "episode": ("episode",),
    **{button: (button, f"action_{button}") for button in BUTTONS.keys() - ACTION_FIELDS},
}
_MEANINGS = {spelling: meaning for meaning, spellings in _SPELLINGS.items() for spelling in spellings}
_UNIT = re.compile(r"(?:(?<=yaw)|(?<=pitch)|(?<=delta))_(deg|degrees|rad|radians)$")
_LARGEST_ANGLES = {YAW: 4 * math.pi, PITCH: math.pi, "action/yaw": math.pi, "action/pitch": math.pi}  # that look right


def is_known(name: str) -> bool:
    return _UNIT.sub("", name) in _MEANINGS


def is_number(name: str) -> bool:
    """Whether a column can hold nothing but numbers."""
    return is_known(name) and _MEANINGS.get(name) not in ("caption", "episode")


def table_fields(table: TypedTable) -> Fields:
    """The fields of one player, a row for each frame."""
    named = _by_meaning(table)
    fields = extra_fields(table, [name for name in table.columns if not is_known(name)])
    for meaning, name in named.items():
        if meaning.startswith(("action/", "state/")) or meaning == "reward":
            fields[meaning] = _values(table, name, meaning)[:, None]
    for button in sorted(named.keys() & BUTTONS.keys()):
        (action, amount), held = BUTTONS[button], table.numbers(named[button], blank=0)[:, None]
        before = fields.get(f"action/{action}", 0)
        fields[f"action/{action}"] = np.where(held, amount, before) if action == "weapon" else before + amount * held
    if axes := named.keys() & set("xyz"):
        if not axes >= {"x", "y"}:
            raise JaxworldValueError(f"{table.path}: a position needs the columns x and y, and may have z")
        parts = [table.numbers(named[axis]) if axis in axes else np.zeros(len(table.places)) for axis in "xyz"]
        fields[POSITION] = np.stack(parts, axis=-1)[:, None]
    if "is_terminal" in named:
        fields["is_terminal"] = table.numbers(named["is_terminal"], blank=0) != 0
    if "caption" in named:
        fields["caption"] = np.array(table.columns[named["caption"]], object)
    return with_usual_dtypes(fields)


def with_usual_dtypes(fields: Fields) -> Fields:
    def usual(name: str, array: np.ndarray) -> np.ndarray:
        is_ours = name.startswith(("action/", "state/")) or name == "reward"
        return array.astype(np.int32 if name == "action/weapon" else np.float32) if is_ours else array

    return {name: usual(name, array) for name, array in fields.items()}


def extra_fields(table: TypedTable, names: list[str]) -> Fields:
    """Columns that mean nothing to jaxworld are kept, as numbers if that changes no cell."""
    return {f"extra/{name}": table.exactly(name) for name in names if name}


def episode_ends(table: TypedTable, fields: Fields) -> list[int]:
    """An episode ends with a terminal row, with a change in the column `episode`, and with the table."""
    is_last = fields.get("is_terminal", np.zeros(len(table.places), bool)).copy()
    if labels := table.columns.get("episode"):
        is_last[:-1] |= [label != following for label, following in itertools.pairwise(labels)]
    is_last[-1] = True
    if "frame" in table.columns:
        for row in np.flatnonzero((np.diff(table.numbers("frame")) != 1) & ~is_last[:-1])[:1]:
            raise table.error(
                row + 1, "frame", f"after {table.columns['frame'][row]}. Each frame needs a row, in order."
            )
    return (np.flatnonzero(is_last) + 1).tolist()


def _by_meaning(table: TypedTable) -> dict[str, str]:
    """A bare yaw or pitch is the pose if the table has a position or names the mouse apart, and else the mouse."""
    spellings = {name: _UNIT.sub("", name) for name in table.columns if is_known(name)}
    if not spellings:
        raise JaxworldValueError(f"{table.path}: it has no known column. docs/recordings.md lists them.")
    meanings = {_MEANINGS[spelling] for spelling in spellings.values()}
    has_pose = bool(meanings & {"x", "action/yaw", "action/pitch"})
    named: dict[str, str] = {}
    for name, spelling in spellings.items():
        meaning = f"action/{spelling}" if spelling in _ANGLES and not has_pose else _MEANINGS[spelling]
        if named.setdefault(meaning, name) != name:
            raise JaxworldValueError(f"{table.path}: the columns {named[meaning]} and {name} both give {meaning}")
    return named


def _values(table: TypedTable, name: str, meaning: str) -> np.ndarray:
    blank = None if meaning.startswith("state/") else 0
    values = table.numbers(name, blank, largest=1e9) if meaning == "action/weapon" else table.numbers(name, blank)
    if meaning == "action/weapon" and (fractions := np.flatnonzero(values % 1)).size:
        raise table.error(fractions[0], name, "and a weapon's number is whole")
    if unit := _UNIT.search(name):
        return np.radians(values) if unit[1].startswith("deg") else values
    if (largest := np.abs(values).max()) > _LARGEST_ANGLES.get(meaning, math.inf):
        warn(f"{table.path}: {name} is read as radians, but reaches {largest:g}. For degrees, name it {name}_degrees.")
    return values
