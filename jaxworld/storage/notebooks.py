"""How a notebook displays a frame (a picture), a rollout (a video) and a state (tables).

Importing this module registers the functions with `core/display.py`. They only read the value, and never simulate or
render. One that returns None makes the notebook fall back on another form, and in the end on `repr`.
"""

import base64
import html
import itertools
import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt8

from jaxworld.core.display import as_html, as_png
from jaxworld.core.frame import Frame
from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.errors import JaxworldError
from jaxworld.rollouts.rollout import RolloutResult
from jaxworld.storage.kind_names import find_kind_names
from jaxworld.storage.media import MIN_FPS, Frames, tile, write_media

MAX_TILES = 16
MAX_STEPS = 256
MAX_SIDE = 1024  # pixels of a picture, a grid or a video, not counting the gaps
MAX_ROWS = 32  # entities of one state, or states of a batch
MAX_NAMED_COLUMNS = 12  # of variables, and again of attributes
_MAX_TEXT_LENGTH = 40
_DEFAULT_ACTION_REPEAT = 4  # ticks between frames, where the value does not say
_NO_FRAMES = "<p>These records hold no frames. For a video, record <code>world.render(state).rgb</code>.</p>"

_Column = tuple[str, Any]  # a heading, and a value for each row


@as_png.register
def _frame_png(frame: Frame) -> bytes | None:
    """Shows one frame, or a batch as a grid."""
    if not _is_rgb(frame.rgb) or frame.rgb.ndim > 4:
        return None
    grids, _ = _tile_frames(frame.rgb.reshape(1, -1, *frame.rgb.shape[-3:]))
    return _encode(grids, ".png", fps=1)


@as_html.register
def _frame_html(frame: Frame) -> str | None:
    """Shows frames of shape [steps, batch] as a video. A picture needs HTML only for a caption of what was cut."""
    if not _is_rgb(frame.rgb):
        return None
    if frame.rgb.ndim > 4:
        return _video_html(frame.rgb, _DEFAULT_ACTION_REPEAT)
    count = math.prod(frame.rgb.shape[:-3])
    stride = _pixel_stride(count, frame.rgb.shape)
    if count <= MAX_TILES and stride == 1:
        return None
    image = f'<img src="{_data_url("image/png", _frame_png(frame))}" alt="frames">'
    return _figure_html(image, [_describe_count(count, MAX_TILES, "frame")], stride)


@as_html.register
def _state_html(state: State) -> str | None:
    return _state_tables(state) if _is_concrete_state(state) else None


@as_html.register
def _rollout_html(result: RolloutResult) -> str | None:
    """Shows the first frames among the records as a video. If there are none, it shows the final states."""
    for leaf in jax.tree.leaves(result.records, is_leaf=lambda node: isinstance(node, Frame)):
        rgb = leaf.rgb if isinstance(leaf, Frame) else leaf
        if _is_rgb(rgb) and rgb.ndim > 4:
            return _video_html(rgb, result.repeat or _DEFAULT_ACTION_REPEAT)
    return _NO_FRAMES + _state_tables(result.states) if _is_concrete_state(result.states) else None


def _is_concrete(leaf: Any) -> bool:
    """Returns whether a leaf's values can be read. It could be a tracer, a shape, or an array of other processes."""
    if isinstance(leaf, jax.core.Tracer):
        return False
    if isinstance(leaf, jax.Array):
        return not leaf.is_deleted() and leaf.is_fully_addressable
    return isinstance(leaf, np.ndarray | np.generic)


def _is_rgb(leaf: Any) -> bool:
    if not _is_concrete(leaf) or leaf.ndim < 3 or leaf.shape[-1] != 3 or not leaf.size:
        return False
    return leaf.dtype == np.uint8 or jax.dtypes.issubdtype(leaf.dtype, np.floating)


def _is_concrete_state(state: Any) -> bool:
    """Returns whether this is a real state or a batch of them. A state's gradient or mean is a `State` too."""
    if not isinstance(state, State) or not all(map(_is_concrete, jax.tree.leaves(state.replace(key=None)))):
        return False
    entities = state.entities
    return entities.active.dtype == bool and entities.position.shape[:-2] == state.tick.shape and entities.id.ndim > 0


# Pictures and videos


def _pixel_stride(count: int, shape: tuple[int, ...]) -> int:
    """Returns the subsampling that fits a grid of `count` frames into `MAX_SIDE`."""
    columns = math.ceil(math.sqrt(min(count, MAX_TILES)))
    return math.ceil(columns * max(shape[-3:-1]) / MAX_SIDE)


def _tile_frames(rgb: Any) -> tuple[UInt8[np.ndarray, "steps grid_height grid_width 3"], int]:
    """Makes a grid for each of the first steps of `[steps, ..., height, width, 3]`. Also returns the pixel stride."""
    rgb = rgb[:MAX_STEPS, :MAX_TILES]
    rgb = rgb.reshape(len(rgb), -1, *rgb.shape[-3:])[:, :MAX_TILES]
    stride = _pixel_stride(rgb.shape[1], rgb.shape)
    frames = np.asarray(rgb[:, :, ::stride, ::stride])
    if frames.dtype != np.uint8:
        frames = np.rint(255 * np.nan_to_num(frames.astype(np.float32)).clip(0, 1)).astype(np.uint8)
    return tile(frames), stride


