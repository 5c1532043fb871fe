"""A video of some of a batch's worlds, drawn from their states.

MERGED: A video of one episode of a recording."""

import dataclasses
import functools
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
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.learned.video.renderer import DrawnFrames, NeuralRenderer
from jaxworld.storage.media import GAP, MAX_MOVIE_SIDE, Frames, tile, write_media
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.recorded import recorded_world

View = Literal["rgb", "depth", "semantic", "instance", "map"]

_LEAST_MAP_SIDE = 256  # pixels; a level is unreadable in fewer
_HALF_DEPTH = 192  # world units at which depth shows as middle grey
_GOLDEN_TURN = 0.381966  # successive ids get hues that are far apart
_TERRAIN_GREYS = (24, 128, 80, 176)  # by Semantic id


class Film:
    """Holds the tiled frames: all of them for a video, and the last for a picture."""

    def __init__(
        self,
        world: World,
        view: View,
        shown: int,
        steps: int,
        path: Path,
        renderer: NeuralRenderer | None = None,
        seed: int = 0,
    ) -> None:
        self.world, self.view, self.shown = world, view, shown
        self._renderer, self._key = renderer, jax.random.key(np.uint32(seed))
        self._carries = renderer and jax.vmap(renderer.start, axis_size=shown)()
        self._is_still = path.suffix.lower() == ".png"
        self._filled, self._steps = 0, steps
        columns = int(np.ceil(np.sqrt(shown)))
        height, width = _size(world, view)
        tall, wide = -(-shown // columns) * (height + GAP) - GAP, columns * (width + GAP) - GAP
        remedy = "Use fewer --steps, a smaller --show or a lower --resolution."
        if not self._is_still and max(tall, wide) > MAX_MOVIE_SIDE:
            raise JaxworldValueError(f"a video of {tall}x{wide} pixels exceeds {MAX_MOVIE_SIDE} a side. {remedy}")
        shape = (1 if self._is_still else steps, tall, wide, 3)
        # Encoding holds a few frames twice over.
        require_memory((shape[0] + 4) * tall * wide * 3, f"a video of {shape[0]:,} frames", remedy)
        self.frames = np.empty(shape, np.uint8)

    def add(self, states: State) -> None:
        """Takes the next steps of the whole batch, shaped [steps, batch]."""
        for step in range(len(states.tick)):
            self._filled += 1
            kept = not self._is_still or self._filled == self._steps
            if self._renderer is not None:
                key = jax.random.fold_in(self._key, self._filled)
                drawn, self._carries = _draw_neural(self.world, states, step, self._renderer, self._carries, key)
            elif kept:
                drawn = _draw(self.world, states, step, self.shown, self.view)
            if kept:
                self.frames[0 if self._is_still else self._filled - 1] = tile(drawn)


def _size(world: World, view: View) -> tuple[int, int]:
    side = max(*world.resolution, _LEAST_MAP_SIDE)
    return (side, side) if view == "map" else world.resolution


@functools.partial(jax.jit, static_argnums=(3, 4))
def _draw(world: World, states: State, step: int, shown: int, view: View) -> UInt8[Array, "shown height width 3"]:
    first = jax.tree.map(lambda field: field[step, :shown], states)
    return lax.map(lambda state: picture(world, state, view), first)


@jax.jit
def _draw_neural(
    world: World, states: State, step: int, renderer: NeuralRenderer, carries: DrawnFrames, key: PRNGKeyArray
) -> tuple[UInt8[Array, "shown height width 3"], DrawnFrames]:
    def draw(given: tuple[State, DrawnFrames, PRNGKeyArray]) -> tuple[Array, DrawnFrames]:
        state, carry, key = given
        rgb, carry = renderer.draw(world.render(state), carry, key)
        return rgb, jax.tree.map(functools.partial(jnp.where, state.ended), renderer.start(), carry)

    shown = len(carries.known)
    return lax.map(
        draw, (jax.tree.map(lambda field: field[step, :shown], states), carries, jax.random.split(key, shown))
    )


def picture(world: World, state: State, view: View) -> UInt8[Array, "height width 3"]:
    """One channel of a frame in colours that an eye can read."""
    if view == "map":
        return world.top_down(state, _size(world, view))
    frame = world.render(state)
    if view == "rgb":
        return frame.rgb
    if view == "depth":
        return (255 * _HALF_DEPTH / (_HALF_DEPTH + frame.depth)).astype(jnp.uint8)[..., None].repeat(3, axis=-1)
    ids = frame.semantic if view == "semantic" else frame.instance
    greys = jnp.array(_TERRAIN_GREYS, jnp.uint8)[jnp.minimum(frame.semantic, int(Semantic.CEILING))]
    is_terrain = (frame.semantic <= int(Semantic.CEILING))[..., None]
    return jnp.where(is_terrain, greys[..., None] * (view == "semantic"), _hues(ids))


def _hues(ids: Int[Array, "height width"]) -> UInt8[Array, "height width 3"]:
    turns = ids.astype(float)[..., None] * _GOLDEN_TURN + jnp.arange(3)[None, None] / 3
    return (150 + 105 * jnp.cos(2 * jnp.pi * turns)).astype(jnp.uint8)


def replay(recording: Recording, episode: int, view: View, out: str, overwrite: bool) -> None:
    """Shows the channel as it was recorded, or else draws it from the recorded states."""
    if view in recording.fields:
        frames = _recorded(recording, episode, view)
    elif "source" in recording.about and any(name.startswith("state/") for name in recording.fields):
        frames = _drawn(recording, episode, view, Path(out))
    else:
        raise JaxworldValueError(f"{recording.name}: it has no {view}, nor the states of a world to draw that from")
    fps, repeat = (recording.about.get(name) for name in ("fps", "repeat"))
    ticks = repeat if isinstance(repeat, int) and repeat > 0 else 1
    write_media(
        out, frames, float(fps) if isinstance(fps, numbers.Real) else TICKS_A_SECOND / ticks, overwrite=overwrite
    )


class _Playback:
    """Stands in for a world whose states are its frames."""

    @staticmethod
    def render(frame: Frame) -> Frame:
        return frame


def _recorded(recording: Recording, episode: int, view: View) -> Frames:
    field = recording.fields[view]
    is_colour = field.dtype == "uint8" and field.shape[2:] == (3,)
    if not (is_colour if view in ("rgb", "map") else len(field.shape) == 2 and field.dtype != "text"):
        raise JaxworldValueError(f"{recording.name}: its {view} is {field}, which cannot be shown as frames")
    channels = recording.episode(episode, {view, "semantic" if view == "instance" else view} & recording.fields.keys())
    if is_colour:
        return channels[view]
    if view == "instance" and "semantic" not in channels:
        channels["semantic"] = np.where(channels[view] > 0, np.uint8(Semantic.PLAYER), np.uint8(Semantic.WALL))
    parts: Any = {part.name: channels.get(part.name, channels[view]) for part in dataclasses.fields(Frame)}
    frames: Any = Frame(**parts)
    playback: Any = _Playback
    return np.asarray(jax.lax.map(lambda frame: picture(playback, frame, view), frames))


def _drawn(recording: Recording, episode: int, view: View, out: Path) -> Frames:
    fields = recording.episode(episode, ["state"])
    world = recorded_world(recording.about, Path(recording.name))
    level = int(fields["state/level"][0]) if "state/level" in fields else None
    try:
        states = states_of(fields, world.reset(jax.random.key(0), level))
    except JaxworldError as error:
        raise JaxworldValueError(f"{recording.name}: {error}") from error
    film = Film(world, view, 1, len(states.tick), out)
    film.add(jax.tree.map(lambda field: field[:, None], states))
    return film.frames
