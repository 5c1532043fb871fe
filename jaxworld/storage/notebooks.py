"""What a notebook shows: a frame as a picture, a rollout as a video and a state as tables."""

import base64
import math
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt8

from jaxworld.core.errors import JaxworldError
from jaxworld.core.frame import Frame
from jaxworld.core.rollout import RolloutResult
from jaxworld.core.showing import as_html, as_png
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.core.world import World
from jaxworld.storage.media import FPS_RANGE, tile, write_media
from jaxworld.storage.state_tables import state_tables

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
