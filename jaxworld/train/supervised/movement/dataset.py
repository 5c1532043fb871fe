"""Turns the first player's recorded ticks into examples for the learned movement."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxworld.core.action import Action
from jaxworld.core.protocols import MAX_SPEED
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.movement.features import find_ground
from jaxworld.learned.movement.networks import LandingMemory, VerticalInputs
from jaxworld.learned.movement.stage import HorizontalInputs, vertical_inputs
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of, states_of
from jaxworld.train.supervised.data import Dataset, concatenate_rows, take_rows

_REQUIRED_FIELDS = ("action", *(f"state/entities/{name}" for name in ("position", "velocity", "yaw")))
_ENTITY_FIELDS = ("position", "velocity", "yaw", "kind", "active", "activity", "attributes/still_until")
_READ_PREFIXES = ("action/", "state/tick", "state/terrain/", *(f"state/entities/{name}" for name in _ENTITY_FIELDS))
_CHUNK_TICKS = 256  # episodes are processed in chunks of this length, so that one compilation serves them all
_CROUCH_TICKS = 8  # for which a body may still be low after the crouch button


class Transitions(NamedTuple):
    """Ticks of the first player: the networks' inputs, and the recorded result."""

    horizontal: HorizontalInputs
    vertical: VerticalInputs
    move: Float[Array, "*n 3"]  # units, in the world's frame
    velocity: Float[Array, "*n 3"]  # after the tick, in units a tick


def load_transitions(data: Dataset, max_ticks: int) -> Transitions:
    """Reads up to about `max_ticks` ticks of random episodes as NumPy arrays, equally many from each recording."""
    data.require(_REQUIRED_FIELDS, repeat=1)
    parts: list[Transitions] = []
    for index, recording in enumerate(data.recordings):
        world = data.world(index)
        template_state = data.template_state(index)
        fields = [name for name in recording.fields if name.startswith(_READ_PREFIXES)]
        remaining = -(-max_ticks // len(data.recordings))
        for episode in np.random.default_rng(index).permutation(len(recording)).tolist():
            if remaining > 0 and recording.lengths[episode] > 1:
                parts.append(_episode_transitions(world, template_state, recording.episode(episode, fields), remaining))
                remaining -= len(parts[-1].move)
    if not sum(len(part.move) for part in parts):
        raise JaxworldValueError(f"{data.where}: these recordings hold no tick in which a player stands upright")
    return concatenate_rows(parts)


def _episode_transitions(world: World, template_state: State, episode: Fields, max_ticks: int) -> Transitions:
    num_rows = len(episode["state/entities/position"])
    ticks = min(num_rows - 1, max_ticks)
    episode.setdefault("state/tick", np.arange(num_rows, dtype=np.int32))
    memory = LandingMemory.at_rest()
    chunks = []
    for start in range(0, ticks, _CHUNK_TICKS):
        rows = np.minimum(np.arange(start, start + _CHUNK_TICKS + 1), ticks)  # the last chunk is padded
        chunk, memory = _chunk_transitions(world, template_state, take_rows(episode, rows), memory)
        chunks.append(jax.device_get(chunk))
    transitions = take_rows(concatenate_rows(chunks), slice(ticks))
    return take_rows(transitions, _is_usable(transitions, episode))


def _is_usable(transitions: Transitions, episode: Fields) -> Bool[np.ndarray, " ticks"]:
    """Marks the ticks without a teleport or crouching."""
    usable = (np.abs(transitions.move).max(axis=1) <= 2 * MAX_SPEED) & np.isfinite(transitions.velocity).all(axis=1)
    if "action/crouch" in episode:
        recent_crouches = np.convolve(episode["action/crouch"][:, 0] > 0.5, np.ones(_CROUCH_TICKS))
        usable &= recent_crouches[: len(usable)] == 0
    return usable


@jax.jit
def _chunk_transitions(
    world: World, template_state: State, rows: Fields, memory: LandingMemory
) -> tuple[Transitions, LandingMemory]:
    """Returns the transitions between consecutive rows, and the stage's memory after the last of them."""
    states = states_of(rows, template_state)
    actions = jax.tree.map(lambda field: field[:-1, 0], actions_of(rows))
    position = states.entities.position[:, 0]
    velocity = states.entities.velocity[:, 0]
    yaw = states.entities.yaw[:, 0]

    def inputs(
        state: State, action: Action, next_position: Array, next_yaw: Array
    ) -> tuple[HorizontalInputs, VerticalInputs]:
        action = jax.tree.map(lambda field: field[0], action.for_players(1))
        ground = find_ground(world, state, 0, state.entities.position[0, :2])
        # A player has already turned when the movement stage runs.
        state = state.replace(entities=state.entities.with_slot(0, yaw=next_yaw, cell=ground.cell, floor=ground.floor))
        next_ground = find_ground(world, state, 0, next_position[:2])
        return HorizontalInputs.from_state(world, state, action, 0), vertical_inputs(
            world, state, action, 0, next_ground, memory
        )

    horizontal, vertical = jax.vmap(inputs)(take_rows(states, slice(-1)), actions, position[1:], yaw[1:])

    # The memory depends on the earlier ticks, so it is filled in afterwards.
    def remember(memory: LandingMemory, tick: tuple[Array, Array]) -> tuple[LandingMemory, LandingMemory]:
        return memory.update(*tick), memory

    last_memory, memories = jax.lax.scan(remember, memory, (vertical.grounded, vertical.rise))
    vertical = vertical._replace(footwork=memories)
    return Transitions(horizontal, vertical, jnp.diff(position, axis=0), velocity[1:]), last_memory
