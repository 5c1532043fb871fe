"""Test clips: actions, with the states and the frames that the simulator makes of them."""

import os
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, UInt8

from jaxworld.backend.promotion import standard_promotion
from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.evaluate.comparison import MAX_REPEAT
from jaxworld.evaluate.video.action_scripts import MOVES, ActionScript, idle_script, random_script
from jaxworld.ops.trees import map_in_batches
from jaxworld.rollouts.transition import transition
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import fields_of, states_of
from jaxworld.validation import as_count, as_seed
from jaxworld.worlds.make import make
from jaxworld.worlds.recorded import render_recorded_states

ARENA = "doom/arena"
CONTEXT_FRAMES = 4  # true frames that a model is conditioned on
DEFAULT_CLIPS = 64
DEFAULT_FRAMES = 48
DEFAULT_REPEAT = 3
MAX_CLIPS = 10_000
MAX_FRAMES = 10_000

_BATCH_SIZE = 16  # clips in one call
_BYTES_PER_PIXEL = 32  # kept for a true frame: its channels, its optical flow, and one model's frame


class TrueFrames(NamedTuple):
    """The simulator's own frames of some clips, context included."""

    rgb: UInt8[np.ndarray, "clips rows height width 3"]
    instance: Int[np.ndarray, "clips rows height width"]  # the id of the entity that a pixel shows, or 0


@dataclass(frozen=True, eq=False, repr=False)
class VideoClips:
    """The result of `make_clips`: a set of test clips that `judge` can use any number of times.

    A clip's rows are 4 frames of context, followed by the frames that a model is to generate. `len(clips)` is the
    number of clips.

    Attributes:
        world: The world that played the clips.
        repeat: The ticks between two frames.
        moves: The name of the set of moves.
        seed: The seed of the clips, and of the keys that models are given.
        caption: The text that every model is given, or None.
        script: Each field of the actions, `[clips, frames]`. Action i leads to generated frame i.
        fields: The states under the names that a recording gives them, each `[clips, rows, ...]`.
    """

    world: World
    repeat: int
    moves: str
    seed: int
    caption: str | None
    script: ActionScript
    fields: Fields
    _true_frames: dict[tuple[int, int], TrueFrames] = field(default_factory=dict, init=False)  # by resolution

    def __len__(self) -> int:
        return len(self.script["yaw"])

    def __repr__(self) -> str:
        return f"<{len(self)} clips of {self.world.name}: {self.moves}, {self.frames} frames, repeat {self.repeat}>"

    @property
    def frames(self) -> int:
        """The number of frames that a model generates for each clip."""
        return self.script["yaw"].shape[1]

    @property
    def running(self) -> Bool[np.ndarray, "clips frames"]:
        """Whether the episode is still running at each frame. After its end, the state ignores the actions."""
        return ~(self.fields["state/terminated"] | self.fields["state/truncated"])[:, CONTEXT_FRAMES:]

    def true_frames(self, resolution: tuple[int, int]) -> TrueFrames:
        """Renders the clips with the simulator's own renderer. The result is cached for each resolution.

        Args:
            resolution: The height and width.

        Returns:
            The `rgb` and `instance` images of every row, each `[clips, rows, height, width, ...]`.

        Raises:
            JaxworldError: If the frames would not fit in memory.
        """
        if resolution not in self._true_frames:
            self._true_frames[resolution] = self._render(resolution)
        return self._true_frames[resolution]

    def continue_from(
        self, clips: Int[np.ndarray, " n"], rows: Int[np.ndarray, " n"], script: ActionScript
    ) -> "VideoClips":
        """Branches new clips off these.

        Args:
            clips: For each new clip, the index of the clip that it branches off.
            rows: For each new clip, the row at which its context ends.
            script: The actions of the new clips, `[n, frames]`.

        Returns:
            The new clips.
        """
        context_rows = rows[:, None] + np.arange(1 - CONTEXT_FRAMES, 1)[None]
        context = {name: values[clips[:, None], context_rows] for name, values in self.fields.items()}
        return replace(self, script=script, fields=_extend(self.world, context, script, self.repeat))

    def _render(self, resolution: tuple[int, int]) -> TrueFrames:
        clips, rows = self.fields["state/tick"].shape
        needed_bytes = clips * rows * resolution[0] * resolution[1] * _BYTES_PER_PIXEL
        require_memory(needed_bytes, f"{len(self):,} clips of {self.frames:,} frames", "Use fewer or shorter clips.")
        flat = {name: values.reshape(clips * rows, *values.shape[2:]) for name, values in self.fields.items()}
        template = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), _abstract_state(self.world))
        images = render_recorded_states(self.world.with_resolution(resolution), template, flat, TrueFrames._fields)
        return TrueFrames(**{name: image.reshape(clips, rows, *image.shape[1:]) for name, image in images.items()})