def _video_html(rgb: Any, action_repeat: int) -> str:
    grids, stride = _tile_frames(rgb)
    fps = max(TICKS_PER_SECOND / action_repeat, MIN_FPS)
    try:
        url = _data_url("video/mp4", _encode(grids, ".mp4", fps))
        element = f'<video src="{url}" controls autoplay loop muted></video>'
    except JaxworldError:  # there is no ffmpeg for this machine
        url = _data_url("image/gif", _encode(grids, ".gif", fps))
        element = f'<img src="{url}" alt="a rollout">'
    steps, *batch_shape = rgb.shape[:-3]
    notes = [
        _describe_count(steps, MAX_STEPS, "step"),
        _describe_count(math.prod(batch_shape), MAX_TILES, "world" if len(batch_shape) == 1 else "view"),
    ]
    return _figure_html(element, notes, stride)


def _encode(frames: Frames, suffix: str, fps: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"frames{suffix}")
        write_media(path, frames, fps)
        return path.read_bytes()


def _data_url(media_type: str, data: Any) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _describe_count(count: int, limit: int, noun: str) -> str:
    """Returns a phrase such as "4 steps" or "the first 16 of 20 worlds"."""
    total = f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
    return f"the first {limit} of {total}" if count > limit else total


def _figure_html(element: str, notes: list[str], stride: int) -> str:
    if stride > 1:
        notes = [*notes, f"at 1/{stride} of the size"]
    return f'<figure style="margin: 0">{element}<figcaption>{"; ".join(notes)}</figcaption></figure>'


# Tables


def _state_tables(state: State) -> str:
    """Shows one state as its episode and its entities, and a batch as one row for each state."""
    batch_shape = np.shape(state.tick)
    state = state.replace(key=None, terrain=None, memory={}, events={})  # these are not shown
    variable_notes = _truncation_notes(len(state.variables), MAX_NAMED_COLUMNS, "variables")
    if not batch_shape:
        state = jax.tree.map(np.asarray, state)
        columns = _episode_columns(jax.tree.map(lambda field: field[None], state))
        return _table_html("State", columns, variable_notes) + _entity_table(state)

    count = math.prod(batch_shape)
    first_indices = list(itertools.islice(np.ndindex(batch_shape), MAX_ROWS))
    indices = np.array(first_indices, int).reshape(len(first_indices), len(batch_shape))
    # Index before copying to the host, since a batch can be large.
    states = jax.tree.map(lambda field: np.asarray(field[tuple(indices.T)]), state)
    entities = states.entities
    columns = [
        ("index", indices),
        *_episode_columns(states),
        ("entities", entities.active.sum(axis=1)),
        *_pose_columns(entities.position[:, 0], entities.yaw[:, 0]),
        ("health", entities.health[:, 0]),
    ]
    title = f"States of shape {list(batch_shape)}, each with its first player"
    return _table_html(title, columns, _truncation_notes(count, MAX_ROWS, "states") + variable_notes)


def _episode_columns(states: State) -> list[_Column]:
    fields = ("level", "tick", "reward", "terminated", "truncated", "overflow")
    return [(name, getattr(states, name)) for name in fields] + list(states.variables.items())[:MAX_NAMED_COLUMNS]


def _pose_columns(position: Any, yaw: Any) -> list[_Column]:
    return [*zip("xyz", position.T, strict=True), ("yaw", yaw)]


def _entity_table(state: State) -> str:
    entities = state.entities
    kind_names = find_kind_names(state)
    active = np.flatnonzero(entities.active)
    slots = active[:MAX_ROWS]
    columns = [
        ("slot", slots),
        ("id", entities.id[slots]),
        ("kind", [kind_names[kind] if 0 <= kind < len(kind_names) else kind for kind in entities.kind[slots]]),
        *_pose_columns(entities.position[slots], entities.yaw[slots]),
        ("health", entities.health[slots]),
    ]
    # Most attributes are timers at 0, which would crowd out the others. An attribute's array may end before a slot.
    attributes = [
        (name, [values[slot] if slot < len(values) else "" for slot in slots])
        for name, values in entities.attributes.items()
        if values[slots[slots < len(values)]].any()
    ]
    notes = _truncation_notes(len(active), MAX_ROWS, "entities")
    notes += _truncation_notes(len(attributes), MAX_NAMED_COLUMNS, "attributes")
    title = "Active entities, with the attributes that are not 0"
    return _table_html(title, columns + attributes[:MAX_NAMED_COLUMNS], notes)


def _truncation_notes(count: int, limit: int, plural: str) -> list[str]:
    return [f"the first {limit} of {count:,} {plural}"] if count > limit else []


def _table_html(title: str, columns: Sequence[_Column], notes: list[str]) -> str:
    def row_html(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(_format_cell(cell))}</{tag}>" for cell in cells) + "</tr>"

    headings, values = zip(*columns, strict=True)
    body = "".join(row_html("td", cells) for cells in zip(*values, strict=True))
    caption = f'<caption style="caption-side: top; text-align: left">{"; ".join([title, *notes])}</caption>'
    return f"<table>{caption}<thead>{row_html('th', headings)}</thead><tbody>{body}</tbody></table>"


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value if len(value) <= _MAX_TEXT_LENGTH else value[:_MAX_TEXT_LENGTH] + "..."
    if np.ndim(value):
        return ", ".join(map(_format_cell, value))
    number = np.asarray(value).item()
    return f"{number + 0:.5g}" if isinstance(number, float) else str(number)  # adding 0 turns -0.0 into 0.0
