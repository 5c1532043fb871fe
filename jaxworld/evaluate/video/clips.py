"""Test clips: actions, with the states and frames that the simulator makes of them."""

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
from jaxworld.core.traced_errors import require_room
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.evaluate.comparison import MOST_REPEAT
from jaxworld.evaluate.video.action_scripts import MOVES, Script, at_rest, random_script
from jaxworld.ops.trees import in_batches
from jaxworld.rollouts.transition import transition
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import fields_of, states_of
from jaxworld.validation import as_count, as_seed
from jaxworld.worlds.make import make
from jaxworld.worlds.recorded import drawn_channels

ARENA = "doom/arena"
CONTEXT = 4  # true frames that a model begins with
USUAL_CLIPS, USUAL_FRAMES, USUAL_REPEAT = 64, 48, 3
MOST_CLIPS, MOST_FRAMES = 10_000, 10_000

_CLIPS_A_CALL = 16
_PIXEL_BYTES = 32  # held for a true frame: its channels, its flow, and one model's frame


class TrueFrames(NamedTuple):
    rgb: UInt8[np.ndarray, "clips rows height width 3"]
    instance: Int[np.ndarray, "clips rows height width"]


@dataclass(frozen=True, eq=False, repr=False)
class VideoClips:
    """Made by `make_clips`. A clip's rows are its CONTEXT and then the frames that a model is to make."""

    world: World
    repeat: int
    moves: str
    seed: int
    caption: str | None
    script: Script  # [clips, frames]
    fields: Fields  # the states, [clips, rows, ...]
    _footage: dict[tuple[int, int], TrueFrames] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.script["yaw"])

    def __repr__(self) -> str:
        return f"<{len(self)} clips of {self.world.name}: {self.moves}, {self.frames} frames, repeat {self.repeat}>"

    @property
    def frames(self) -> int:
        return self.script["yaw"].shape[1]

    @property
    def running(self) -> Bool[np.ndarray, "clips frames"]:
        """False once the episode has ended, since a state then stays as it is whatever is pressed."""
        return ~(self.fields["state/terminated"] | self.fields["state/truncated"])[:, CONTEXT:]

    def footage(self, resolution: tuple[int, int]) -> TrueFrames:
        """The true frames, drawn once for each size."""
        if resolution not in self._footage:
            lead = self.fields["state/tick"].shape
            needed = lead[0] * lead[1] * resolution[0] * resolution[1] * _PIXEL_BYTES
            require_memory(needed, f"{len(self):,} clips of {self.frames:,} frames", "Use fewer or shorter clips.")
            rows = {name: one.reshape(lead[0] * lead[1], *one.shape[2:]) for name, one in self.fields.items()}
            like = jax.tree.map(lambda one: jnp.zeros(one.shape, one.dtype), _like(self.world))
            drawn = drawn_channels(at_resolution(self.world, resolution), like, rows, TrueFrames._fields)
            self._footage[resolution] = TrueFrames(
                **{name: one.reshape(*lead, *one.shape[1:]) for name, one in drawn.items()}
            )
        return self._footage[resolution]

    def continued(self, clips: Int[np.ndarray, " n"], rows: Int[np.ndarray, " n"], script: Script) -> "VideoClips":
        """Other clips, whose contexts end at these rows."""
        context = rows[:, None] + np.arange(1 - CONTEXT, 1)[None]
        begun = {name: one[clips[:, None], context] for name, one in self.fields.items()}
        return replace(self, script=script, fields=_played(self.world, begun, script, self.repeat))


