"""Renders the commands' videos: a grid of worlds from a rollout, and the replay of a recorded episode."""

import dataclasses
import functools
import math
import numbers
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, UInt8

from jaxworld.backend.resources import require_memory
from jaxworld.core.frame import Frame, Semantic
from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.learned.appearance.renderer import MemoryRenderer
from jaxworld.learned.video.renderer import NeuralRenderer
from jaxworld.storage.media import MAX_VIDEO_SIDE, TILE_GAP, Frames, tile, write_media
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.recorded import make_recorded_world

LearnedRenderer = MemoryRenderer | NeuralRenderer
View = Literal["rgb", "depth", "semantic", "instance", "map"]

_MIN_MAP_SIDE = 256  # pixels; a level is unreadable in fewer
_MID_GREY_DEPTH = 192  # world units
_GOLDEN_ANGLE_TURNS = 0.381966  # between the hues of successive ids, so that they are far apart
_TERRAIN_GREYS = (24, 128, 80, 176)  # by Semantic id


def render_view(world: World, state: State, view: View) -> UInt8[Array, "height width 3"]:
    """Renders one view of a state as an RGB image."""
    if view == "map":
        return world.top_down(state, _view_resolution(world, view))
    return _colourise(world.render(state), view)


class GridVideo:
    """Collects the frames of a video that shows the first worlds of a batch in a grid.

    Args:
        world: The world.
        view: What to show.
        tiles: How many worlds to show.
        steps: How many steps will be added in all.
        path: The file that it is for. For a .png, only the last frame is kept.
        renderer: A neural renderer to draw with, in place of the world's own.
        seed: The neural renderer's seed.

    Attributes:
        frames: The grids, as uint8 [time, height, width, 3]. They are complete once all steps have been added.
    """

    def __init__(
        self,
        world: World,
        view: View,
        tiles: int,
        steps: int,
        path: Path,
        renderer: LearnedRenderer | None = None,
        seed: int = 0,
    ) -> None:
        self._world = world
        self._view = view
        self._tiles = tiles
        self._renderer = renderer
        self._key = jax.random.key(np.uint32(seed))
        self._carries = None if renderer is None else jax.vmap(renderer.start, axis_size=tiles)()
        self._is_picture = path.suffix.lower() == ".png"
        self._total_steps = steps
        self._steps_added = 0
        self.frames = self._allocate_frames()

    def add(self, states: State) -> None:
        """Renders the next steps. `states` is the whole batch, with the leading axes [steps, batch]."""
        for step in range(len(states.tick)):
            self._steps_added += 1
            is_kept = not self._is_picture or self._steps_added == self._total_steps
            if self._renderer is not None:  # it is recurrent, so it draws the frames that are not kept too
                key = jax.random.fold_in(self._key, self._steps_added)
                images, self._carries = _render_neural(self._world, states, step, self._renderer, self._carries, key)
            elif is_kept:
                images = _render_tiles(self._world, states, step, self._tiles, self._view)
            if is_kept:
                self.frames[0 if self._is_picture else self._steps_added - 1] = tile(images)

    def _allocate_frames(self) -> Frames:
        columns = math.ceil(math.sqrt(self._tiles))
        rows = math.ceil(self._tiles / columns)
        tile_height, tile_width = _view_resolution(self._world, self._view)
        height = rows * (tile_height + TILE_GAP) - TILE_GAP
        width = columns * (tile_width + TILE_GAP) - TILE_GAP
        advice = "Use fewer --steps, a smaller --show or a lower --resolution."
        if not self._is_picture and max(height, width) > MAX_VIDEO_SIDE:
            raise JaxworldValueError(f"a video of {height}x{width} pixels exceeds {MAX_VIDEO_SIDE} a side. {advice}")
        count = 1 if self._is_picture else self._total_steps
        # Encoding holds copies of a few frames.
        require_memory((count + 4) * height * width * 3, f"a video of {count:,} frames", advice)
        return np.empty((count, height, width, 3), np.uint8)


def write_replay(recording: Recording, episode: int, view: View, out: str, overwrite: bool) -> None:
    """Writes a video of one episode. A view that was not recorded is rendered from the recorded states."""
    if view in recording.fields:
        frames = _read_recorded_view(recording, episode, view)
    elif "source" in recording.about and any(name.startswith("state/") for name in recording.fields):
        frames = _render_recorded_states(recording, episode, view, Path(out))
    else:
        raise JaxworldValueError(f"{recording.name}: it has no {view}, nor the states of a world to draw that from")
    write_media(out, frames, _recorded_fps(recording.about), overwrite=overwrite)


# Views


