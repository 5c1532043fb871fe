"""A player's recorded ticks as examples for the learned movement."""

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
from jaxworld.learned.movement.features import underfoot
from jaxworld.learned.movement.networks import Footwork, Heights
from jaxworld.learned.movement.stage import Stride, heights_of
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of, states_of
from jaxworld.train.supervised.data import Data

NEEDED = ("action", *(f"state/entities/{name}" for name in ("position", "velocity", "yaw")))

_ENTITY_FIELDS = ("position", "velocity", "yaw", "kind", "active", "activity", "attributes/still_until")
_READ = ("action/", "state/tick", "state/terrain/", *(f"state/entities/{name}" for name in _ENTITY_FIELDS))
_ROWS = 256  # compiled for
_CROUCH_TICKS = 8  # for which a body may still be low after the key


class Steps(NamedTuple):
    """One tick of the first player, and what came of it."""

    stride: Stride
    heights: Heights
    move: Float[Array, "*n 3"]
    velocity: Float[Array, "*n 3"]


def read_steps(data: Data, most: int) -> Steps:
    """About `most` at most, shared evenly by the recordings, as host arrays."""
    data.require(NEEDED, repeat=1)
    parts: list[Steps] = []
    for index, recording in enumerate(data.recordings):
        world, wanted = data.world(index), -(-most // len(data.recordings))
        like = data.like(index)
        names = [name for name in recording.fields if name.startswith(_READ)]
        for number in np.random.default_rng(index).permutation(len(recording)):
            if wanted > 0 and recording.lengths[number] > 1:
                parts.append(_episode_steps(world, like, recording.episode(int(number), names), wanted))
                wanted -= len(parts[-1].move)
    if not sum(len(part.move) for part in parts):
        raise JaxworldValueError(f"{data.where}: these recordings hold no tick in which a player stands upright")
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def _episode_steps(world: World, like: State, episode: Fields, most: int) -> Steps:
    rows = min(len(episode["state/entities/position"]) - 1, most)
    episode.setdefault("state/tick", np.arange(len(episode["state/entities/position"]), dtype=np.int32))
    footwork, parts = Footwork.at_rest(), []
    for start in range(0, rows, _ROWS):
        picks = np.minimum(np.arange(start, start + _ROWS + 1), rows)
        steps, footwork = _steps(world, like, {name: field[picks] for name, field in episode.items()}, footwork)
        parts.append(jax.device_get(steps))
    steps = jax.tree.map(lambda *columns: np.concatenate(columns)[:rows], *parts)
    usable = _is_usable(steps, episode)
    return jax.tree.map(lambda column: column[usable], steps)


def _is_usable(steps: Steps, episode: Fields) -> Bool[np.ndarray, " rows"]:
    """Teleports and crouching are left out."""
    usable = (np.abs(steps.move).max(axis=1) <= 2 * MAX_SPEED) & np.isfinite(steps.velocity).all(axis=1)
    if "action/crouch" in episode:
        usable &= np.convolve(episode["action/crouch"][:, 0] > 0.5, np.ones(_CROUCH_TICKS))[: len(usable)] == 0
    return usable


@jax.jit
def _steps(world: World, like: State, fields: Fields, footwork: Footwork) -> tuple[Steps, Footwork]:
    states = states_of(fields, like)
    actions = jax.tree.map(lambda field: field[:-1, 0], actions_of(fields))

    def sample(state: State, action: Action, position: Array, yaw: Array) -> tuple[Stride, Heights]:
        own = jax.tree.map(lambda field: field[0], action.for_players(1))
        here = underfoot(world, state, 0, state.entities.position[0, :2])
        # A player has turned by the time that it moves.
        state = state.replace(entities=state.entities.with_slot(0, yaw=yaw, cell=here.cell, floor=here.floor))
        there = underfoot(world, state, 0, position[:2])
        return Stride.of(world, state, own, 0), heights_of(world, state, own, 0, there, footwork)

    position, velocity, yaw = (getattr(states.entities, name)[:, 0] for name in ("position", "velocity", "yaw"))
    before = jax.tree.map(lambda leaf: leaf[:-1], states)
    strides, heights = jax.vmap(sample)(before, actions, position[1:], yaw[1:])
    footwork, remembered = jax.lax.scan(
        lambda old, now: (old.after(*now), old), footwork, (heights.grounded, heights.rise)
    )
    return Steps(strides, heights._replace(footwork=remembered), jnp.diff(position, axis=0), velocity[1:]), footwork
