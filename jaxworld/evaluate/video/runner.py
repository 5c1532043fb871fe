"""Runs a video model: over all clips to generate its video, and over single clips to time, save and resume it."""

import functools
import math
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
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.evaluate.video.action_scripts import ActionScript
from jaxworld.evaluate.video.clips import CONTEXT_FRAMES, VideoClips, fields_to_states
from jaxworld.evaluate.video.models import model_resolution
from jaxworld.ops.trees import first_difference, map_in_batches, strong_array
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.recordings.fields import Fields

Video = UInt8[np.ndarray, "clips frames height width 3"]

# Clips in one call, for a traceable model.
_CPU_BATCH = 8
_ACCELERATOR_BATCH = 32

_SINGLE_CLIPS = 4  # that run one at a time, for latency and resumption
_FRAMES_BEFORE_SAVE = 8  # and as many after it


class _CallInputs(NamedTuple):
    """The inputs of one call of a model's `advance`. Axes of clips and of calls may come first."""

    script: ActionScript  # [stride]
    states: Fields | None  # [stride, ...], only for a model that reads the state
    seed: np.ndarray  # []


class _ClipInputs(NamedTuple):
    """Everything that a model is given for one clip. An axis of clips may come first."""

    state: Fields  # at the end of the context
    context: UInt8[np.ndarray, "context height width 3"]
    calls: _CallInputs  # [calls, ...]


class _Rollout(NamedTuple):
    """The result of some calls of `advance` on one clip."""

    frames: UInt8[np.ndarray, "frames height width 3"]
    carry: Any
    seconds: list[float]  # of each call


class Resumption(NamedTuple):
    """The result of saving a model's carry, loading it and going on."""

    identical: Bool[np.ndarray, "clips frames"]  # whether a frame equals that of the uninterrupted run
    saved_bytes: Float[np.ndarray, " clips"]
    error: str | None  # why the carry could not be saved