def _view_resolution(world: World, view: View) -> tuple[int, int]:
    side = max(*world.resolution, _MIN_MAP_SIDE)
    return (side, side) if view == "map" else world.resolution


def _colourise(frame: Frame, view: View) -> UInt8[Array, "height width 3"]:
    """Shows depth as greys, with near things bright, and a segmentation as a hue for each id."""
    if view == "rgb":
        return frame.rgb
    if view == "depth":
        grey = (255 * _MID_GREY_DEPTH / (_MID_GREY_DEPTH + frame.depth)).astype(jnp.uint8)
        return grey[..., None].repeat(3, axis=-1)
    is_terrain = (frame.semantic <= int(Semantic.CEILING))[..., None]
    if view == "instance":
        return jnp.where(is_terrain, jnp.uint8(0), _id_colours(frame.instance))
    greys = jnp.array(_TERRAIN_GREYS, jnp.uint8)[jnp.minimum(frame.semantic, int(Semantic.CEILING))]
    return jnp.where(is_terrain, greys[..., None], _id_colours(frame.semantic))


def _id_colours(ids: Int[Array, "height width"]) -> UInt8[Array, "height width 3"]:
    turns = ids.astype(float)[..., None] * _GOLDEN_ANGLE_TURNS + jnp.arange(3)[None, None] / 3
    return (150 + 105 * jnp.cos(2 * jnp.pi * turns)).astype(jnp.uint8)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _render_tiles(
    world: World, states: State, step: int, tiles: int, view: View
) -> UInt8[Array, "tiles height width 3"]:
    tile_states = jax.tree.map(lambda field: field[step, :tiles], states)
    return lax.map(lambda state: render_view(world, state, view), tile_states)


@jax.jit
def _render_neural(
    world: World, states: State, step: int, renderer: LearnedRenderer, carries: Any, key: PRNGKeyArray
) -> tuple[UInt8[Array, "tiles height width 3"], Any]:
    def render_tile(inputs: tuple[State, Any, PRNGKeyArray]) -> tuple[Array, Any]:
        state, carry, key = inputs
        rgb, carry = renderer.draw(world.render(state), carry, key)
        # The next episode starts with a fresh carry.
        return rgb, jax.tree.map(functools.partial(jnp.where, state.ended), renderer.start(), carry)

    tiles = len(jax.tree.leaves(carries)[0])
    tile_states = jax.tree.map(lambda field: field[step, :tiles], states)
    return lax.map(render_tile, (tile_states, carries, jax.random.split(key, tiles)))


# Replays


def _recorded_fps(about: dict[str, Any]) -> float:
    """An imported video has its own frame rate. A simulated episode's follows from the action repeat."""
    fps = about.get("fps")
    if isinstance(fps, numbers.Real):
        return float(fps)
    repeat = about.get("repeat")
    return TICKS_PER_SECOND / (repeat if isinstance(repeat, int) and repeat > 0 else 1)


def _read_recorded_view(recording: Recording, episode: int, view: View) -> Frames:
    spec = recording.fields[view]
    is_colour = spec.dtype == "uint8" and spec.shape[2:] == (3,)
    is_single_channel = len(spec.shape) == 2 and spec.dtype != "text"
    if not (is_colour if view in ("rgb", "map") else is_single_channel):
        raise JaxworldValueError(f"{recording.name}: its {view} is {spec}, which cannot be shown as frames")
    names: list[str] = [view]
    if view == "instance" and "semantic" in recording.fields:  # which tells the terrain from the entities
        names.append("semantic")
    channels = recording.episode(episode, names)
    if is_colour:
        return channels[view]
    if view == "instance" and "semantic" not in channels:
        channels["semantic"] = np.where(channels[view] > 0, np.uint8(Semantic.PLAYER), np.uint8(Semantic.WALL))
    frame_fields: Any = {field.name: channels.get(field.name) for field in dataclasses.fields(Frame)}
    return np.asarray(lax.map(lambda frame: _colourise(frame, view), Frame(**frame_fields)))


def _render_recorded_states(recording: Recording, episode: int, view: View, out: Path) -> Frames:
    fields = recording.episode(episode, ["state"])
    world = make_recorded_world(recording.about, Path(recording.name))
    level = int(fields["state/level"][0]) if "state/level" in fields else None
    try:
        states = states_of(fields, world.reset(jax.random.key(0), level))
    except JaxworldError as error:
        raise error.with_prefix(recording.name) from error
    video = GridVideo(world, view, tiles=1, steps=len(states.tick), path=out)
    video.add(jax.tree.map(lambda field: field[:, None], states))
    return video.frames