@standard_promotion()
def make_clips(
    world: World | str | os.PathLike[str] = ARENA,
    moves: str | Action = "play",
    *,
    count: int = DEFAULT_CLIPS,
    frames: int = DEFAULT_FRAMES,
    repeat: int = DEFAULT_REPEAT,
    seed: int = 0,
    caption: str | None = None,
) -> VideoClips:
    """Plays the beginnings of episodes, as test clips for `judge`.

    Args:
        world: A world with one player, or a source for `jw.make`.
        moves: What the player does: "play", "keys", "small_mouse" or "large_mouse". It may also be an `Action` whose
            fields broadcast to `[count, frames]`; the player then rests during the context.
        count: The number of clips, from 2 to 10,000. Clip n is the same whatever the count.
        frames: The number of frames that a model is to generate for each clip, at most 10,000.
        repeat: The ticks between two frames, which must be the models' own `repeat`.
        seed: The seed of all randomness.
        caption: A text that every model is given at the start of a clip.

    Returns:
        The clips' actions and states. Their frames are rendered when they are first needed.

    Raises:
        JaxworldValueError: If an argument is wrong, or the world has several players.
        JaxworldError: If the clips would not fit in memory.
    """
    count = as_count(count, "count", 2, MAX_CLIPS)
    frames = as_count(frames, "frames", most=MAX_FRAMES)
    repeat = as_count(repeat, "repeat", most=MAX_REPEAT)
    seed = as_seed(seed)
    if not isinstance(caption, str | None):
        raise JaxworldValueError(f"caption must be a string or None, not {caption!r:.60}")
    if isinstance(moves, Action):
        moves_name = "given actions"
        script = _script_from_action(moves, count, frames)
    else:
        moves_name = match_name(str(moves)[:80], MOVES, "set of moves")
        script = None
    if not isinstance(world, World):
        world = make(world)
    if world.players != 1:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players, and a clip has one. Make it with players=1."
        )
    needed_bytes = 2 * tree_bytes(_abstract_state(world)) * count * (CONTEXT_FRAMES + frames)
    require_memory(needed_bytes, f"{count:,} clips of {frames:,} frames", "Use fewer or shorter clips.")

    # The trailing 1 keeps these streams apart from those of a recording with the same seed.
    rngs = [np.random.default_rng([seed, clip, 1]) for clip in range(count)]
    reset_seeds = np.array([rng.integers(2**31) for rng in rngs], np.uint32)
    if script is None:
        steps = CONTEXT_FRAMES - 1 + frames
        script = _stack([random_script(moves_name, world.buttons, steps, repeat, rng) for rng in rngs], axis=0)
    initial = map_in_batches(
        lambda seeds: _state_fields(_reset(_without_frames(world), seeds)), _BATCH_SIZE, reset_seeds
    )
    fields = _extend(world, {name: values[:, None] for name, values in initial.items()}, script, repeat)
    after_context = {name: values[:, CONTEXT_FRAMES - 1 :] for name, values in script.items()}
    return VideoClips(world, repeat, moves_name, seed, caption, after_context, fields)


def fields_to_states(world: World, fields: Fields) -> State:
    """Returns the states of `world` that some rows of `VideoClips.fields` hold."""
    return states_of(fields, _abstract_state(world))


def _script_from_action(action: Action, count: int, frames: int) -> ActionScript:
    """Broadcasts a user's action to a script, in which the player rests during the context."""
    script = idle_script(count, CONTEXT_FRAMES - 1 + frames)
    for name, steps in script.items():
        value = getattr(action, name)
        if value is None:
            continue
        try:
            steps[:, CONTEXT_FRAMES - 1 :] = np.nan_to_num(value, posinf=0, neginf=0)
        except (TypeError, ValueError):
            raise JaxworldValueError(
                f"Action.{name} must be numbers that broadcast to [count, frames] = {count, frames}"
            ) from None
    return script


def _extend(world: World, prefix: Fields, script: ActionScript, repeat: int) -> Fields:
    """Plays the script on from the last row of `prefix`, and appends a row for each of its steps."""

    def play_batch(last_row: Fields, script: ActionScript) -> Fields:
        states = fields_to_states(world, last_row)
        rows = []
        for step in range(script["yaw"].shape[1]):
            actions = Action(**{name: values[:, step] for name, values in script.items()})
            states = _step(_without_frames(world), states, actions, repeat)
            rows.append(_state_fields(states))
        check_overflow(world.label, states.overflow)
        return _stack(rows, axis=1)

    new_rows = map_in_batches(play_batch, _BATCH_SIZE, {name: values[:, -1] for name, values in prefix.items()}, script)
    return {name: np.concatenate([prefix[name], new_rows[name]], axis=1) for name in prefix}


def _stack(parts: list[Fields], axis: int) -> Fields:
    return {name: np.stack([part[name] for part in parts], axis) for name in parts[0]}


def _state_fields(states: State) -> Fields:
    return {name: values for name, values in fields_of(states).items() if name.startswith("state/")}


def _without_frames(world: World) -> World:
    """Fixes the resolution, which stepping does not use, so that one compiled program serves every resolution."""
    return world.with_resolution((1, 1))


_jitted_reset = jax.jit(World.reset)  # it is only ever traced, and `jit` caches the trace


def _abstract_state(world: World) -> State:
    """Returns a state that holds shapes and dtypes in place of arrays."""
    return _jitted_reset.eval_shape(world, jax.ShapeDtypeStruct((2,), np.uint32))


@jax.jit
def _reset(world: World, seeds: Array) -> State:
    return jax.vmap(lambda seed: world.reset(jax.random.key(seed)))(seeds)


@jax.jit(static_argnums=3)
def _step(world: World, states: State, actions: Action, repeat: int) -> State:
    return jax.vmap(lambda state, action: transition(world, state, action, repeat).state)(states, actions)
