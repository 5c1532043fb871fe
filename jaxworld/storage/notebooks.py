"""What a notebook shows: a frame as a picture, a rollout as a video and a state as tables.

MERGED: A state, or a batch of them, as tables in HTML."""

import base64
import gc
import html
import itertools
import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt8

from jaxworld.core.display import as_html, as_png
from jaxworld.core.frame import Frame
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError
from jaxworld.rollouts.rollout import RolloutResult
from jaxworld.storage.media import FPS_RANGE, tile, write_media

MAX_TILES = 16
MAX_STEPS = 256
MAX_SIDE = 1024  # pixels of a picture, a sheet or a video, apart from the gaps
_USUAL_REPEAT = 4  # ticks between frames that do not say
_NO_FRAMES = "<p>These records hold no frames. For a video, record <code>world.render(state).rgb</code>.</p>"


@as_png.register
def _frame_picture(frame: Frame) -> bytes | None:
    """One frame, or a sheet of a batch."""
    if not _is_rgb(frame.rgb) or frame.rgb.ndim > 4:
        return None
    return _encoded(_sheets(frame.rgb.reshape(1, -1, *frame.rgb.shape[-3:]))[0], ".png", 1)


@as_html.register
def _frame_html(frame: Frame) -> str | None:
    """A video, or a picture that needs a caption to say what was cut."""
    if not _is_rgb(frame.rgb):
        return None
    if frame.rgb.ndim > 4:
        return _video(frame.rgb, frame.rgb.shape[:-3], _USUAL_REPEAT)
    count = math.prod(frame.rgb.shape[:-3])
    notes = _part(count, MAX_TILES, "frame") + _thinning(_stride(count, frame.rgb.shape))
    if count <= MAX_TILES and _stride(count, frame.rgb.shape) == 1:
        return None
    return _figure(f'<img src="{_address("image/png", _frame_picture(frame))}" alt="frames">', notes)


@as_html.register
def _state_html(state: State) -> str | None:
    return state_tables(state) if _is_state(state) else None


@as_html.register
def _rollout_html(result: RolloutResult) -> str | None:
    """The first frames among the records. Without any, the first worlds are played again and drawn."""
    job = result.job
    leaves = jax.tree.leaves(result.records, is_leaf=lambda node: isinstance(node, Frame))
    found = (leaf.rgb if isinstance(leaf, Frame) else leaf for leaf in leaves)
    if (rgb := next((leaf for leaf in found if _is_rgb(leaf) and leaf.ndim > 4), None)) is not None:
        return _video(rgb, rgb.shape[:-3], job.repeat if job else _USUAL_REPEAT)
    if job and job.steps:
        tiles = MAX_TILES if _stride(MAX_TILES, (*job.world.resolution, 3)) == 1 else 1
        rgb = job.again(tiles, MAX_STEPS, _look)
        return _video(rgb, (job.steps, len(job.states.tick)), job.repeat, "played again to draw them")
    return _NO_FRAMES + state_tables(result.states) if _is_state(result.states) else None


def _look(world: World, state: State) -> UInt8[Array, "height width 3"]:
    return world.render(state).rgb


def _has_values(leaf: Any) -> bool:
    """A tree may as well hold tracers, shapes, or arrays that lie with other processes."""
    if isinstance(leaf, jax.core.Tracer) or not isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return False
    return not isinstance(leaf, jax.Array) or (not leaf.is_deleted() and leaf.is_fully_addressable)


def _is_rgb(leaf: Any) -> bool:
    if not _has_values(leaf) or leaf.ndim < 3 or leaf.shape[-1] != 3 or not leaf.size:
        return False
    return leaf.dtype == np.uint8 or jax.dtypes.issubdtype(leaf.dtype, np.floating)


def _is_state(state: Any) -> bool:
    """Its gradient or its mean has its type, too."""
    if not isinstance(state, State) or not all(map(_has_values, jax.tree.leaves(state.replace(key=None)))):
        return False
    entities = state.entities
    return entities.active.dtype == bool and entities.position.shape[:-2] == state.tick.shape and entities.id.ndim > 0


