"""Runs a model over clips, and over single clips to time it and to interrupt it."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from jaxworld.backend.keys import is_key
from jaxworld.core.action import Action
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.evaluate.video.action_scripts import Script
from jaxworld.evaluate.video.clips import CONTEXT, VideoClips, states_from
from jaxworld.evaluate.video.models import size_of
from jaxworld.ops.trees import first_difference, in_batches, strong_array
from jaxworld.rollouts.user_functions import Held
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.recordings.fields import Fields

Video = UInt8[np.ndarray, "clips frames height width 3"]

_CLIPS_A_CALL = {"cpu": 8, "accelerator": 32}
_SINGLE_CLIPS, _SINGLE_FRAMES = 4, 8  # run alone; and their frames before the interruption, and again after it


class Call(NamedTuple):
    """What one call of `advance` takes. The clips and the calls may come before these axes."""

    script: Script  # [stride]
    states: Fields | None  # [stride, ...]
    seed: np.ndarray


class Cue(NamedTuple):
    """All that a model is given for a clip."""

    state: Fields
    context: UInt8[np.ndarray, "context height width 3"]
    calls: Call


class Interrupted(NamedTuple):
    same: Bool[np.ndarray, "clips frames"]  # as in the run that went on
    size: Float[np.ndarray, " clips"]  # bytes on disk
    trouble: str | None  # why the carry could not be stored


class Runner:
    def __init__(self, model: Any, clips: VideoClips) -> None:
        self._model, self._caption, self._frames = model, clips.caption, clips.frames
        self._world = at_resolution(clips.world, size_of(model))
        self._traced = Held.of(model) if getattr(model, "traceable", False) else None
        self._cues, self._count = _cues(model, clips), len(clips)
        self._calls = self._cues.calls.seed.shape[1]
        self._half = max(min(self._calls // 2, -(-_SINGLE_FRAMES // model.stride)), 1)

    def video(self, tick: Callable[[int], object]) -> Video:
        """`tick` hears of the clips as they are done."""
        size = 1 if self._traced is None else _CLIPS_A_CALL["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        left = iter(np.diff([*range(0, self._count, size), self._count]).tolist())

        def run(cues: Cue) -> Any:
            if self._traced is None:
                cue = _at(cues, 0)
                made = self._play(self._begin(cue), cue, range(self._calls))[0][None]
            else:
                made = jax.device_get(_program()(self._traced, self._world, cues, self._caption))
            tick(next(left))
            return made

        return in_batches(run, size, self._cues)[:, : self._frames]

    def seconds(self) -> Float[np.ndarray, " clips"]:
        """The median time of a call, for each of a few clips that run alone once all is compiled."""
        cues = self._single_cues()
        self._play(self._begin(cues[0]), cues[0], range(2))
        return np.array([np.median(self._play(self._begin(cue), cue, range(2 * self._half))[2]) for cue in cues])

    def interrupted(self) -> Interrupted:
        """Saves half way. The model plays another clip before it gets the loaded carry, to spoil what it hid."""
        cues, rest, same, sizes = self._single_cues(), range(self._half, 2 * self._half), [], []
        for number, cue in enumerate(cues):
            carry = self._play(self._begin(cue), cue, range(self._half))[1]
            try:
                loaded, size = _stored(carry)
            except JaxworldError as error:
                return Interrupted(np.zeros((len(cues), 1), bool), np.zeros(0), str(error))
            unbroken = self._play(carry, cue, rest)[0]
            self._play(self._begin(cues[number - 1]), cues[number - 1], range(1))
            same.append(np.all(self._play(loaded, cue, rest)[0] == unbroken, axis=(1, 2, 3)))
            sizes.append(size)
        return Interrupted(np.array(same), np.array(sizes, float), None)

    def _single_cues(self) -> list[Cue]:
        return [_at(self._cues, clip) for clip in range(min(self._count, _SINGLE_CLIPS))]

    def _begin(self, cue: Cue) -> Any:
        if self._traced is not None:
            return _compiled_begin(self._traced, self._world, cue.state, cue.context, self._caption)
        state = _on_host(states_from(self._world, cue.state))
        return self._model.begin(self._world, state, cue.context.copy(), self._caption)

    def _play(self, carry: Any, cue: Cue, calls: range) -> tuple[np.ndarray, Any, list[float]]:
        """The frames, the last carry and each call's seconds. A clip of one call plays it again."""
        frames, seconds = [], []
        advance, model = (_advance, self._model) if self._traced is None else (_compiled_advance, self._traced)
        for number in calls:
            given = _on_host(_arguments(self._world, _at(cue.calls, number % self._calls)))
            began = time.perf_counter()
            made, carry = advance(model, carry, *given)
            frames.append(np.array(made))
            jax.block_until_ready(carry)
            seconds.append(time.perf_counter() - began)
        return np.concatenate(frames), carry, seconds