@standard_promotion()
def make_clips(
    world: World | str | os.PathLike[str] = ARENA,
    moves: str | Action = "play",
    *,
    count: int = USUAL_CLIPS,
    frames: int = USUAL_FRAMES,
    repeat: int = USUAL_REPEAT,
    seed: int = 0,
    caption: str | None = None,
) -> VideoClips:
    """The beginnings of episodes. Clip n is the same whatever the `count`.

    Args:
        moves: "play", "keys", "small_mouse", "large_mouse", or an Action whose fields broadcast to [count, frames].
        repeat: the ticks between frames, which must be the models' own.
        caption: what every model is told as it begins a clip.
    """
    count, frames = as_count(count, "count", 2, MOST_CLIPS), as_count(frames, "frames", most=MOST_FRAMES)
    repeat, seed = as_count(repeat, "repeat", most=MOST_REPEAT), as_seed(seed)
    if not isinstance(caption, str | None):
        raise JaxworldValueError(f"caption must be a string or None, not {caption!r:.60}")
    name = "given actions" if isinstance(moves, Action) else match_name(str(moves)[:80], MOVES, "set of moves")
    given = _given_script(moves, count, frames) if isinstance(moves, Action) else None
    world = world if isinstance(world, World) else make(world)
    if world.players != 1:
        raise JaxworldValueError(
            f"{world.name} has {world.players} players, and a clip has one. Make it with players=1."
        )
    needed = 2 * tree_bytes(_like(world)) * count * (CONTEXT + frames)
    require_memory(needed, f"{count:,} clips of {frames:,} frames", "Use fewer or shorter clips.")

    randoms = [np.random.default_rng([seed, clip, 1]) for clip in range(count)]  # no recording draws from these
    seeds = np.array([random.integers(2**31) for random in randoms], np.uint32)
    steps = CONTEXT - 1 + frames
    script = given or _stacked([random_script(name, world.buttons, steps, repeat, random) for random in randoms], 0)
    first = in_batches(lambda seeds: _host(_reset(_blind(world), seeds)), _CLIPS_A_CALL, seeds)
    fields = _played(world, {name: one[:, None] for name, one in first.items()}, script, repeat)
    script = {name: one[:, CONTEXT - 1 :] for name, one in script.items()}
    return VideoClips(world, repeat, name, seed, caption, script, fields)


def states_from(world: World, fields: Fields) -> State:
    return states_of(fields, _like(world))


def _given_script(moves: Action, count: int, frames: int) -> Script:
    """The player rests during the context."""
    script = at_rest(count, CONTEXT - 1 + frames)
    for name, steps in script.items():
        try:
            value = getattr(moves, name)
            steps[:, CONTEXT - 1 :] = 0 if value is None else np.nan_to_num(value, posinf=0, neginf=0)
        except (TypeError, ValueError):
            raise JaxworldValueError(
                f"Action.{name} must be numbers that broadcast to [count, frames] = {count, frames}"
            ) from None
    return script


def _played(world: World, begun: Fields, script: Script, repeat: int) -> Fields:
    """`begun` with a further row for each step of the script."""

    def play(last: Fields, script: Script) -> Fields:
        states, rows = states_from(world, last), []
        for step in range(script["yaw"].shape[1]):
            action = Action(**{name: one[:, step] for name, one in script.items()})
            states = _hold(_blind(world), states, action, repeat)
            rows.append(_host(states))
        require_room(world.name, states.overflow)
        return _stacked(rows, 1)

    rows = in_batches(play, _CLIPS_A_CALL, {name: one[:, -1] for name, one in begun.items()}, script)
    return {name: np.concatenate([begun[name], rows[name]], axis=1) for name in begun}


def _stacked(parts: list[Fields], axis: int) -> Fields:
    return {name: np.stack([part[name] for part in parts], axis) for name in parts[0]}


def _host(states: State) -> Fields:
    return {name: one for name, one in fields_of(states).items() if name.startswith("state/")}


def _blind(world: World) -> World:
    """Stepping draws nothing, so one program serves every resolution."""
    return at_resolution(world, (1, 1))


def _like(world: World) -> State:
    return _first_state.eval_shape(world, jax.ShapeDtypeStruct((2,), np.uint32))


@jax.jit
def _reset(world: World, seeds: Array) -> State:
    return jax.vmap(lambda seed: world.reset(jax.random.key(seed)))(seeds)


_first_state = jax.jit(World.reset)  # only ever traced, which `jit` remembers


@jax.jit(static_argnums=3)
def _hold(world: World, states: State, actions: Action, repeat: int) -> State:
    return jax.vmap(lambda state, action: transition(world, state, action, repeat).state)(states, actions)
