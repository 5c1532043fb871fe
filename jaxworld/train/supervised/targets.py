"""The episodes that a stage is fitted to: those of a recording, or random play in another world."""

import dataclasses
import math
import os
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.variants import differ_only_in_stages, layout_difference
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_under
from jaxworld.rollouts.policies import random_policy
from jaxworld.rollouts.rollout import rollout
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.states import fields_of, teacher_forced_fields
from jaxworld.train.supervised.data import take_rows
from jaxworld.train.supervised.replay import CHUNK_STEPS
from jaxworld.validation import as_count
from jaxworld.worlds.recorded import make_recorded_world

_HELD_TICKS = 8  # for which random play holds its buttons, so that the players get somewhere
_SEED_SALT = zlib.crc32(b"fit")  # keeps the episodes apart from those of training or scoring with the same seed


@dataclasses.dataclass(frozen=True)
class Target:
    """Episodes of states and actions.

    Attributes:
        name: What messages call it.
        lengths: The number of steps in each episode, which has one row more.
        read_episode: Returns the fields of the episode with a number.
        observed: The names of the fields that the source really gave.
        player_only: Those that it gave for the players alone.
        repeat: The number of ticks in a step.
    """

    name: str
    lengths: np.ndarray
    read_episode: Callable[[int], Fields]
    observed: tuple[str, ...]
    player_only: tuple[str, ...] = ()
    repeat: int = 1

    def split(self, held_out: float, examples: int, seed: int) -> tuple[list[Fields], list[Fields]]:
        """Returns the episodes to train on and those to hold out, with at most `examples` steps in all."""
        numbers = np.random.default_rng(seed).permutation(np.flatnonzero(self.lengths > 0)).tolist()
        if len(numbers) < 2:
            raise JaxworldValueError(
                f"{self.name} needs two episodes with steps, to hold one out, and has {len(numbers)}"
            )
        held_out_count = min(max(round(held_out * len(numbers)), 1), len(numbers) - 1)
        held_out_steps = min(max(round(held_out * examples), 1), examples - 1)
        training = self._read(numbers[held_out_count:], examples - held_out_steps)
        return training, self._read(numbers[:held_out_count], held_out_steps)

    def _read(self, numbers: list[int], max_steps: int) -> list[Fields]:
        episodes = []
        for number in numbers:
            if max_steps <= 0:
                break
            episodes.append(take_rows(self.read_episode(number), slice(max_steps + 1)))
            max_steps -= int(self.lengths[number])
        return episodes


def open_target(source: Any, world: World, examples: int, seed: int) -> Target:
    """Opens a recording, or plays about `examples` ticks of a world, after checking that its states suit `world`."""
    if isinstance(source, World):
        _check_layout(world, source, source.label)
        return _play_randomly(source, examples, seed)
    if isinstance(source, str | os.PathLike):
        source = Recording(source)
    if not isinstance(source, Recording):
        raise JaxworldValueError(
            f"the target must be a jw.World, a jw.Recording or a recording's folder, not {type(source).__name__}"
        )
    return _open_recording(source, world)


def _check_layout(world: World, target: World, target_name: str) -> None:
    if difference := layout_difference(world, target):
        raise JaxworldValueError(f"{world.label} cannot be fitted to {target_name}, which has {difference}")


def _open_recording(recording: Recording, world: World) -> Target:
    about = recording.about
    for group, what in {"action": "actions", "state": 'states. Record the channel "state"'}.items():
        if not any(is_under(name, (group,), "/") for name in recording.observed):
            raise JaxworldValueError(f"{recording.name} has no {what}")
    is_same_world = differ_only_in_stages(str(about.get("fingerprint", "unknown")), world.origin)
    if not is_same_world and "source" in about:
        _check_layout(world, make_recorded_world(about, recording.name), recording.name)
    fields = ["action", *teacher_forced_fields(recording)]
    return Target(
        name=recording.name,
        lengths=recording.lengths - 1,
        read_episode=lambda number: recording.episode(number, fields),
        observed=tuple(recording.observed),
        player_only=tuple(about.get("observed_for_the_player_only", ())),
        repeat=as_count(about.get("repeat", 1), f"{recording.name}: its repeat"),
    )


def _play_randomly(world: World, examples: int, seed: int) -> Target:
    """Plays episodes that each end by themselves or after one chunk of a replay."""
    episodes = max(math.ceil(examples / CHUNK_STEPS), 2)
    key = jax.random.fold_in(jax.random.key(np.uint32(seed)), np.uint32(_SEED_SALT))
    first_states, actions = _draw_starts_and_actions(world, key, episodes)
    _, states = rollout(world, first_states, actions, key, steps=CHUNK_STEPS, auto_reset=False, record=_whole_state)

    # These have the leading axes [rows, episodes]. The last row's action is never taken.
    first_fields = fields_of(first_states)
    fields = {name: np.concatenate([first_fields[name][None], rows]) for name, rows in fields_of(states).items()}
    taken = {name: rows for name, rows in fields_of(states, actions).items() if name.startswith("action/")}
    fields |= {name: np.concatenate([rows, rows[-1:]]) for name, rows in taken.items()}
    fields = {name: rows for name, rows in fields.items() if not is_under(name, ("state/memory",), "/")}
    lengths = np.sum(~(fields["state/terminated"] | fields["state/truncated"])[:-1], axis=0)
    return Target(
        name=world.label,
        lengths=lengths,
        read_episode=lambda number: take_rows(fields, (slice(lengths[number] + 1), number)),
        observed=tuple(fields),
    )


@jax.jit(static_argnums=2)
def _draw_starts_and_actions(world: World, key: jax.Array, episodes: int) -> tuple[State, Action]:
    """Returns the first states, `[episodes]`, and the actions, `[steps, episodes, players]`."""
    reset_key, action_key = jax.random.split(key)
    states = jax.vmap(world.reset)(jax.random.split(reset_key, episodes))
    draw = jax.vmap(lambda state, key: random_policy(world, state, key).for_players(world.players))
    actions = jax.vmap(draw, (None, 0))(states, jax.random.split(action_key, (CHUNK_STEPS // _HELD_TICKS, episodes)))
    return states, jax.tree.map(lambda field: jnp.repeat(field, _HELD_TICKS, axis=0), actions)


def _whole_state(world: World, state: State) -> State:
    return state