def _cues(model: Any, clips: VideoClips) -> Cue:
    """The last call is filled up by repeating the last step."""
    calls = -(-clips.frames // model.stride)
    steps = np.minimum(np.arange(calls * model.stride), clips.frames - 1).reshape(calls, model.stride)
    script = {name: one[:, steps] for name, one in clips.script.items()}
    reads = getattr(model, "reads_state", False)
    states = {name: one[:, CONTEXT + steps] for name, one in clips.fields.items()} if reads else None
    seeds = [np.random.default_rng([clips.seed, clip, 2]).integers(2**32, size=calls) for clip in range(len(clips))]
    first = {name: one[:, CONTEXT - 1] for name, one in clips.fields.items()}
    return Cue(first, clips.footage(size_of(model)).rgb[:, :CONTEXT], Call(script, states, np.array(seeds, np.uint32)))


def _at(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda field: field[index], tree)


def _on_host(tree: Any) -> Any:
    """Copies, so that a model cannot change the clips. NumPy has no type for a key."""
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.array(leaf), tree)


def _arguments(world: World, call: Call) -> tuple[Action, Any, PRNGKeyArray]:
    states = None if call.states is None else states_from(world, call.states)
    return Action(**call.script), states, jax.random.key(call.seed)


def _advance(model: Any, carry: Any, actions: Action, states: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
    result = model.advance(carry, actions, states, key)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise JaxworldValueError(f"advance must return (frames, carry), not {type(result).__name__}")
    frames = result[0] if isinstance(result[0], jax.Array) else np.asarray(result[0])
    if frames.shape != (wanted := (model.stride, *size_of(model), 3)) or frames.dtype != np.uint8:
        raise JaxworldValueError(
            f"advance must return frames of uint8{list(wanted)}, not {frames.dtype}{list(frames.shape)}"
        )
    return frames, result[1]


def _traced_begin(model: Held, world: World, state: Fields, context: Any, caption: str | None) -> Any:
    return jax.tree.map(strong_array, model.value.begin(world, states_from(world, state), context, caption))


def _traced_advance(model: Held, carry: Any, *given: Any) -> tuple[Array, Any]:
    frames, after = _advance(model.value, carry, *given)
    after = jax.tree.map(strong_array, after)
    if difference := first_difference(carry, after):
        raise JaxworldValueError(f"a traceable model's carry must keep its form, and after advance {difference}")
    return frames, after


_compiled_begin, _compiled_advance = jax.jit(_traced_begin, static_argnums=4), jax.jit(_traced_advance)


@functools.cache
def _program() -> Any:
    """A whole clip is one call, so that a world in the carry is never copied for each clip."""

    def play(model: Held, world: World, cue: Cue, caption: str | None) -> Array:
        def advance(carry: Any, call: Call) -> tuple[Any, Array]:
            return _traced_advance(model, carry, *_arguments(world, call))[::-1]

        frames = lax.scan(advance, _traced_begin(model, world, cue.state, cue.context, caption), cue.calls)[1]
        return frames.reshape(-1, *frames.shape[2:])

    return jax.jit(jax.vmap(play, (None, None, 0, None)), static_argnums=3)


def _stored(carry: Any) -> tuple[Any, int]:
    with tempfile.TemporaryDirectory(prefix="jaxworld-") as folder:
        path = Path(folder, "carry").resolve()
        try:
            save(path, carry)
            return load(path, like=carry), sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        except JaxworldError as error:
            raise JaxworldValueError(str(error).removeprefix(f"{path}: ")) from None
