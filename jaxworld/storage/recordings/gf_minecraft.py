"""Converts the tables of the GF-Minecraft dataset to jaxworld's fields, axes and units."""

import re
from pathlib import Path

import numpy as np

from jaxworld.errors import JaxworldValueError, join_names, warn
from jaxworld.storage.recordings.cells import Table
from jaxworld.storage.recordings.columns import PITCH, POSITION, YAW, cast_to_simulator_dtypes, extra_fields
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.tables import read_table

Captions = dict[str, list[tuple[int, int, str]]]  # by a video's name: each clip's first frame, last frame and prompt

UNITS_PER_BLOCK = 32.0  # as in the world `blocks`

# The action and amount that the codes 1, 2 and 3 of each column stand for. The code 0 presses nothing.
KEY_COLUMNS = {
    "ws": (("forward", 1), ("forward", -1)),
    "ad": (("strafe", -1), ("strafe", 1)),
    "scs": (("jump", 1), ("crouch", 1), ("sprint", 1)),
}
_POSE_COLUMNS = ("pos_0", "pos_1", "pos_2", "yaw", "pitch")
_MOUSE_COLUMNS = {"yaw_delta": "action/yaw", "pitch_delta": "action/pitch"}
_DEGREES_PER_DELTA = 15
_ANNOTATION_PATTERNS = ("video|name", "start|first", "end|last", "prompt|caption")  # a word of each column's name


def is_gf_minecraft(table: Table) -> bool:
    """Returns whether a table has GF-Minecraft's key columns."""
    return KEY_COLUMNS.keys() <= table.columns.keys()


def minecraft_table_to_fields(table: Table) -> Fields:
    """Converts one video's table.

    Entry t holds the pose of frame t and the action that led to it. A recording's row t holds the action that follows
    frame t, so actions move one row up, that of entry 0 is dropped, and the last row gets none.
    """
    if "frame" in table.columns and table.columns["frame"][0] != "0":
        first = table.columns["frame"][0]
        raise JaxworldValueError(f'{table.path}: its entries begin at "{first}", and they must begin at "0"')
    shifted = Table(table.path, table.locations[1:], {name: cells[1:] for name, cells in table.columns.items()})
    known = (*KEY_COLUMNS, *_POSE_COLUMNS, *_MOUSE_COLUMNS, "frame")
    fields = extra_fields(table, [name for name in table.columns if name not in known])

    for name, actions in KEY_COLUMNS.items():
        codes = np.append(shifted.parse_numbers(name), 0)
        bad_rows = np.flatnonzero(~np.isin(codes, range(len(actions) + 1)))
        if bad_rows.size:
            raise shifted.cell_error(bad_rows[0], name, f"not a code from 0 to {len(actions)}")
        for code, (action, amount) in enumerate(actions, 1):
            fields[f"action/{action}"] = fields.get(f"action/{action}", 0) + amount * (codes == code)[:, None]

    # Minecraft's yaw grows to the right from +z, and its pitch grows downwards.
    for name, field in _MOUSE_COLUMNS.items():
        if name in table.columns:
            fields[field] = np.append(np.radians(-_DEGREES_PER_DELTA * shifted.parse_numbers(name)), 0)[:, None]
    if table.columns.keys() >= set(_POSE_COLUMNS):
        east, up, south, yaw, pitch = (_parse_pose_column(table, shifted, name)[:, None] for name in _POSE_COLUMNS)
        fields[POSITION] = UNITS_PER_BLOCK * np.stack([east, -south, up], axis=-1)
        fields[YAW] = np.radians((90 - yaw) % 360 - 180)
        fields[PITCH] = np.radians(-pitch)
    return cast_to_simulator_dtypes(fields)


def read_annotation(path: Path) -> Captions:
    """Reads the dataset's annotation.csv, which gives a prompt for each clip of each video."""
    any_column = re.compile("|".join(_ANNOTATION_PATTERNS))
    table = read_table(path, is_known=lambda name: bool(any_column.search(name)), is_numeric=lambda name: False)
    video_column, first_column, last_column, prompt_column = (
        _find_column(table, pattern) for pattern in _ANNOTATION_PATTERNS
    )
    first_frames = table.parse_numbers(first_column, limit=2**31)
    last_frames = table.parse_numbers(last_column, limit=2**31)
    captions: Captions = {}
    for row, (first, last) in enumerate(zip(first_frames, last_frames, strict=True)):
        if not 0 <= first <= last:
            raise table.cell_error(row, first_column, f"and must lie from 0 to {last_column}")
        video = table.columns[video_column][row].casefold().removesuffix(".mp4")
        captions.setdefault(video, []).append((int(first), int(last), table.columns[prompt_column][row]))
    return captions


def frame_captions(video: Path, frame_count: int, captions: Captions) -> np.ndarray:
    """Returns each frame's caption. Where clips overlap, the one that starts later wins. Outside all, it is empty."""
    name = video.stem.casefold()
    clips = captions.get(name) or captions.get(re.sub(r"_\d+$", "", name), [])  # seed_1_part for seed_1_part_1
    if not clips:
        warn(f"{video}: the annotation does not name it, so its captions are empty")
    texts = np.full(frame_count, "", object)
    for first, last, prompt in sorted(clips):
        texts[first : last + 1] = prompt
    return texts


def _parse_pose_column(table: Table, shifted: Table, name: str) -> np.ndarray:
    """If entry 0 is empty, it takes the pose of entry 1."""
    if table.columns[name][0] or len(shifted) == 0:
        return table.parse_numbers(name)
    values = shifted.parse_numbers(name)
    return np.append(values[0], values)


def _find_column(table: Table, pattern: str) -> str:
    for name in table.columns:
        if re.search(rf"(^|_)({pattern})(_|$)", name):
            return name
    words = pattern.replace("|", " or ")
    raise JaxworldValueError(f"{table.path}: no column has {words} in its name: {join_names(table.columns)}")