def _stride(count: int, shape: tuple[int, ...]) -> int:
    return -(-math.ceil(math.sqrt(min(count, MAX_TILES))) * max(shape[-3:-1]) // MAX_SIDE)


def _sheets(rgb: Any) -> tuple[UInt8[np.ndarray, "steps tall wide 3"], int]:
    """Takes [steps, ..., height, width, 3]. Also returns the stride by which pixels were left out."""
    rgb = rgb[:MAX_STEPS, :MAX_TILES]
    rgb = rgb.reshape(len(rgb), -1, *rgb.shape[-3:])[:, :MAX_TILES]
    stride = _stride(rgb.shape[1], rgb.shape)
    frames = np.asarray(rgb[:, :, ::stride, ::stride])
    if frames.dtype != np.uint8:
        frames = np.rint(255 * np.nan_to_num(frames.astype(np.float32)).clip(0, 1)).astype(np.uint8)
    return tile(frames), stride


def _video(rgb: Any, lead: tuple[int, ...], repeat: int, *more: str) -> str:
    """`lead` has the steps and the batch of which `rgb` is the start."""
    sheets, stride = _sheets(rgb)
    fps = max(TICKS_A_SECOND / repeat, FPS_RANGE[0])
    try:
        element = (
            f'<video src="{_address("video/mp4", _encoded(sheets, ".mp4", fps))}" controls autoplay loop muted></video>'
        )
    except JaxworldError:  # there is no ffmpeg for this machine
        element = f'<img src="{_address("image/gif", _encoded(sheets, ".gif", fps))}" alt="a rollout">'
    shown = min(math.prod(rgb.shape[1:-3]), MAX_TILES)
    notes = _part(lead[0], MAX_STEPS, "step") + _part(math.prod(lead[1:]), shown, "world" if len(lead) == 2 else "view")
    return _figure(element, [*notes, *_thinning(stride), *more])


def _encoded(frames: UInt8[np.ndarray, "time height width 3"], suffix: str, fps: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write_media(path := Path(folder, f"shown{suffix}"), frames, fps)
        return path.read_bytes()


def _address(media_type: str, data: Any) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _part(count: int, most: int, what: str) -> list[str]:
    return [f"{f'the first {most} of ' * (count > most)}{count:,} {what}{'s' * (count != 1)}"]


def _thinning(stride: int) -> list[str]:
    return [f"at 1/{stride} of the size"] * (stride > 1)


def _figure(element: str, notes: list[str]) -> str:
    return f'<figure style="margin: 0">{element}<figcaption>{"; ".join(notes)}</figcaption></figure>'


MAX_ROWS = 32  # entities of one state, or states of a batch
MAX_NAMED = 12  # columns of variables, and of attributes
_LONGEST_NAME = 40


def state_tables(state: State) -> str:
    lead = np.shape(state.tick)
    count = math.prod(lead)
    places = np.array(list(itertools.islice(np.ndindex(lead), MAX_ROWS)), int).reshape(min(count, MAX_ROWS), len(lead))
    # Cut before it is copied, since a batch can be large and on a device.
    wanted = state.replace(key=None, terrain=None, memory={}, events={})
    first = jax.tree.map(lambda field: np.asarray(field[tuple(places.T)] if lead else field[None]), wanted)
    episodes = _episodes(first)
    cut = _cut(len(state.variables), MAX_NAMED, "variables")
    if not lead:
        return _table("State", episodes, cut) + _entities(jax.tree.map(lambda field: field[0], first))
    entities = first.entities
    columns = [("index", places), *episodes, ("entities", entities.active.sum(axis=1))]
    player = [*_pose(entities.position[:, 0], entities.yaw[:, 0]), ("health", entities.health[:, 0])]
    title = f"States of shape {list(lead)}, each with its first player"
    return _table(title, columns + player, _cut(count, MAX_ROWS, "states") + cut)


def _episodes(states: State) -> list[tuple[str, Any]]:
    fields = ("level", "tick", "reward", "terminated", "truncated", "overflow")
    return [(name, getattr(states, name)) for name in fields] + list(states.variables.items())[:MAX_NAMED]


def _pose(position: Any, yaw: Any) -> list[tuple[str, Any]]:
    return [*zip("xyz", position.T, strict=True), ("yaw", yaw)]


def _entities(state: State) -> str:
    entities, names = state.entities, _kind_names(state)
    active = np.flatnonzero(entities.active)
    slots = active[:MAX_ROWS]
    kinds = [names[kind] if 0 <= kind < len(names) else kind for kind in entities.kind[slots]]
    columns = [("slot", slots), ("id", entities.id[slots]), ("kind", kinds)]
    columns += [*_pose(entities.position[slots], entities.yaw[slots]), ("health", entities.health[slots])]
    # Most attributes are timers at rest, which would crowd out the others.
    attributes = [
        (name, values) for name, values in entities.attributes.items() if values[slots[slots < len(values)]].any()
    ]
    for name, values in attributes[:MAX_NAMED]:
        columns.append((name, [values[slot] if slot < len(values) else "" for slot in slots]))
    cut = _cut(len(active), MAX_ROWS, "entities") + _cut(len(attributes), MAX_NAMED, "attributes")
    return _table("Active entities, with the attributes that are not 0", columns, cut)


def _kind_names(state: State) -> tuple[str, ...]:
    """A state has only its kinds' numbers and no reference to its world, so that is sought among the live objects."""
    worlds = (one for one in gc.get_objects() if type(one) is World and vars(one).get("origin") == state.fingerprint)
    return next((world.kinds.names for world in worlds if hasattr(world.kinds, "names")), ())


def _cut(count: int, most: int, what: str) -> list[str]:
    return [f"the first {most} of {count:,} {what}"] if count > most else []


def _table(title: str, columns: Sequence[tuple[str, Any]], cut: list[str]) -> str:
    def row(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(_text(cell))}</{tag}>" for cell in cells) + "</tr>"

    names, values = zip(*columns, strict=True)
    body = "".join(row("td", cells) for cells in zip(*values, strict=True))
    caption = f'<caption style="caption-side: top; text-align: left">{"; ".join([title, *cut])}</caption>'
    return f"<table>{caption}<thead>{row('th', names)}</thead><tbody>{body}</tbody></table>"


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_NAME else value[:_LONGEST_NAME] + "..."
    if np.ndim(value):
        return ", ".join(map(_text, value))
    number = np.asarray(value).item()
    return f"{number + 0:.5g}" if isinstance(number, float) else str(number)