class Runner:
    """Runs one model on one set of clips. A traceable model is compiled; any other gets NumPy arrays."""

    def __init__(self, model: Any, clips: VideoClips) -> None:
        self._model = model
        self._traced_model = JitArgument.wrap(model) if getattr(model, "traceable", False) else None
        self._clips = clips
        self._world = clips.world.with_resolution(model_resolution(model))
        self._inputs = _make_inputs(model, clips)
        self._calls_per_clip = self._inputs.calls.seed.shape[1]
        calls_before_save = min(self._calls_per_clip // 2, math.ceil(_FRAMES_BEFORE_SAVE / model.stride))
        self._calls_before_save = max(calls_before_save, 1)

    def generate(self, advance: Callable[[int], object]) -> Video:
        """Returns the model's frames for all clips. `advance` is given the number of newly finished clips."""
        if self._traced_model is None:
            batch_size = 1
        else:
            batch_size = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        remaining = len(self._clips)

        def generate_batch(batch: _ClipInputs) -> Any:
            nonlocal remaining
            if self._traced_model is None:
                clip = _index(batch, 0)
                video = self._roll_out(self._begin(clip), clip, range(self._calls_per_clip)).frames[None]
            else:
                video = jax.device_get(_generate_batch(self._traced_model, self._world, batch, self._clips.caption))
            advance(min(batch_size, remaining))
            remaining -= batch_size
            return video

        return map_in_batches(generate_batch, batch_size, self._inputs)[:, : self._clips.frames]

    def time_calls(self) -> Float[np.ndarray, " clips"]:
        """Returns the median seconds of a call of `advance`, for each of a few clips that run alone."""
        clips = self._single_clips()
        self._roll_out(self._begin(clips[0]), clips[0], range(2))  # compiles everything
        calls = range(2 * self._calls_before_save)
        return np.array([np.median(self._roll_out(self._begin(clip), clip, calls).seconds) for clip in clips])

    def check_resumption(self) -> Resumption:
        """Saves and loads the carry half way through a few clips, and compares what follows with an unbroken run."""
        clips = self._single_clips()
        first_half = range(self._calls_before_save)
        second_half = range(self._calls_before_save, 2 * self._calls_before_save)
        identical = []
        sizes = []
        for index, clip in enumerate(clips):
            carry = self._roll_out(self._begin(clip), clip, first_half).carry
            try:
                loaded, size = _save_and_load(carry)
            except JaxworldError as error:
                return Resumption(np.zeros((len(clips), 1), bool), np.zeros(0), str(error))
            expected = self._roll_out(carry, clip, second_half).frames
            # Playing another clip in between spoils any state that the model keeps outside its carry.
            other_clip = clips[index - 1]
            self._roll_out(self._begin(other_clip), other_clip, range(1))
            resumed = self._roll_out(loaded, clip, second_half).frames
            identical.append(np.all(resumed == expected, axis=(1, 2, 3)))
            sizes.append(size)
        return Resumption(np.array(identical), np.array(sizes, float), None)

    def _single_clips(self) -> list[_ClipInputs]:
        return [_index(self._inputs, clip) for clip in range(min(len(self._clips), _SINGLE_CLIPS))]

    def _begin(self, clip: _ClipInputs) -> Any:
        """Returns the model's carry at the start of a clip."""
        if self._traced_model is not None:
            return _compiled_begin(self._traced_model, self._world, clip.state, clip.context, self._clips.caption)
        state = _copy_to_host(fields_to_states(self._world, clip.state))
        return self._model.begin(self._world, state, clip.context.copy(), self._clips.caption)

    def _roll_out(self, carry: Any, clip: _ClipInputs, calls: range) -> _Rollout:
        """Makes these calls of `advance` one at a time. Their numbers wrap around, for a clip of a single call."""
        if self._traced_model is None:
            advance = functools.partial(_checked_advance, self._model)
        else:
            advance = functools.partial(_compiled_advance, self._traced_model)
        frames = []
        seconds = []
        for number in calls:
            call = _index(clip.calls, number % self._calls_per_clip)
            arguments = _copy_to_host(_advance_arguments(self._world, call))
            start = time.perf_counter()
            new_frames, carry = advance(carry, *arguments)
            frames.append(np.array(new_frames))
            jax.block_until_ready(carry)
            seconds.append(time.perf_counter() - start)
        return _Rollout(np.concatenate(frames), carry, seconds)


def _make_inputs(model: Any, clips: VideoClips) -> _ClipInputs:
    """Splits the clips into calls of the model's stride. The last call is padded by repeating the last step."""
    calls = math.ceil(clips.frames / model.stride)
    steps = np.minimum(np.arange(calls * model.stride), clips.frames - 1).reshape(calls, model.stride)
    script = {name: values[:, steps] for name, values in clips.script.items()}
    states = None
    if getattr(model, "reads_state", False):
        states = {name: values[:, CONTEXT_FRAMES + steps] for name, values in clips.fields.items()}
    seeds = [np.random.default_rng([clips.seed, clip, 2]).integers(2**32, size=calls) for clip in range(len(clips))]
    return _ClipInputs(
        state={name: values[:, CONTEXT_FRAMES - 1] for name, values in clips.fields.items()},
        context=clips.true_frames(model_resolution(model)).rgb[:, :CONTEXT_FRAMES],
        calls=_CallInputs(script, states, np.array(seeds, np.uint32)),
    )


def _index(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _copy_to_host(tree: Any) -> Any:
    """Copies arrays to NumPy, so that a model cannot change the clips. Keys stay, as NumPy has no type for them."""
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.array(leaf), tree)


def _advance_arguments(world: World, call: _CallInputs) -> tuple[Action, Any, PRNGKeyArray]:
    states = None if call.states is None else fields_to_states(world, call.states)
    return Action(**call.script), states, jax.random.key(call.seed)


def _checked_advance(model: Any, carry: Any, actions: Action, states: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
    """Calls the model's `advance`, and checks the shape and the dtype of its frames."""
    result = model.advance(carry, actions, states, key)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise JaxworldValueError(f"advance must return (frames, carry), not {type(result).__name__}")
    frames, carry = result
    if not isinstance(frames, jax.Array):
        frames = np.asarray(frames)
    expected_shape = (model.stride, *model_resolution(model), 3)
    if frames.shape != expected_shape or frames.dtype != np.uint8:
        raise JaxworldValueError(
            f"advance must return frames of uint8{list(expected_shape)}, not {frames.dtype}{list(frames.shape)}"
        )
    return frames, carry


def _traced_begin(model: JitArgument, world: World, state: Fields, context: Any, caption: str | None) -> Any:
    return jax.tree.map(strong_array, model.value.begin(world, fields_to_states(world, state), context, caption))


def _traced_advance(model: JitArgument, carry: Any, *arguments: Any) -> tuple[Array, Any]:
    frames, next_carry = _checked_advance(model.value, carry, *arguments)
    next_carry = jax.tree.map(strong_array, next_carry)
    if difference := first_difference(carry, next_carry):
        raise JaxworldValueError(f"a traceable model's carry must keep its form, and after advance {difference}")
    return frames, next_carry


_compiled_begin = jax.jit(_traced_begin, static_argnums=4)
_compiled_advance = jax.jit(_traced_advance)


@jax.jit(static_argnums=3)
def _generate_batch(model: JitArgument, world: World, batch: _ClipInputs, caption: str | None) -> Array:
    """Generates whole clips in one program, so that a world in the carry is never copied for each clip."""

    def step(carry: Any, call: _CallInputs) -> tuple[Any, Array]:
        frames, carry = _traced_advance(model, carry, *_advance_arguments(world, call))
        return carry, frames

    def generate_clip(clip: _ClipInputs) -> Array:
        _, frames = lax.scan(step, _traced_begin(model, world, clip.state, clip.context, caption), clip.calls)
        return frames.reshape(-1, *frames.shape[2:])

    return jax.vmap(generate_clip)(batch)


def _save_and_load(carry: Any) -> tuple[Any, int]:
    """Returns the carry after a round trip through a checkpoint, and the checkpoint's size in bytes."""
    with tempfile.TemporaryDirectory(prefix="jaxworld-") as folder:
        path = Path(folder, "carry").resolve()
        try:
            save(path, carry)
            loaded = load(path, like=carry)
        except JaxworldError as error:  # the temporary path would mean nothing to the reader of a report
            raise type(error)(str(error).removeprefix(f"{path}: ")) from None
        return loaded, sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
