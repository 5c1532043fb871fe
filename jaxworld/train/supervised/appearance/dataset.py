"""Pairs recorded frames with the depth, the classes, the light and the view of their states."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt8

from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.core.frame import Frame
from jaxworld.ops.trees import is_under
from jaxworld.storage.media import resize_box
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.data import Dataset
from jaxworld.worlds.held_weapon import infer_held_weapon
from jaxworld.worlds.recorded import render_recorded_states

_INPUTS = ("depth", "semantic", "instance", "light", "view")  # of a Frame. Its textured `rgb` is never drawn.


class PairedFrames(NamedTuple):
    """Real frames, and what a renderer draws each from."""

    rgb: UInt8[Any, "*n height width 3"]
    frame: Frame  # without its `rgb`


class AllFrames(NamedTuple):
    """The frames of some recordings, end to end."""

    pairs: PairedFrames
    episode_lengths: list[int]
    recording: Int[np.ndarray, " frames"]  # the index of the recording that each is from


def pair_frames(data: Dataset, index: int, episode: Fields, resolution: tuple[int, int]) -> PairedFrames:
    """Resizes an episode's frames, and renders its states at the same size. `index` is that of its recording."""
    world = data.world(index)
    template = data.template_state(index)
    states = {name: field for name, field in episode.items() if is_under(name, ("state",), "/")}
    states |= infer_held_weapon(world, template, episode, data.recordings[index].about.get("repeat", 1))
    channels: Any = render_recorded_states(world.with_resolution(resolution), template, states, _INPUTS)
    return PairedFrames(resize_box(episode["rgb"], resolution), Frame(**{"rgb": None} | channels))


def read_episodes(data: Dataset, resolution: tuple[int, int]) -> Iterator[tuple[int, PairedFrames]]:
    """Yields every episode, with the index of its recording."""
    data.require(["rgb", "state"])
    for index, recording in enumerate(data.recordings):
        fields = [name for name in recording.fields if is_under(name, ("rgb", "state", "action"), "/")]
        for number in range(len(recording)):
            yield index, pair_frames(data, index, recording.episode(number, fields), resolution)


def load_all(data: Dataset, resolution: tuple[int, int]) -> AllFrames:
    """Reads all the recordings into memory."""
    lengths = [int(length) for recording in data.recordings for length in recording.lengths]
    total = sum(lengths)
    recordings = np.zeros(total, int)
    pairs = None
    start = 0
    for index, episode in read_episodes(data, resolution):
        if pairs is None:
            needed = tree_bytes(episode) * total // len(episode.rgb)
            require_memory(needed, f"{data.where}: holding {total:,} frames", "Use fewer, or lower `resolution`.")
            pairs = jax.tree.map(lambda field: np.empty((total, *field.shape[1:]), field.dtype), episode)
        rows = slice(start, start + len(episode.rgb))
        for whole, part in zip(jax.tree.leaves(pairs), jax.tree.leaves(episode), strict=True):
            whole[rows] = part
        recordings[rows] = index
        start = rows.stop
    assert pairs is not None
    return AllFrames(pairs, lengths, recordings)
