"""GF-Minecraft's tables, in our axes and units."""

import re
from pathlib import Path

import numpy as np

from jaxworld.errors import JaxworldValueError, listing, warn
from jaxworld.storage.recordings.columns import PITCH, POSITION, YAW, extra_fields, with_usual_dtypes
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.tables import TypedTable, read_table

Captions = dict[str, list[tuple[int, int, str]]]  # by a video's name: first frame, last frame, prompt

UNITS_A_BLOCK = 32.0  # as in the world `blocks`

# What the codes 1, 2 and 3 of each column press. 0 presses nothing.
KEY_COLUMNS = {
    "ws": (("forward", 1), ("forward", -1)),
    "ad": (("strafe", -1), ("strafe", 1)),
    "scs": (("jump", 1), ("crouch", 1), ("sprint", 1)),
}
_POSE = ("pos_0", "pos_1", "pos_2", "yaw", "pitch")
_MOUSE = {"yaw_delta": "action/yaw", "pitch_delta": "action/pitch"}
_DEGREES_A_DELTA = 15
_ANNOTATION = ("video|name", "start|first", "end|last", "prompt|caption")


def is_gf_minecraft(table: TypedTable) -> bool:
    return KEY_COLUMNS.keys() <= table.columns.keys()


def minecraft_fields(table: TypedTable) -> Fields:
    """Entry t holds the pose of frame t and the action that led there, so the action of entry 0 means nothing."""
    if "frame" in table.columns and (first := table.columns["frame"][0]) != "0":
        raise JaxworldValueError(f'{table.path}: its entries begin at "{first}", and they must begin at "0"')
    later = TypedTable(table.path, table.places[1:], {name: cells[1:] for name, cells in table.columns.items()})
    fields = extra_fields(
        table, [name for name in table.columns if name not in (*KEY_COLUMNS, *_POSE, *_MOUSE, "frame")]
    )
    for name, presses in KEY_COLUMNS.items():
        codes = np.append(later.numbers(name), 0)
        for row in np.flatnonzero(~np.isin(codes, range(len(presses) + 1)))[:1]:
            raise later.error(row, name, f"not a code from 0 to {len(presses)}")
        for code, (action, amount) in enumerate(presses, 1):
            fields[f"action/{action}"] = fields.get(f"action/{action}", 0) + amount * (codes == code)[:, None]
    # Minecraft's yaw grows to the right from +z, and its pitch grows downwards.
    for name in _MOUSE.keys() & table.columns.keys():
        fields[_MOUSE[name]] = np.append(np.radians(-_DEGREES_A_DELTA * later.numbers(name)), 0)[:, None]
    if table.columns.keys() >= set(_POSE):
        east, up, south, yaw, pitch = (_pose(table, later, name)[:, None] for name in _POSE)
        fields[POSITION] = UNITS_A_BLOCK * np.stack([east, -south, up], axis=-1)
        fields[YAW], fields[PITCH] = np.radians((90 - yaw) % 360 - 180), np.radians(-pitch)
    return with_usual_dtypes(fields)


def _pose(table: TypedTable, later: TypedTable, name: str) -> np.ndarray:
    """An empty entry 0 takes the pose of entry 1."""
    if table.columns[name][0] or not later.places:
        return table.numbers(name)
    values = later.numbers(name)
    return np.append(values[0], values)


def read_annotation(path: Path) -> Captions:
    def column(pattern: str) -> str:
        for name in table.columns:
            if re.search(rf"(^|_)({pattern})(_|$)", name):
                return name
        raise JaxworldValueError(
            f"{path}: no column has {pattern.replace('|', ' or ')} in its name: {listing(table.columns)}"
        )

    table = read_table(path, lambda name: bool(re.search("|".join(_ANNOTATION), name)), lambda name: False)
    videos, firsts, lasts, prompts = map(column, _ANNOTATION)
    spans = zip(*(table.numbers(name, largest=2**31) for name in (firsts, lasts)), strict=True)
    captions: Captions = {}
    for row, (first, last) in enumerate(spans):
        if not 0 <= first <= last:
            raise table.error(row, firsts, f"and must lie from 0 to {lasts}")
        video = table.columns[videos][row].casefold().removesuffix(".mp4")
        captions.setdefault(video, []).append((int(first), int(last), table.columns[prompts][row]))
    return captions


def captions_of(video: Path, frames: int, captions: Captions) -> np.ndarray:
    """Where two clips overlap, the one that starts later wins. A frame in no clip has an empty caption."""
    name = video.stem.casefold()
    clips = captions.get(name) or captions.get(re.sub(r"_\d+$", "", name), [])  # seed_1_part for seed_1_part_1
    if not clips:
        warn(f"{video}: the annotation does not name it, so its captions are empty")
    texts = np.full(frames, "", object)
    for first, last, prompt in sorted(clips):
        texts[first : last + 1] = prompt
    return texts
