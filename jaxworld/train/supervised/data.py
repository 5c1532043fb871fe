"""The recordings of a run, and the worlds in which they were made."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names
from jaxworld.ops.trees import is_under
from jaxworld.storage.recordings.reader import Recording, find_recordings
from jaxworld.worlds.recorded import make_recorded_world

_WORLD_KEYS = ("source", "state_of", "options", "fingerprint", "kinds")  # recordings that agree in these share a world


class Dataset:
    """A set of recordings to train or to validate on.

    Attributes:
        where: The place in a config that named the recordings. Error messages begin with it.
        paths: The folder of each recording.
        recordings: The opened recordings, in the same order.
    """

    def __init__(self, paths: Sequence[str], where: str) -> None:
        """Opens the recordings. Each of `paths` is a recording, or a folder of recordings."""
        self.where = where
        try:
            self.paths = [folder for path in paths for folder in find_recordings(Path(path))]
            self.recordings = [Recording(path) for path in self.paths]
        except JaxworldError as error:
            raise error.with_prefix(where) from None
        for path, recording in zip(self.paths, self.recordings, strict=True):
            if not len(recording):
                raise JaxworldValueError(f"{where}: {path} holds no finished episode")
        self._worlds: dict[str, World] = {}
        self._template_states: dict[int, State] = {}

    @property
    def fingerprint(self) -> str:
        """A hash that stays the same if the recordings move, but changes if they grow or are replaced."""
        summary = [
            [recording.about, recording.lengths.tolist(), list(recording.fields)] for recording in self.recordings
        ]
        return hashlib.sha256(json.dumps(summary, sort_keys=True).encode()).hexdigest()[:16]

    def world(self, index: int = 0) -> World:
        """Returns the world in which the recording of that index was made."""
        about = self.recordings[index].about
        key = json.dumps([about.get(name) for name in _WORLD_KEYS], sort_keys=True)
        if key not in self._worlds:
            self._worlds[key] = make_recorded_world(about, self.paths[index])
        return self._worlds[key]

    def template_state(self, index: int = 0) -> State:
        """Returns an initial state of that recording's world, which supplies the fields that were not recorded."""
        if index not in self._template_states:
            self._template_states[index] = self.world(index).reset(jax.random.key(0))
        return self._template_states[index]

    def require(self, fields: Sequence[str], repeat: int | None = None) -> None:
        """Checks that every recording observed `fields`, and has a row every `repeat` ticks if that is given."""
        for path, recording in zip(self.paths, self.recordings, strict=True):
            missing = [field for field in fields if not _has_observed(recording, field)]
            if missing:
                raise JaxworldValueError(
                    f"{self.where}: {path} has no {join_names(missing)}, which this model learns from"
                )
            recorded_repeat = recording.about.get("repeat", 1)
            if repeat is not None and recorded_repeat != repeat:
                raise JaxworldValueError(
                    f"{self.where}: {path} has a row every {recorded_repeat} ticks, and this model needs one every "
                    f"{repeat}. Record with --repeat {repeat}."
                )

    def require_either(self, *alternatives: Sequence[str]) -> None:
        """Checks that every recording has all the fields of at least one of the alternatives."""
        for path, recording in zip(self.paths, self.recordings, strict=True):
            if not any(set(fields) <= recording.fields.keys() for fields in alternatives):
                needed = ", or else ".join(" and ".join(fields) for fields in alternatives)
                raise JaxworldValueError(f"{self.where}: this model learns from {needed}, and {path} has neither")


def sample_batches(examples: Any, batch_size: int, seed: int, start: int) -> Iterator[Any]:
    """Yields batches of random rows, without end, from a pytree of NumPy arrays.

    A batch depends only on the seed and its own number, so a run can resume at the batch `start`.
    """
    num_examples = len(jax.tree.leaves(examples)[0])
    for step in itertools.count(start):
        rows = np.random.default_rng([seed, step]).integers(num_examples, size=batch_size)
        yield take_rows(examples, rows)


def take_rows(examples: Any, rows: Any) -> Any:
    """Indexes the leading axis of every array in a pytree."""
    return jax.tree.map(itemgetter(rows), examples)


def concatenate_rows(parts: Sequence[Any]) -> Any:
    """Joins pytrees of NumPy arrays along their leading axis."""
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def _has_observed(recording: Recording, field: str) -> bool:
    """Returns whether the recording observed `field`, or any field under it."""
    return any(is_under(name, (field,), "/") for name in recording.observed)
