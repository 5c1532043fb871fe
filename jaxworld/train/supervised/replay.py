"""Replays a recorded episode with teacher forcing, and says which fields of a state a stage can be fitted to."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxworld.core.state import State
from jaxworld.learned.residual import ATTRIBUTE_PREFIX, CORRECTABLE_FIELDS, REWARD
from jaxworld.ops.trees import is_float, named_leaves
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.data import take_rows

CHUNK_STEPS = 256  # episodes are replayed in chunks of this length, so that one compilation serves them all

_HUBER_DELTA = 0.05  # in mean errors before training; a larger miss, as at a teleport, counts only linearly


def replay_in_chunks(
    replay_chunk: Callable[[State, Fields, Fields], tuple[State, Any]], state: State, episode: Fields
) -> Iterator[Any]:
    """Yields the outputs of each chunk of an episode, as NumPy arrays with a row for each step.

    Args:
        replay_chunk: From a state, the rows before each step and the rows after it, to the last state and the outputs.
        state: Supplies what the first row lacks.
        episode: The recorded fields.
    """
    steps = len(next(iter(episode.values()))) - 1
    for start in range(0, steps, CHUNK_STEPS):
        rows = np.minimum(np.arange(start, start + CHUNK_STEPS + 1), steps)  # the last chunk is padded
        state, outputs = replay_chunk(state, take_rows(episode, rows[:-1]), take_rows(episode, rows[1:]))
        yield take_rows(jax.device_get(outputs), slice(steps - start))


def continuous_fields(state: State, prefixes: tuple[str, ...] = ()) -> list[str]:
    """Returns the paths of the entities' floats that are not derived, the reward, and any floats under `prefixes`."""
    return [
        path
        for path, leaf in named_leaves(state).items()
        if is_float(leaf) and (path in CORRECTABLE_FIELDS or path.startswith((ATTRIBUTE_PREFIX, *prefixes)))
    ]


def recording_field(path: str) -> str:
    """Returns the name under which a recording stores a field of the state."""
    return path if path == REWARD else "state/" + path.replace(".", "/")


def robust_loss(errors: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns the Huber loss of errors that are measured in mean errors before training."""
    return optax.huber_loss(errors, delta=_HUBER_DELTA) / _HUBER_DELTA
